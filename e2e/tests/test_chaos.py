"""A short chaos run passes, and its checker detects the errors that write fencing prevents."""

import signal

from chaos.checker import build_cell_code, find_execution_problems
from chaos.runner import run_chaos
from harness.deployments.fault_injection import run_fault_deployment, suspend_process
from harness.polling import wait_until
from kernelyard_store.db.routines import qualify_routine_name

SESSION_NAME = "s"
REMOVE_EPOCH_CHECK = """create or replace function lock_fenced_session(
    p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint)
    returns sessions language sql as $$ select lock_session(p_session_id) $$"""
LAST_RECORD_CHECK = " and last_record = p_last_record"
# Runs `body` once the file at `trigger_path` exists, then deletes the file.
TRIGGERED_CELL = """{header}
import os, time
while not os.path.exists({trigger_path!r}): time.sleep(0.01)
{body}
os.remove({trigger_path!r})"""


def test_short_run_with_every_fault_passes_all_checks(binaries_directory, cluster, tmp_path):
    report = run_chaos(
        tmp_path, binaries_directory, cluster, execution_count=180, session_count=3, fault_count=12, seed=1
    )

    assert report["problems"] == []
    assert (sum(report["executions"].values()), len(report["faults"])) == (180, 12)


def resume_worker_with_stale_output(deployment, cell_name):
    """Suspends the session's worker while a cell prints, and resumes it after its successor has stored that output."""
    trigger_path = deployment.root / "trigger"
    header, body = build_cell_code(deployment, cell_name, line_count=3, delay_seconds=0.1).split("\n", 1)
    code = TRIGGERED_CELL.format(header=header, trigger_path=str(trigger_path), body=body)
    execution = deployment.client.submit(SESSION_NAME, code)
    wait_until(lambda: deployment.client.get_execution(execution.id).phase == "Running")
    deployment.wait_until_ready()
    stale_worker = wait_until(lambda: deployment.find_worker(SESSION_NAME))
    [successor] = (operator for operator in deployment.operators if operator is not stale_worker)
    with suspend_process(successor.process):
        stale_worker.process.send_signal(signal.SIGSTOP)
        trigger_path.touch()
        wait_until(lambda: not trigger_path.exists())
    assert deployment.client.wait(execution.id).phase == "Completed"
    stale_worker.process.send_signal(signal.SIGCONT)


def remove_write_fencing(deployment):
    """A worker's write is conditional on its epoch and on the number of the last stored record. Removes both checks."""
    query = "select pg_get_functiondef($1::text::regproc)"
    [(definition,)] = deployment.run_sql(query, qualify_routine_name("commit_records"))
    assert LAST_RECORD_CHECK in definition
    deployment.run_sql(definition.replace(LAST_RECORD_CHECK, ""))
    deployment.run_sql(REMOVE_EPOCH_CHECK)


def test_checker_reports_problems_without_write_fencing(binaries_directory, cluster, tmp_path):
    with run_fault_deployment(tmp_path, binaries_directory, cluster, ping_seconds=600) as deployment:
        deployment.client.create_session(SESSION_NAME)
        resume_worker_with_stale_output(deployment, "fenced")
        wait_until(lambda: "another worker holds it now" in deployment.postgres.server.log_path.read_text())
        assert not list(find_execution_problems(deployment, {}))

        remove_write_fencing(deployment)
        resume_worker_with_stale_output(deployment, "unfenced")

        # The stale worker duplicates the output. If it also duplicates the end record, the generation fails.
        problems = wait_until(lambda: list(find_execution_problems(deployment, {})))
        assert any("duplicated" in problem or "a generation ended" in problem for problem in problems)
