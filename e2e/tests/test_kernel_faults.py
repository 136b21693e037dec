"""What an execution reports when its kernel or its sidecar dies."""

import pytest

from harness.polling import wait_until

CRASHING_CELL = """import os, time
open("runs", "a").write("x"); print("started", flush=True)
while not os.path.exists({trigger_path!r}): time.sleep(0.01)
{crash_statement}; time.sleep(600)"""


@pytest.mark.parametrize(
    ("crash_statement", "expected_reason", "expected_message", "expected_queued_phase"),
    [
        ("os._exit(3)", "KernelExited", "exit code 3", "Cancelled"),
        ("os.kill(os.getpid(), 9)", "KernelExited", "SIGKILL", "Cancelled"),
        # Only the sidecar could confirm that the queued cell never started.
        ("os.kill(os.getppid(), 9)", "SandboxLost", "process has ended", "Lost"),
    ],
)
def test_crash_keeps_the_output_and_reruns_no_cell(
    deployment, session, tmp_path, crash_statement, expected_reason, expected_message, expected_queued_phase
):
    client, trigger_path = deployment.client, tmp_path / "trigger"
    code = CRASHING_CELL.format(trigger_path=str(trigger_path), crash_statement=crash_statement)
    running_id, queued_id = client.submit(session, code).id, client.submit(session, "open('runs', 'a').write('y')").id
    wait_until(lambda: client.get_execution(running_id).text)
    wait_until(
        lambda: deployment.run_sql("select from executions where id = $1 and dispatched_at is not null", queued_id)
    )
    trigger_path.touch()

    crashed_execution, queued_execution = client.wait(running_id), client.wait(queued_id)
    assert (crashed_execution.phase, crashed_execution.reason) == ("Lost", expected_reason)
    assert crashed_execution.text == "started\n"
    assert expected_message in crashed_execution.message
    assert (queued_execution.phase, queued_execution.reason) == (expected_queued_phase, expected_reason)
    next_execution = client.run(session, "print(open('runs').read())")
    assert (next_execution.text, next_execution.generation) == ("x\n", 2)
    assert next_execution.state_lost.reason == expected_reason


def test_kernel_that_exits_at_startup_reports_its_stderr_and_starts_after_the_profile_is_fixed(
    deployment, create_session, tmp_path
):
    (tmp_path / "exits_on_import.py").write_text("import os; os.write(2, b'no licence file'); os._exit(7)")
    profile = deployment.apply_profile(
        preload=["exits_on_import"], env=[{"name": "PYTHONPATH", "value": str(tmp_path)}]
    )
    session_name = create_session(profile)

    failed_session = deployment.wait_for_phase(session_name, "Failed")
    assert failed_session.reason == "KernelExited"
    assert "exit code 7" in failed_session.message
    assert "no licence file" in failed_session.message
    deployment.apply_profile(profile)
    execution = deployment.client.run(session_name, "6 * 7")
    assert (execution.text, execution.generation) == ("42\n", 2)
