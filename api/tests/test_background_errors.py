"""An internal error in one of the API's background tasks is reported, and the API keeps serving."""

import asyncio
from contextlib import suppress

import httpx
import pytest
from prometheus_client import REGISTRY

from harness.deployments.deployment import Deployment, make_unique_name
from harness.injected_errors import count_logged_errors, inject_sql_error
from harness.polling import wait_until
from kernelyard_api.access.oidc import OidcVerifier
from kernelyard_api.settings import ApiSettings
from kernelyard_store.db import notifications
from kernelyard_store.errors import RequestError


@pytest.fixture(scope="module")
def isolated_deployment(postgres, cluster, tmp_path_factory):
    isolated_deployment = Deployment(
        tmp_path_factory.mktemp("deployment"), postgres, cluster, denial_period_seconds=0.3
    )
    try:
        yield isolated_deployment.start()
    finally:
        isolated_deployment.stop()


def get_error_metric(component):
    return REGISTRY.get_sample_value("kernelyard_internal_errors_total", {"component": component}) or 0


def test_heartbeat_resumes_after_an_internal_error(isolated_deployment):
    with inject_sql_error(isolated_deployment.database_url, "presence", "update of api_at"):
        wait_until(lambda: count_logged_errors(isolated_deployment.apis[0], "presence"))
        [[last_presence]] = isolated_deployment.run_sql("select api_at from presence")

    wait_until(lambda: isolated_deployment.run_sql("select from presence where api_at > $1", last_presence))


def test_a_denial_that_cannot_be_audited_is_returned_unchanged_and_audited_later(isolated_deployment):
    subject = make_unique_name()
    http = isolated_deployment.create_http_client(isolated_deployment.create_token(subject))
    with inject_sql_error(isolated_deployment.database_url, "audit_entries", "insert", "new.action = 'request.deny'"):
        assert http.get("/audit").json()["reason"] == "AdminOnly"
        wait_until(lambda: count_logged_errors(isolated_deployment.apis[0], "denial_audit") >= 2)

    [entry] = wait_until(lambda: isolated_deployment.client.list_audit_entries(actor=subject, action="request.deny"))
    assert entry.detail == {"reason": "AdminOnly", "count": 1}


def test_internal_error_in_the_rate_limiter_returns_500(isolated_deployment):
    http = isolated_deployment.create_http_client(isolated_deployment.create_token(make_unique_name()))
    with inject_sql_error(isolated_deployment.database_url, "request_buckets", sqlstate="22003"):
        assert http.get("/me").json()["reason"] == "InternalError"

    assert (count_logged_errors(isolated_deployment.apis[0], "rate_limiter"), http.get("/me").status_code) == (1, 200)


@pytest.mark.parametrize(("table", "column"), [("tokens", "hash"), ("sessions", "shared_with")])
def test_a_stream_ends_if_its_access_cannot_be_revalidated(isolated_deployment, table, column):
    token, api = isolated_deployment.create_token(make_unique_name()), isolated_deployment.apis[0]
    http, session = (
        isolated_deployment.create_http_client(token),
        isolated_deployment.create_client(token).create_session().name,
    )
    isolated_deployment.wait_for_phase(session, "Idle")
    initial_count = sum(count_logged_errors(api, component) for component in ("authentication", "watchdog"))
    with http.stream("GET", f"/sessions/{session}/events") as response:
        isolated_deployment.run_sql(f"alter table {table} rename {column} to renamed_column")
        try:
            with suppress(httpx.RemoteProtocolError):
                response.read()
        finally:
            isolated_deployment.run_sql(f"alter table {table} rename renamed_column to {column}")

    assert sum(count_logged_errors(api, component) for component in ("authentication", "watchdog")) > initial_count
    assert http.get("/me").is_success


async def test_a_failing_notification_callback_does_not_affect_the_others(store_settings):
    listener, delivered = (
        notifications.NotificationListener(store_settings, notifications.ACCESS_CHANNEL),
        asyncio.Event(),
    )
    initial_count = get_error_metric("notifications")
    with (
        listener.subscribe_callback(notifications.CONNECTED_CHANNEL, lambda _: 1 / 0),
        listener.subscribe_callback(notifications.CONNECTED_CHANNEL, lambda _: delivered.set()),
    ):
        task = asyncio.create_task(listener.run_listen_loop())
        await asyncio.wait_for(delivered.wait(), 30)
        task.cancel()

    assert get_error_metric("notifications") == initial_count + 1


async def test_internal_error_in_the_oidc_key_refresh_returns_500(monkeypatch):
    monkeypatch.setattr("aiohttp.ClientSession", None)
    verifier = OidcVerifier(
        ApiSettings(database_url="postgresql://", oidc_issuer="https://127.0.0.1", oidc_audience="api")
    )
    initial_count, task = get_error_metric("oidc"), asyncio.create_task(verifier.run_refresh_loop())
    await asyncio.sleep(0)
    with pytest.raises(RequestError) as caught:
        await verifier.verify_token("eyJhbGciOiJSUzI1NiJ9.e30.c2ln")

    assert (caught.value.reason, task.done()) == ("InternalError", False)
    assert get_error_metric("oidc") > initial_count
    task.cancel()
