"""Retries against a fake API on loopback."""

import asyncio
import random
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from kernelyard import ApiError, AsyncClient, Unreachable
from kernelyard.http import retries

RETRY_FIELD = b"retry: 1000\n\n"
KEEP_ALIVE = b":\n\n"


def encode_event(number):
    return b'id: s:%d\nevent: output\ndata: {"generation": 1, "execution_id": null, "output": {}}\n\n' % number


@asynccontextmanager
async def connect_to_fake_api(handle_request, patience):
    async with (
        asyncio.timeout(60),
        RawTestServer(handle_request, host="127.0.0.1") as server,
        AsyncClient(f"http://127.0.0.1:{server.port}", "token", "workspace", patience=patience) as client,
    ):
        yield client


async def start_stream(request, content):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(content)
    return response


@pytest.mark.parametrize(("outage_seconds", "mean_delay"), [(0, 0.05), (1, 0.3), (600, 1)])
def test_retry_delay_has_jitter_even_with_a_fixed_random_seed(outage_seconds, mean_delay):
    original_state, delays = random.getstate(), []
    for _ in range(500):
        random.seed(0)
        delays.append(retries.compute_retry_delay(outage_seconds) / mean_delay)
    random.setstate(original_state)

    assert 0.499 < min(delays) < 0.6
    assert 1.4 < max(delays) < 1.501


async def test_each_retry_of_a_transient_status_computes_a_new_delay(monkeypatch):
    statuses, outage_durations = [404, 504, 503, 502], []
    monkeypatch.setattr(retries, "compute_retry_delay", lambda seconds: outage_durations.append(seconds) or 0)

    async def return_next_status(request):
        return web.Response(status=statuses.pop())

    async with connect_to_fake_api(return_next_status, patience=60) as client:
        with pytest.raises(ApiError) as caught:
            await client.wait("execution")

    assert (caught.value.status, len(outage_durations)) == (404, 3)


@pytest.mark.parametrize("is_aborted", [False, True], ids=["closed", "aborted"])
@pytest.mark.parametrize(
    "first_bytes", [RETRY_FIELD, RETRY_FIELD + KEEP_ALIVE, encode_event(1)[:30]], ids=["retry", "comment", "partial"]
)
async def test_stream_that_always_fails_after_its_first_bytes_times_out(first_bytes, is_aborted):
    request_times = []

    async def send_first_bytes(request):
        request_times.append(time.monotonic())
        response = await start_stream(request, first_bytes)
        if is_aborted:
            request.transport.close()
        return response

    async with connect_to_fake_api(send_first_bytes, patience=0.5) as client:
        with pytest.raises(Unreachable):
            await anext(client.events("session"))

    assert len(request_times) > 1
    assert time.monotonic() - request_times[0] >= 0.5


async def test_stream_resumes_after_each_event_for_longer_than_the_retry_timeout():
    cursors = []

    async def send_one_event(request):
        cursors.append(request.query["after"])
        if len(cursors) > 10:
            return web.json_response({"reason": "SessionDeleted"}, status=410, content_type="application/problem+json")
        return await start_stream(request, RETRY_FIELD + encode_event(len(cursors)))

    async with connect_to_fake_api(send_one_event, patience=0.01) as client:
        event_ids = [event.id async for event in client.events("session")]

    assert cursors == ["0", *event_ids] == ["0", *(f"s:{number}" for number in range(1, 11))]


async def test_keep_alive_on_an_idle_stream_resets_the_retry_timeout():
    request_count = 0

    async def fail_then_idle_then_send_event(request):
        nonlocal request_count
        request_count += 1
        response = await start_stream(request, encode_event(1) if request_count == 3 else RETRY_FIELD)
        if request_count == 2:
            await asyncio.sleep(2)
            await response.write(KEEP_ALIVE)
        return response

    async with connect_to_fake_api(fail_then_idle_then_send_event, patience=0.5) as client:
        events = client.events("session")
        assert (await anext(events)).id == "s:1"
        await events.aclose()
