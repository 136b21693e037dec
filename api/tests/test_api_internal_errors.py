"""An unexpected exception in a route is reported once, and the client can tell that the request failed."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness.builders.large_content import list_worker_processes
from harness.builders.notebooks import build_code_cell, build_ipynb
from harness.deployments.deployment import Deployment
from harness.polling import wait_until
from kernelyard_dev.process import find_free_port

LARGE_MARKDOWN_TABLE = "|a|b|\n|-|-|\n" + "|1|2|\n" * 400_000


@pytest.fixture(scope="module")
def isolated_deployment(postgres, cluster, tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("deployment"), postgres, cluster, api_metrics_port=find_free_port())
    try:
        deployment.start().client.create_session("main")
        deployment.client.run("main", "open('large', 'wb').truncate(32 << 20)")
        yield deployment
    finally:
        deployment.stop()


def count_reports(isolated_deployment):
    """Returns the value of the internal error metric, and the number of logged tracebacks."""
    metrics = httpx.get(f"http://127.0.0.1:{isolated_deployment.settings['api_metrics_port']}").text
    match = re.search(r'^kernelyard_internal_errors_total\{component="api"\} (\d+)', metrics, re.MULTILINE)
    entries = [
        json.loads(line)
        for line in isolated_deployment.apis[0].log_path.read_text().splitlines()
        if line.startswith("{")
    ]
    return int(match[1]) if match else 0, sum("exc_info" in entry for entry in entries)


@contextmanager
def expect_reports(isolated_deployment, expected_count):
    metric_value, traceback_count = count_reports(isolated_deployment)
    yield
    assert count_reports(isolated_deployment) == (metric_value + expected_count, traceback_count + expected_count)


@contextmanager
def fail_inserts(isolated_deployment, table, sqlstate="XX000"):
    body = f"begin raise exception 'injected' using errcode = '{sqlstate}'; end"
    isolated_deployment.run_sql(f"create function inject_error() returns trigger language plpgsql as $${body}$$")
    isolated_deployment.run_sql(f"create trigger injected before insert on {table} execute function inject_error()")
    try:
        yield
    finally:
        isolated_deployment.run_sql("drop function inject_error cascade")


@contextmanager
def hide_data_column(isolated_deployment, table):
    isolated_deployment.run_sql(f"alter table {table} rename data to hidden")
    try:
        yield
    finally:
        isolated_deployment.run_sql(f"alter table {table} rename hidden to data")


def assert_internal_error(reply):
    assert (reply.status_code, reply.json()["reason"]) == (500, "InternalError")


def import_markdown(isolated_deployment, markdown):
    """Imports a notebook with one Markdown output, and returns the path that renders that output."""
    output = {"output_type": "display_data", "metadata": {}, "data": {"text/markdown": markdown}}
    notebook = isolated_deployment.client.notebooks.import_ipynb(
        build_ipynb(build_code_cell("", id="a", outputs=[output]))
    )
    return f"/notebooks/{notebook.id}/blocks/a/outputs/0/rendered"


@pytest.mark.parametrize("sqlstate", ["XX000", "42703", "22003", "23514", "P0002"])
def test_a_failing_statement_is_not_attributed_to_the_request(isolated_deployment, sqlstate):
    with fail_inserts(isolated_deployment, "executions", sqlstate), expect_reports(isolated_deployment, 1):
        assert_internal_error(isolated_deployment.http.post("/sessions/main/executions", json={"code": "1"}))


def test_a_value_that_postgres_cannot_store_is_an_invalid_request(isolated_deployment):
    with expect_reports(isolated_deployment, 0):
        assert isolated_deployment.http.put("/variables/x", json={"description": "a\0b"}).status_code == 422


@pytest.mark.parametrize("size_bytes", [1, 2 << 20], ids=["inline", "worker"])
def test_a_failing_import_is_not_attributed_to_the_file(isolated_deployment, size_bytes):
    with fail_inserts(isolated_deployment, "revisions", "22003"), expect_reports(isolated_deployment, 1):
        assert_internal_error(isolated_deployment.http.post("/notebooks/import", content=build_ipynb("1" * size_bytes)))


def test_a_download_that_fails_is_a_500_or_incomplete(isolated_deployment):
    http = isolated_deployment.http
    path = f"/artifacts/{http.post('/sessions/main/publications', json={'path': 'large'}).json()['id']}"
    with (
        expect_reports(isolated_deployment, 2),
        http.stream("GET", path) as open_response,
        hide_data_column(isolated_deployment, "artifact_chunks"),
    ):
        with pytest.raises(httpx.RemoteProtocolError):
            open_response.read()
        assert_internal_error(http.get(path))


def test_a_download_that_is_deleted_is_incomplete_and_not_reported(isolated_deployment):
    http = isolated_deployment.http
    path = f"/artifacts/{http.post('/sessions/main/publications', json={'path': 'large'}).json()['id']}"
    with http.stream("GET", path) as open_response, expect_reports(isolated_deployment, 0):
        http.delete(path).raise_for_status()
        with pytest.raises(httpx.RemoteProtocolError):
            open_response.read()


def test_an_event_stream_that_fails_is_incomplete(isolated_deployment):
    with (
        expect_reports(isolated_deployment, 1),
        isolated_deployment.http.stream("GET", "/sessions/main/events") as open_response,
        hide_data_column(isolated_deployment, "events"),
        pytest.raises(httpx.RemoteProtocolError),
    ):
        open_response.read()


def test_a_socket_that_fails_signals_the_error_before_and_after_its_handshake(isolated_deployment):
    first_url, second_url = (
        isolated_deployment.url.replace("http", "ws")
        + isolated_deployment.http.post("/sessions/main/terminal").json()["path"]
        for _ in range(2)
    )
    with (
        fail_inserts(isolated_deployment, "audit_entries"),
        expect_reports(isolated_deployment, 1),
        pytest.raises(InvalidStatus) as caught,
    ):
        connect(first_url, proxy=None)
    assert json.loads(caught.value.response.body)["reason"] == "InternalError"
    with (
        fail_inserts(isolated_deployment, "tickets"),
        expect_reports(isolated_deployment, 1),
        connect(second_url, proxy=None) as socket,
        pytest.raises(ConnectionClosed) as closed,
    ):
        socket.recv(30)
    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (1011, "InternalError")


@pytest.mark.timeout(400)
def test_large_renders_do_not_fail_a_small_one(isolated_deployment):
    large_path, small_path = (
        import_markdown(isolated_deployment, LARGE_MARKDOWN_TABLE),
        import_markdown(isolated_deployment, "# hi"),
    )
    with expect_reports(isolated_deployment, 0), ThreadPoolExecutor(4) as threads:
        large_replies = [threads.submit(isolated_deployment.http.get, large_path, timeout=300) for _ in range(4)]
        wait_until(lambda: list_worker_processes(isolated_deployment.apis[0]))
        assert isolated_deployment.http.get(small_path).text.strip() == "<h1>hi</h1>"
        problems = [reply.result().json() for reply in large_replies]
    assert {problem["reason"] for problem in problems} - {"RendererBusy"} == {"NotRenderable"}
    assert all("it needs more than" in problem["detail"] for problem in problems if problem["status"] == 422)


def test_a_killed_renderer_is_not_attributed_to_the_content(isolated_deployment):
    path = import_markdown(isolated_deployment, LARGE_MARKDOWN_TABLE)
    with expect_reports(isolated_deployment, 1), ThreadPoolExecutor(1) as threads:
        reply = threads.submit(isolated_deployment.http.get, path)

        # A request uses several worker processes in turn, and one of them may exit by itself before the signal arrives.
        def kill_workers():
            for worker in list_worker_processes(isolated_deployment.apis[0]):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            return reply.done()

        wait_until(kill_workers)
        assert_internal_error(reply.result())
