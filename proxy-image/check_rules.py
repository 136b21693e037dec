"""A Squid external ACL helper. For each line `CHANNEL SOURCE HOST PORT`, it replies whether the profile allows HOST.

A sandbox is identified by its source address, so it has no proxy credential that could leak.
"""

import asyncio
import json
import sys
import time
import traceback
from contextlib import suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

POLL_SECONDS = 1
MIN_FETCH_INTERVAL_SECONDS = 0.1
# While the operator or its database is unavailable no new sandbox receives code, so the last table stays valid. The
# limit protects against a partition of the proxy alone, during which addresses can be reassigned to other sandboxes.
MAX_TABLE_AGE_SECONDS = 300
DEFAULT_PORTS = ("80", "443")


def write_log(level: str, message: str, **fields: str) -> None:
    """Squid discards its helpers' stderr, so run_squid.py passes the container's log as the second argument."""
    line = json.dumps({"level": level, "message": message, **fields})
    with suppress(OSError), open(sys.argv[2] if sys.argv[2:] else "/dev/stderr", "a") as log_file:
        print(line, file=log_file)


def log_internal_error() -> None:
    write_log("ERROR", "internal error", component="proxy", exc_info=traceback.format_exc())


def is_destination_allowed(domain_rules: list[str], host: str, port: str) -> bool:
    """Each rule is `NAME` or `NAME:PORT`. A name that starts with `*.` matches subdomains only."""
    host = host.lower().removesuffix(".")
    return any(
        port in ([rule_port] if rule_port else DEFAULT_PORTS)
        and (host.endswith(name[1:]) if name.startswith("*.") else host == name)
        for name, _, rule_port in (rule.partition(":") for rule in domain_rules)
    )


class RuleTable:
    """The operator's table of sandboxes and domain rules. Each fetch replaces it, which removes deleted sandboxes."""

    def __init__(self, operator_url: str) -> None:
        self._url = f"{operator_url}/table"
        self._content: dict[str, Any] = {}
        self._fetched_at = float("-inf")
        self._refresh_requested, self._next_fetch_finished = asyncio.Event(), asyncio.Event()

    def _fetch_table(self) -> Any:
        with urlopen(self._url, timeout=3) as response:
            return json.load(response)

    async def run_poll_loop(self) -> None:
        is_failing = False
        while True:
            self._refresh_requested.clear()
            fetch_finished, self._next_fetch_finished = self._next_fetch_finished, asyncio.Event()
            try:
                self._content, self._fetched_at = await asyncio.to_thread(self._fetch_table), time.monotonic()
                is_failing = False
            except (OSError, HTTPException, ValueError) as error:
                if not is_failing:
                    write_log("WARNING", f"cannot read the rules: {error}")
                is_failing = True
            fetch_finished.set()
            await asyncio.sleep(MIN_FETCH_INTERVAL_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._refresh_requested.wait(), POLL_SECONDS)

    async def refresh_table(self) -> None:
        """Waits for a fetch that starts after this call."""
        self._refresh_requested.set()
        await self._next_fetch_finished.wait()

    def check_request(self, source_address: str, host: str, port: str) -> tuple[str | None, dict[str, str]]:
        """Returns the denial reason or None, and the sandbox's identity: its workspace, profile and session."""
        if time.monotonic() - self._fetched_at > MAX_TABLE_AGE_SECONDS:
            return "OperatorUnreachable", {}
        if not (identity := self._content["sandboxes"].get(source_address)):
            return "UnknownSource", {}
        domain_rules = self._content["domains"]["{workspace}/{profile}".format_map(identity)]
        return None if is_destination_allowed(domain_rules, host, port) else "NotListed", identity


async def handle_request(table: RuleTable, channel: str, source_address: str, host: str, port: str, *_: str) -> None:
    try:
        denial_reason, identity = table.check_request(source_address, host, port)
        # The sandbox, its session or the rule may be newer than the table.
        if denial_reason or "session" not in identity:
            await table.refresh_table()
            denial_reason, identity = table.check_request(source_address, host, port)
    except Exception:
        log_internal_error()
        denial_reason, identity = "InternalError", {}
    annotations = (f"{name}={quote(value)}" for name, value in identity.items())
    print(channel, f"ERR reason={denial_reason}" if denial_reason else "OK", *annotations, flush=True)


async def main(operator_url: str) -> None:
    table, stdin_reader = RuleTable(operator_url), asyncio.StreamReader(limit=1 << 20)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin_reader), sys.stdin)
    async with asyncio.TaskGroup() as tasks:
        poll_task = tasks.create_task(table.run_poll_loop())
        async with asyncio.TaskGroup() as request_tasks:
            async for line in stdin_reader:
                fields = line.decode("ascii", "replace").rstrip("\n").split(" ")
                request_tasks.create_task(handle_request(table, *fields))
        poll_task.cancel()


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1]))
    except Exception:
        log_internal_error()
        sys.exit(1)
