"""The terminal's tickets and WebSocket, and the `kernelyard shell` command."""

import asyncio
import json
import os
import pty
import signal
import subprocess
import sys
import termios

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import KernelyardError


@pytest.fixture(scope="module")
def session_name(deployment):
    session_name = deployment.client.create_session(make_unique_name("s")).name
    yield session_name
    deployment.client.delete_session(session_name)


def create_terminal_url(deployment, session_name, url=None, token=None):
    ticket = deployment.create_http_client(token, url).post(f"/sessions/{session_name}/terminal").json()
    assert ticket["tracked"] is False
    return (url or deployment.url).replace("http", "ws") + ticket["path"]


def get_rejection_reason(url, **options):
    with pytest.raises(InvalidStatus) as caught:
        connect(url, proxy=None, **options)
    return json.loads(caught.value.response.body)["reason"]


def read_close_message(socket):
    return json.loads([message for message in socket if isinstance(message, str)][-1])


async def read_until(terminal, expected):
    output = b""
    async with asyncio.timeout(60):
        while expected not in output:
            chunk = await terminal.read()
            assert chunk, output
            output += chunk
    return output


async def test_terminal_supports_resize_and_signals_and_records_no_output(deployment, session_name):
    async with (
        deployment.create_async_client() as client,
        client.terminal(session_name, rows=30, columns=100) as terminal,
    ):
        assert "untracked" in terminal.notice
        await terminal.write(b"stty size; echo made > by-hand\n")
        await read_until(terminal, b"30 100")
        await terminal.resize(41, 133)
        await terminal.write(b"stty size; python -c 'import time; print(6 * 7000, flush=True); time.sleep(600)'\n")
        assert b"41 133" in await read_until(terminal, b"42000")
        await terminal.write(b"\x03")
        await read_until(terminal, b"KeyboardInterrupt")
        await terminal.write(b"exit 7\n")
        while await terminal.read():
            pass
        assert terminal.exit_code == 7
        assert await client.files.read(session_name, "by-hand") == b"made\n"
        assert await client.list_executions(session_name) == []
    session_id = deployment.client.get_session(session_name).id
    assert not deployment.run_sql("select from events where session_id = $1 and kind = 'output'", session_id)
    assert deployment.run_sql("select from audit_entries where action = 'terminal.open' and target = $1", session_name)


async def test_input_resets_the_idle_timeout_and_disconnecting_ends_the_shell(deployment, session_name):
    async with deployment.create_async_client() as client, client.terminal(session_name) as terminal:
        initial_value = deployment.wait_for_phase(session_name, "Idle").cull_at
        async with asyncio.timeout(60):
            while (await client.get_session(session_name)).cull_at == initial_value:
                await terminal.write(b" ")
                await asyncio.sleep(0.1)
        await terminal.write(b"echo $$ > pid; echo wr''itten\n")
        await read_until(terminal, b"written")
    pid = int(deployment.client.files.read(session_name, "pid"))
    wait_until(lambda: not psutil.pid_exists(pid))


async def test_terminal_closes_when_its_generation_ends(deployment, session):
    unused_url = create_terminal_url(deployment, session)
    async with deployment.create_async_client() as client, client.terminal(session) as terminal:
        await client.restart(session)
        with pytest.raises(KernelyardError, match=r"Generation 1 has ended \(Restarted\)"):
            await read_until(terminal, b"never")
    with connect(unused_url, proxy=None) as socket:
        assert read_close_message(socket)["reason"] == "GenerationEnded"


def test_a_ticket_works_once_and_only_for_its_session(deployment, session_name):
    url = create_terminal_url(deployment, session_name)
    with connect(url, proxy=None) as socket:
        assert json.loads(socket.recv())["tracked"] is False
        assert get_rejection_reason(url) == "InvalidTicket"
        socket.send(json.dumps({"type": "input", "data": "exit 3\n"}))
        assert read_close_message(socket)["exit_code"] == 3
    assert (
        get_rejection_reason(create_terminal_url(deployment, session_name).replace(session_name, "other"))
        == "InvalidTicket"
    )
    assert get_rejection_reason(url.partition("?")[0]) == "InvalidTicket"
    assert (
        deployment.create_http_client(deployment.create_token("admin", "viewer"))
        .post(f"/sessions/{session_name}/terminal")
        .status_code
        == 403
    )


