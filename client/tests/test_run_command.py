"""`kernelyard run`, as a subprocess."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness.deployments.deployment import make_unique_name


@pytest.fixture(scope="module")
def shared_session(deployment):
    name = make_unique_name("s")
    yield name
    deployment.client.delete_session(name)


@contextmanager
def start_run_command(deployment, *arguments):
    command = [sys.executable, "-m", "kernelyard", "run", *arguments]
    options = {"env": deployment.environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def list_temporary_sessions(deployment):
    return [session.name for session in deployment.client.list_sessions() if session.name.startswith("run-")]


def test_stdout_and_stderr_stay_separate_and_a_pipe_gets_no_colours(deployment):
    result = deployment.run_cli(
        "run", "-c", r"import sys; print('\x1b[31mred\x1b[0m'); print('aside', file=sys.stderr); 1/0"
    )

    assert (result.returncode, result.stdout) == (1, "red\n")
    assert result.stderr.startswith("aside\n") and "ZeroDivisionError: division by zero" in result.stderr
    assert "\x1b" not in result.stderr
    assert list_temporary_sessions(deployment) == []


def test_source_encodings_are_detected_and_a_named_session_keeps_its_state(deployment, shared_session, tmp_path):
    (tmp_path / "windows.py").write_bytes("a = '''é\r\n'''\r\n".encode("utf-8-sig"))
    (tmp_path / "latin.py").write_bytes("# coding: latin-1\nb = 'ü'\n".encode("latin-1"))
    for file in tmp_path.iterdir():
        assert deployment.run_cli("run", file, "--session", shared_session).returncode == 0

    assert deployment.run_cli("run", "-", "--session", shared_session, input="a + b").stdout == "'é\\nü'\n"


def test_usage_error_exits_with_2_and_api_error_with_4(deployment, tmp_path):
    (tmp_path / "binary.py").write_bytes(b"\xff\xfe\x00")
    for arguments in ([], [tmp_path / "binary.py"], [tmp_path / "absent.py"]):
        result = deployment.run_cli("run", *arguments)
        assert result.returncode == 2 and "Traceback" not in result.stderr

    result = deployment.run_cli("run", "-c", "1", "--profile", "absent")
    assert result.returncode == 4 and 'no profile "absent"' in result.stderr


def test_json_output_is_the_ended_execution(deployment, shared_session):
    result = deployment.run_cli(
        "run", "-s", shared_session, "-c", "import time; time.sleep(60)", "--timeout", "0.2s", "-o", "json"
    )

    assert (result.returncode, json.loads(result.stdout)["reason"]) == (1, "TimedOut")


def test_inline_and_artifact_images_are_saved(deployment, shared_session, tmp_path):
    code = "import base64\nfor n in 9, 2 << 20: display({'image/png': base64.b64encode(b'p' * n).decode()}, raw=True)"
    result = deployment.run_cli("run", "-s", shared_session, "-c", code, cwd=tmp_path)

    assert [file.read_bytes() for file in sorted(tmp_path.glob("*.png"))] == [b"p" * 9, b"p" * (2 << 20)]
    assert result.stderr.count("Saved output-") == 2


def test_queued_cell_prints_its_reason_and_ctrl_c_cancels_only_that_cell(deployment, shared_session):
    earlier_execution = deployment.client.submit(shared_session, "import time; time.sleep(120)")
    with start_run_command(deployment, "-s", shared_session, "-c", "print('never')") as process:
        assert any("behind 1" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stdout.read()) == (130, "")

    assert [execution.phase for execution in deployment.client.list_executions(shared_session, limit=2)] == [
        "Cancelled",
        "Running",
    ]
    deployment.client.cancel(earlier_execution.id)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_cancels_the_cell_and_deletes_the_session(deployment, signal_number):
    with start_run_command(deployment, "-c", "import time; print('live'); time.sleep(120)") as process:
        assert process.stdout.readline() == "live\n"
        process.send_signal(signal_number)
        assert process.wait() == 128 + signal_number

    assert deployment.client.list_executions(limit=1)[0].phase == "Cancelled"
    assert list_temporary_sessions(deployment) == []


def test_closed_pipe_cancels_the_cell(deployment, shared_session):
    with start_run_command(
        deployment, "-s", shared_session, "-c", "import time\nwhile True: print('y'); time.sleep(0.01)"
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, "")

    assert deployment.client.wait(deployment.client.list_executions(shared_session, limit=1)[0].id).phase == "Cancelled"


def test_lost_kernel_exits_with_3_and_the_next_run_reports_lost_state(deployment, shared_session):
    result = deployment.run_cli("run", "-s", shared_session, "-c", "import os; os._exit(3)")
    assert result.returncode == 3 and "exit code 3" in result.stderr

    assert "new kernel" in deployment.run_cli("run", "-s", shared_session, "-c", "1").stderr
