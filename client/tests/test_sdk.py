"""The synchronous and async clients."""

import gc
import inspect
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelyard import ApiError, AsyncClient, Client, KernelyardError
from kernelyard.agents.scratch import AsyncKernel, Kernel
from kernelyard.resources.files import AsyncFiles, Files
from kernelyard.resources.notebooks import AsyncNotebooks, Notebooks
from kernelyard.resources.packages import AsyncPackages, Packages
from kernelyard.resources.variables import AsyncVariables, Variables


@pytest.mark.parametrize(
    ("sync_class", "async_class"),
    [
        (Client, AsyncClient),
        (Files, AsyncFiles),
        (Kernel, AsyncKernel),
        (Notebooks, AsyncNotebooks),
        (Packages, AsyncPackages),
        (Variables, AsyncVariables),
    ],
)
def test_sync_class_has_every_public_method_of_its_async_class(sync_class, async_class):
    methods = {name for name, _ in inspect.getmembers(async_class, inspect.isfunction) if not name.startswith("_")}

    assert methods - set(dir(sync_class)) <= {"terminal"}, "only the terminal is async-only"


def test_client_raises_in_a_forked_process(deployment):
    script = """import os, signal, kernelyard
client = kernelyard.Client()
if os.fork() == 0:
    signal.alarm(30)
    client.get_caller()
os.wait()"""
    result = subprocess.run([sys.executable, "-c", script], env=deployment.environment, capture_output=True, text=True)

    assert "Create a new Client in the child process" in result.stderr


async def test_both_clients_work_inside_a_running_loop(deployment, session):
    async with deployment.create_async_client() as client:
        await client.run(session, "x = 21")

    assert deployment.client.run(session, "x * 2").text == "42\n"


def test_event_loop_thread_runs_until_the_last_resource_object_is_collected(deployment):
    earlier_threads = set(threading.enumerate())
    notebooks = Client(deployment.url, deployment.token, deployment.workspace).notebooks
    [thread] = [thread for thread in set(threading.enumerate()) - earlier_threads if thread.name == "kernelyard"]
    gc.collect()

    assert notebooks.create("Kept").title == "Kept"
    del notebooks
    gc.collect()
    thread.join(10)
    assert not thread.is_alive()


def test_closed_client_raises(deployment):
    with Client(deployment.url, deployment.token, deployment.workspace) as client:
        client.get_caller()

    with pytest.raises(KernelyardError, match="closed"):
        client.get_caller()


def test_proxy_variable_is_used_and_netrc_is_ignored(deployment, monkeypatch, tmp_path):
    """The API accepts proxy-style requests, so it acts as the proxy. Nothing listens on the port in the URL."""
    (tmp_path / "netrc").write_text("default login anonymous password guest")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", deployment.url)
    monkeypatch.setenv("no_proxy", "example.com")

    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        with Client(
            f"http://127.0.0.1:{reserved_socket.getsockname()[1]}", deployment.token, deployment.workspace
        ) as client:
            assert client.get_caller() == deployment.client.get_caller()


def test_api_error_is_picklable():
    error = pickle.loads(pickle.dumps(ApiError(409, {"reason": "NameTaken", "detail": "Choose another."})))

    assert (error.status, error.reason, str(error)) == (409, "NameTaken", "Choose another.")


def test_threads_can_share_a_client(deployment, session):
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda number: deployment.client.run(session, str(number)).text, range(32)))

    assert texts == [f"{number}\n" for number in range(32)]


@pytest.mark.parametrize("name", ["..", "a/../b", "a?x=1", ""])
def test_name_is_encoded_as_one_path_segment(deployment, name):
    with pytest.raises(ApiError) as caught:
        deployment.client.get_session(name)

    assert caught.value.status in (404, 422)


def test_invalid_text_raises_before_a_request_is_sent(deployment):
    for send_request in (
        lambda: deployment.client.get_session("a\udcff"),
        lambda: deployment.client.submit("a", "'\ud800'"),
    ):
        with pytest.raises(KernelyardError, match="not valid Unicode"):
            send_request()
    with pytest.raises(KernelyardError, match="line break"):
        deployment.create_client("ky_first\nky_second")


def test_invalid_idempotency_key_raises(deployment):
    with pytest.raises(KernelyardError, match="idempotency key"):
        deployment.client.run("any", "1", key="two\nlines")
