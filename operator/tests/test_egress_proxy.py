"""Squid's ACL helper, driven through Squid's helper protocol, against the operator's rules server and Postgres."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from pydantic import ValidationError

from kernelyard_crds.egress import Egress
from kernelyard_crds.profile import ProfileSpec
from kernelyard_dev.process import find_free_port
from kernelyard_operator.controllers.resources.profiles import build_profile_row
from kernelyard_operator.egress import servers
from kernelyard_operator.egress.addresses import ClusterAddresses
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.compute import egress_rules
from kernelyard_store.compute.profiles import upsert_profile
from kernelyard_store.models import Caller
from kernelyard_store.sessions.lifecycle import create_session

HELPER_PATH = Path(__file__).parents[2] / "proxy-image" / "check_rules.py"
FAKE_DISCOVERY = SimpleNamespace(get_addresses=ClusterAddresses)
INVALID_DOMAINS = [
    *("example.com\nhttp_access allow all", "example.com\n", "example.com .org", '"/etc/hosts"', "-i", ".*", "*"),
    *("*.com", ".example.com", "a.*.example.com", "203.0.113.10", "0xcb.0.113.0xa", "example.com:65536"),
]


@pytest.fixture
def settings(store_settings):
    overrides = {
        "workspaces": ["team"],
        "sandbox_key": "k" * 32,
        "proxy_host": "127.0.0.1",
        "proxy_rules_port": find_free_port(),
    }
    return OperatorSettings(database_url=store_settings.database_url, **overrides)


async def create_sandbox(db, name, address, domains, **spec):
    """Creates a profile and a session, both called `name`, whose sandbox has `address`."""
    await upsert_profile(db, build_profile_row("team", name, ProfileSpec(**spec), None))
    await egress_rules.upsert_egress_rules(db, "team", name, rules={"domains": domains})
    session, _ = await create_session(db, Caller("team", "admin", "admin"), name, profile=name)
    await db.fetch_rows(
        "update sandboxes set address = $1, started_at = now() where session_id = $2", address, session.id
    )


@asynccontextmanager
async def run_helper(settings):
    command = (sys.executable, "-I", HELPER_PATH, f"http://127.0.0.1:{settings.proxy_rules_port}")
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, env={})

    async def check_request(source, host, port=443):
        process.stdin.write(f"7 {source} {host} {port} -\n".encode())
        _, result, *notes = (await process.stdout.readline()).decode().split()
        notes = dict(note.split("=") for note in notes)
        return notes.get("reason", result), notes.get("session")

    try:
        yield check_request
    finally:
        process.stdin.close()
        await process.wait()


async def test_sandbox_is_allowed_only_its_profiles_domains_and_ports(db, settings):
    await create_sandbox(db, "elsewhere", "daytona/sbx_1", ["example.com"], provider="daytona")
    async with servers.open_egress_servers(settings, db, FAKE_DISCOVERY), run_helper(settings) as check_request:
        await create_sandbox(db, "a", "10.0.0.1:8700", ["*.example.com", "example.org:8443"])
        await create_sandbox(db, "b", "[fd00::2]:8700", ["example.net"])
        for destination in [("a.b.example.com", 80), ("WWW.Example.com.", 443), ("example.org", 8443)]:
            assert await check_request("10.0.0.1", *destination) == ("OK", "a")
        for host in ("example.com", "notexample.com", "a.example.com.example.org", "example.org", "example.net"):
            assert await check_request("10.0.0.1", host) == ("NotListed", "a")
        assert await check_request("10.0.0.1", "a.example.com", 22) == ("NotListed", "a")
        assert await check_request("fd00::2", "example.net") == ("OK", "b")
        assert await check_request("10.0.0.3", "example.net") == ("UnknownSource", None)


async def test_outage_keeps_cached_rules_except_for_a_reused_address(db, settings):
    await create_sandbox(db, "old", "10.0.0.1:8700", ["example.com"])
    await create_sandbox(db, "kept", "10.0.0.2:8700", ["example.org"])
    async with run_helper(settings) as check_request:
        assert await check_request("10.0.0.1", "example.com") == ("OperatorUnreachable", None)
        async with servers.open_egress_servers(settings, db, FAKE_DISCOVERY):
            assert await check_request("10.0.0.1", "example.com") == ("OK", "old")
            await create_sandbox(db, "new", "10.0.0.1:8700", [])
            # A denied request makes the helper reload the table immediately, instead of within a second.
            assert await check_request("10.0.0.3", "example.com") == ("UnknownSource", None)
        assert await check_request("10.0.0.1", "example.com") == ("UnknownSource", None)
        assert await check_request("10.0.0.2", "example.org") == ("OK", "kept")


async def test_invalid_domain_is_rejected_and_never_enters_squids_configuration(db, settings):
    for text in INVALID_DOMAINS:
        with pytest.raises(ValidationError):
            Egress(domains=[text])

    url = f"http://127.0.0.1:{settings.proxy_rules_port}/squid.conf"
    async with (
        servers.open_egress_servers(settings, db, FAKE_DISCOVERY),
        run_helper(settings) as check_request,
        httpx.AsyncClient(trust_env=False) as http,
    ):
        original_config = (await http.get(url)).raise_for_status().text
        await create_sandbox(db, "a", "10.0.0.1:8700", INVALID_DOMAINS[:7])
        assert (await http.get(url)).text == original_config
        for host in ("example.com", "example.org"):
            assert await check_request("10.0.0.1", host) == ("NotListed", "a")


async def test_helper_error_denies_one_request_and_logs_the_traceback(db, settings, capfd):
    await create_sandbox(db, "invalid", "10.0.0.1:8700", [42])
    await create_sandbox(db, "valid", "10.0.0.2:8700", ["example.com"])
    async with servers.open_egress_servers(settings, db, FAKE_DISCOVERY), run_helper(settings) as check_request:
        assert await check_request("10.0.0.1", "example.com") == ("InternalError", None)
        assert await check_request("10.0.0.2", "example.com") == ("OK", "valid")
    assert "AttributeError" in capfd.readouterr().err
