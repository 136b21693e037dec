"""Injects internal errors with database triggers, and reads how a server reports internal errors."""

import json
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness.deployments.deployment import make_unique_name, run_sql


@contextmanager
def inject_sql_error(database_url, table, operations="insert or update", condition="true", sqlstate="XX000"):
    """Within the block, a trigger raises `sqlstate` for each written row of `table` that meets `condition`."""
    name = make_unique_name("injected").replace("-", "_")
    body = f"begin raise exception 'injected error' using errcode = '{sqlstate}'; end"
    run_sql(database_url, f"create function {name}() returns trigger language plpgsql as $${body}$$")
    trigger = f"{name} before {operations} on {table} for each row when ({condition})"
    run_sql(database_url, f"create trigger {trigger} execute function {name}()")
    try:
        yield
    finally:
        run_sql(database_url, f"drop function {name} cascade")


def _read_log_lines(server):
    """Returns the complete JSON lines of the log. The server may be partway through writing the last line."""
    return [line for line in server.log_path.read_text().splitlines(keepends=True) if line.endswith("}\n")]


def read_internal_errors(server):
    """Returns the log records of the internal errors that `server`, a ManagedProcess, has reported."""
    return [record for record in map(json.loads, _read_log_lines(server)) if record["message"] == "internal error"]


def count_logged_errors(server, component):
    """Counts the internal errors of `component` that `server` has logged with a traceback."""
    records = [json.loads(line) for line in _read_log_lines(server) if "Traceback" in line]
    return sum(record.get("component") == component for record in records)


def get_internal_error_count(port, component):
    """Returns the value of `kernelyard_internal_errors_total` for `component` from the metrics endpoint on `port`."""
    families = text_string_to_metric_families(httpx.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text)
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if (sample.name, sample.labels) == ("kernelyard_internal_errors_total", {"component": component})
    )
