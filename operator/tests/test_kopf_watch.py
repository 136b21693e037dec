"""How Kopf's thread stops and fails, against a fake API server."""

import asyncio
import json
import logging
import threading

import kopf
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from harness.provider_fixture import wait_until_async
from kernelyard_operator.cluster import kopf_watch
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import SESSIONS
from kernelyard_operator.errors import KubernetesError


@pytest.fixture
def run_watch(tmp_path, monkeypatch):
    async def run_watch(handle_request):
        async with RawTestServer(handle_request) as fake_api_server:
            config = {
                "clusters": [{"name": "c", "cluster": {"server": str(fake_api_server.make_url(""))}}],
                "users": [{"name": "u", "user": {"token": "unused"}}],
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "current-context": "c",
            }
            (tmp_path / "kubeconfig").write_text(json.dumps(config))
            monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
            kube_client = CachedClient(None)
            kube_client.add_listener(SESSIONS, lambda obj, is_deleted: None)
            try:
                await kopf_watch.run_watches(kube_client, ["team"])
            finally:
                await wait_until_async(
                    lambda: asyncio.sleep(0, all(thread.name != "kopf" for thread in threading.enumerate()))
                )

    return run_watch


async def reject_request(request):
    return web.json_response({"kind": "Status", "code": 400}, status=400)


async def test_stopping_during_api_discovery_logs_no_error(run_watch, caplog):
    async def cancel_watch_and_stall(request):
        if not watch_task.cancelling():
            watch_task.cancel()
        await asyncio.Event().wait()

    watch_task = asyncio.create_task(run_watch(cancel_watch_and_stall))
    with pytest.raises(asyncio.CancelledError):
        await watch_task
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


async def test_rejected_request_is_raised_as_an_outage(run_watch):
    with pytest.raises(KubernetesError, match="400"):
        await run_watch(reject_request)


async def test_unexpected_login_error_is_raised_unchanged(run_watch, monkeypatch):
    monkeypatch.setattr(kopf, "login_with_kubeconfig", lambda **context: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await run_watch(reject_request)