def test_invalid_text_message_closes_the_terminal(deployment, session_name):
    with connect(create_terminal_url(deployment, session_name), proxy=None) as socket:
        socket.send('{"type": "resize", "rows": 0}')
        assert read_close_message(socket)["reason"] == "InvalidMessage"


def test_terminal_closes_when_its_token_is_revoked(deployment, session_name):
    subject = make_unique_name("admin")
    with connect(
        create_terminal_url(deployment, session_name, token=deployment.create_token(subject, "admin")), proxy=None
    ) as socket:
        socket.recv()
        deployment.run_sql("update tokens set revoked_at = now() where subject = $1", subject)
        with pytest.raises(ConnectionClosed, match="InvalidToken"):
            while True:
                socket.recv(60)


def test_allowed_origins_and_ticket_lifetime_are_configurable(deployment, session_name):
    allowed_origin, other_origin = "https://bench.example.com", "https://other.example.com"
    api = deployment.add_api(allowed_origins=json.dumps([allowed_origin]), terminal_ticket_seconds="0.001")

    def get_cors_origin(url, origin):
        headers = {"Origin": origin, "Access-Control-Request-Method": "PUT"}
        headers["Access-Control-Request-Headers"] = "authorization"
        return httpx.options(f"{url}/v1/workspaces/w/sessions", headers=headers).headers.get(
            "access-control-allow-origin"
        )

    try:
        assert (
            get_cors_origin(api.url, allowed_origin),
            get_cors_origin(api.url, other_origin),
            get_cors_origin(deployment.url, allowed_origin),
        ) == (allowed_origin, None, None)
        default_api_url = create_terminal_url(deployment, session_name)
        configured_api_url = default_api_url.replace(deployment.url.removeprefix("http"), api.url.removeprefix("http"))
        assert (
            get_rejection_reason(default_api_url, origin=allowed_origin)
            == get_rejection_reason(configured_api_url, origin=other_origin)
            == "OriginNotAllowed"
        )
        with connect(configured_api_url, proxy=None, origin=allowed_origin) as socket:
            assert json.loads(socket.recv())["type"] == "opened"
        expiring_url = create_terminal_url(deployment, session_name, api.url)
        wait_until(lambda: deployment.run_sql("select from tickets where expires_at < now()"))
        assert get_rejection_reason(expiring_url) == "InvalidTicket"
    finally:
        api.stop()
        deployment.apis.remove(api)


def test_shell_command_forwards_window_size_and_restores_terminal_settings(deployment, session_name):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (33, 99))
    initial_value, output = termios.tcgetattr(slave), bytearray()
    os.set_blocking(master, False)
    variables = {key: value for key, value in deployment.environment.items() if key not in ("LINES", "COLUMNS")}
    command = [sys.executable, "-m", "kernelyard", "shell", session_name]
    shell = subprocess.Popen(command, env=variables, stdin=slave, stdout=slave, stderr=slave)

    def has_output(text):
        with open(master, "rb", 0, closefd=False) as screen:
            output.extend(screen.read() or b"")
        return text in output

    try:
        wait_until(lambda: has_output(b"untracked") and termios.tcgetattr(slave) != initial_value)
        os.write(master, b'stty size; until [ "$(stty size)" = "44 111" ]; do sleep 0.05; done; exit 5\n')
        wait_until(lambda: has_output(b"33 99"))
        termios.tcsetwinsize(master, (44, 111))
        shell.send_signal(signal.SIGWINCH)
        assert shell.wait(60) == 5
        assert termios.tcgetattr(slave) == initial_value
    finally:
        shell.kill()
        os.close(master)
        os.close(slave)


def test_shell_command_reads_a_script_from_stdin(deployment, session_name):
    result = deployment.run_cli("shell", session_name, input="echo $((6 * 7000))\n", timeout=60)
    assert (result.returncode, "42000" in result.stdout) == (0, True)
