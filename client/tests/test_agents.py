"""Scratch kernels, the results of `eval`, and the examples."""

import asyncio
import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy
from kernelyard import KernelyardError
from kernelyard.agents.html_tables import convert_table_to_markdown
from kernelyard.resources.sessions import SessionMethods

EXAMPLES = Path(__file__).parents[2] / "examples"
PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
DISPLAY_IMAGE_CODE = f"display({{'image/png': '{PNG_BASE64}', 'text/plain': 'dot'}}, raw=True)"


@pytest.fixture(scope="module")
def kernel(deployment):
    with deployment.client.scratch() as shared_kernel:
        yield shared_kernel


def is_session_deleted(deployment, name):
    return deployment.http.get(f"/sessions/{name}").status_code == 404


def test_scratch_kernel_is_private_can_pause_and_reattach_and_is_deleted_on_exit(deployment):
    owner, name = deployment.create_client(deployment.create_token(make_unique_name())), make_unique_name()
    with owner.scratch(name, lease=40) as kernel:
        kernel.eval("x = 1; open('report.txt', 'w').write('v1');")
        assert (
            deployment.create_http_client(deployment.create_token(make_unique_name()))
            .get(f"/sessions/{name}")
            .status_code
            == 404
        )
        kernel.detach()

    with owner.scratch(name) as kernel:
        assert (kernel.eval("x").text, kernel.limits()["lease_seconds"]) == ("1", 40)
        kernel.pause()
        kernel.resume()
        read_result = kernel.eval("print(open('report.txt').read())")
        assert (
            read_result.text
            == "[This is a new kernel: earlier variables and imports were lost. The session was paused.]\nv1"
        )
        publication = kernel.publish("report.txt")
        kernel.eval("open('report.txt', 'w').write('v2');")

    assert is_session_deleted(deployment, name)
    assert owner.artifact(publication.id) == b"v1"
    assert (publication.sha256, publication.generation) == (hashlib.sha256(b"v1").hexdigest(), 2)
    provenance = deployment.http.get(f"/artifacts/{publication.id}/provenance").json()
    assert (provenance["after_execution"], provenance["media_type"]) == (read_result.execution.id, "text/plain")

    assert owner.publications() == [publication]
    owner.delete_publication(publication.id)
    assert (owner.publications(), deployment.http.get(f"/artifacts/{publication.id}").status_code) == ([], 404)


def test_scratch_lease_expires_after_its_client_is_killed(deployment, session):
    script = "import kernelyard\nwith kernelyard.Client().scratch(lease=4) as k: print(k.name, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=deployment.environment, **pipes) as agent_process:
        name = agent_process.stdout.readline().strip()
        initial_expiry = deployment.client.get_session(name).lease_until
        wait_until(lambda: deployment.client.get_session(name).lease_until > initial_expiry)
        agent_process.kill()

    assert deployment.wait_for_phase(name, "Stopped").reason == "LeaseExpired"
    with pytest.raises(KernelyardError, match="is not a scratch session"), deployment.client.scratch(session):
        pass
    assert not is_session_deleted(deployment, session)


def test_eval_and_files_survive_a_proxy_outage_longer_than_the_lease(deployment, tmp_path, caplog):
    code = f"""import os, time
x = open('result', 'w').write('kept')
while not os.path.exists({str(tmp_path / "go")!r}): time.sleep(0.02)
42"""
    with (
        TcpProxy(int(deployment.url.rpartition(":")[2])) as proxy,
        deployment.create_client(url=f"http://127.0.0.1:{proxy.port}").scratch(lease=2) as kernel,
        ThreadPoolExecutor(1) as executor,
    ):
        result = executor.submit(kernel.eval, code)
        deployment.wait_for_phase(kernel.name, "Busy")
        proxy.block_connections()
        wait_until(
            lambda: deployment.run_sql(
                "select from sessions where name = $1 and lease_until < now() - lease", kernel.name
            )
        )
        (tmp_path / "go").touch()
        assert deployment.wait_for_phase(kernel.name, "Stopped").reason == "LeaseExpired"
        proxy.unblock_connections()

        assert (result.result(60).text, kernel.read("result")) == ("42", b"kept")
        notice, output = kernel.eval("'x' in dir()").text.split("\n")
    assert ("variables and imports were lost" in notice, "lease" in notice, output) == (True, True, "False")
    assert "Cannot renew the lease" in caplog.text


