"""Open streams, WebSockets and long polls end when their caller loses access. Accepted executions continue."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from threading import Event

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until

# Larger than the socket buffers between the API and a stalled client.
LARGE_FILE_BYTES = 24 << 20


@pytest.fixture(scope="module")
def busy_session(deployment):
    kernel = deployment.http.post("/jupyter/api/kernels", json={"env": {"KERNEL_USERNAME": make_unique_name()}}).json()
    name = kernel["session"]
    deployment.client.run(name, f"open('large', 'wb').truncate({LARGE_FILE_BYTES})")
    artifact = deployment.http.post(f"/sessions/{name}/publications", json={"path": "large"}).json()["id"]
    yield name, kernel["id"], artifact, deployment.client.submit(name, "import time; time.sleep(600)").id
    deployment.client.delete_session(name)


def read_close_reason(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.recv(60)
    return closed.value.rcvd.reason


@pytest.mark.parametrize(
    ("revocation_query", "reason"),
    [
        ("select revoke_token(id, 'admin') from tokens where subject = $1", "InvalidToken"),
        ("update tokens set expires_at = now() where subject = $1", "InvalidToken"),
        ("select create_suspension('*', $1, 'Ask the platform team.')", "Suspended"),
    ],
    ids=["revoked", "expired", "suspended"],
)
def test_every_kind_of_stream_ends_when_its_token_becomes_invalid(deployment, busy_session, revocation_query, reason):
    (name, kernel, artifact, running_id), subject, stop_upload = busy_session, make_unique_name(), Event()
    http, websocket_url = (
        deployment.create_http_client(deployment.create_token(subject, "admin")),
        deployment.url.replace("http", "ws"),
    )

    def generate_chunks():
        while not stop_upload.wait(0.05):
            yield b"more"

    with ExitStack() as exit_stack:
        threads = exit_stack.enter_context(ThreadPoolExecutor())
        exit_stack.callback(stop_upload.set)
        paths = (f"/sessions/{name}/events", f"/sessions/{name}/files/large", f"/artifacts/{artifact}")
        events, *downloads = (exit_stack.enter_context(http.stream("GET", path)).raise_for_status() for path in paths)
        terminal = exit_stack.enter_context(
            connect(websocket_url + http.post(f"/sessions/{name}/terminal").json()["path"], proxy=None)
        )
        channels = f"{websocket_url}{http.base_url.path}jupyter/api/kernels/{kernel}/channels"
        channels = exit_stack.enter_context(
            connect(channels, additional_headers={"Authorization": http.headers["authorization"]}, proxy=None)
        )
        upload = threads.submit(http.put, f"/sessions/{name}/files/{subject}", content=generate_chunks())
        long_poll = threads.submit(http.post, f"/sessions/{name}/executions?wait=600", json={"code": "1"})
        wait_until(lambda: deployment.client.list_executions(name)[0].actor == subject)

        deployment.run_sql(revocation_query, subject)

        assert long_poll.result().json()["reason"] == reason
        assert running_id in events.read().decode()
        assert read_close_reason(terminal) == read_close_reason(channels) == reason
        for download in downloads:
            with pytest.raises(httpx.RemoteProtocolError, match="without sending complete message body"):
                download.read()
        stop_upload.set()
        with suppress(httpx.TransportError):
            assert upload.result().json()["reason"] == reason
    assert subject not in [entry.name for entry in deployment.client.files.list(name)]
    assert not deployment.client.get_execution(running_id).has_ended