async def test_lease_renewal_logs_an_unexpected_exception_once_and_continues(deployment, monkeypatch, caplog):
    async with deployment.create_async_client() as client:
        renew, errors, renewed = SessionMethods.renew, [RuntimeError("injected")] * 2, asyncio.Event()

        async def fail_then_renew(sessions, name):
            if errors:
                raise errors.pop()
            await renew(sessions, name)
            renewed.set()

        monkeypatch.setattr(SessionMethods, "renew", fail_then_renew)
        async with client.scratch(lease=2), asyncio.timeout(60):
            await renewed.wait()

    assert caplog.text.count("RuntimeError: injected") == 1


def test_eval_result_is_truncated_and_notes_omitted_content(kernel):
    long_text = kernel.eval("for n in range(50_000): print(n)").text
    assert (long_text[:4], long_text[-6:], len(long_text) < 10_100) == ("0\n1\n", "\n49999", True)
    assert "characters are left out" in long_text

    mixed_output_code = (
        "print('n', end=''); display({'application/json': {'é': 1}, 'text/plain': '<JSON>'}, raw=True); 5"
    )
    assert kernel.eval(mixed_output_code).text == 'n\n{"é": 1}\n5'

    failure = kernel.eval("1 / 0")
    assert (failure.ok, "ZeroDivisionError" in failure.text, "\x1b" in failure.text) == (False, True, False)

    image_result = kernel.eval(
        f"for _ in range(6): {DISPLAY_IMAGE_CODE}\ndisplay({{'text/html': '<b>x</b>'}}, raw=True)"
    )
    assert [(image[:4], image.media_type) for image in image_result.images] == [(b"\x89PNG", "image/png")] * 4
    assert "2 of 6 images are left out" in image_result.text
    assert "text/html" in image_result.text
    assert kernel.eval("display({'image/png': 'bm90IG9uZQ=='}, raw=True)").images == []

    assert "TimedOut" in kernel.eval("import time; time.sleep(600)", timeout=0.2).text
    assert kernel.eval("print('time' in dir())", reset=True).text == "False"


def test_table_with_merged_cells_becomes_markdown():
    import pandas

    index = pandas.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["k", "n"])
    html = pandas.DataFrame({"v": ["x|y", "<z>"]}, index)._repr_html_()

    assert convert_table_to_markdown(html) == "| k | n | v |\n| --- | --- | --- |\n| a | 1 | x\\|y |\n| a | 2 | <z> |"


def test_table_conversion_accepts_missing_end_tags_and_rejects_oversized_tables():
    assert (
        convert_table_to_markdown("<table><tr><th>a<th>b<tr><td>one<br>two<td>3</table>")
        == "| a | b |\n| --- | --- |\n| one two | 3 |"
    )
    assert convert_table_to_markdown(f"<table><tr>{'<td colspan=1000>' * 1000}</table>") is None


@pytest.mark.parametrize(
    ("example", "expected_output"),
    [
        ("agent.py", "| region | units |\n| --- | --- |\n| north |"),
        ("tool_bridge.py", "GBP 1.3\nXYZ PermissionError: This currency is not approved."),
        ("mcp_client.py", "Tools: eval list_files read_file reset write_file\n42\n"),
    ],
    ids=["agent", "tool_bridge", "mcp_client"],
)
def test_example_runs(deployment, example, expected_output):
    result = subprocess.run(
        [sys.executable, EXAMPLES / example], env=deployment.environment, capture_output=True, text=True
    )

    assert (result.returncode, expected_output in result.stdout) == (0, True), result.stdout + result.stderr
