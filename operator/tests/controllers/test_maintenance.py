"""Retention, and what `doctor` and `usage` report."""

import json
import uuid
from datetime import UTC, datetime, timedelta

from harness.polling import wait_until


def test_retention_removes_old_history_and_deletes_after_a_warning(start_deployment):
    deployment = start_deployment(keep_history_seconds=3, keep_stopped_seconds=4, mirror_seconds=1, resync_seconds=0.5)
    for name in ("old", "protected"):
        deployment.client.create_session(name)
    deployment.client.extend("protected", datetime.now(UTC) + timedelta(hours=1))
    large_output_code = "import os, IPython; print(os.getcwd(), end=''); IPython.display.HTML('x' * 2_000_000)"
    execution = deployment.client.run("old", large_output_code)
    deployment.apply("Execution", "once", session="old", code="6 * 7")
    resource_execution_id = deployment.wait_for_status("execution", "once", phase="Completed")["id"]

    wait_until(lambda: deployment.http.get(f"/executions/{execution.id}").status_code == 404)
    assert deployment.run_sql("select from artifacts") == []
    assert deployment.client.get_execution(resource_execution_id).text == "42\n"
    assert deployment.http.get("/sessions/old/events?after=1").json()["reason"] == "EventsPruned"
    wait_until(
        lambda: deployment.kubectl("get", "executions", "-o", "name").split() == ["execution.kernelyard.dev/once"]
    )

    deployment.client.pause("protected")
    paused_session = deployment.client.pause("old")
    event_reasons = [
        event.data.get("reason")
        for event in deployment.client.events("old", f"{paused_session.id}:{paused_session.last_event}")
    ]

    assert event_reasons.index("Deleting") < event_reasons.index("Deleted")
    wait_until(lambda: not (deployment.root / execution.outputs[0]["text"]).exists())
    assert deployment.client.get_session("protected").delete_at is None


def test_doctor_reports_inconsistencies_and_usage_reports_totals(start_deployment):
    deployment = start_deployment()
    deployment.create_client(deployment.create_token("ada")).create_session("work")
    deployment.client.run("work", "print('x' * 100_000)")
    deployment.wait_for_status("runtimesession", "work", phase="Idle")

    def list_failed_checks():
        result = deployment.run_cli("doctor", "--settle", "0", "-o", "json")
        failed_checks = {
            finding["check"].rpartition(": ")[2] for finding in json.loads(result.stdout) if not finding["ok"]
        }
        assert result.returncode == bool(failed_checks)
        return failed_checks

    assert list_failed_checks() == set()
    [usage] = json.loads(deployment.run_cli("usage", "-o", "json").stdout)
    assert (usage["user"], usage["profile"], usage["volumes"], usage["volume_bytes"]) == ("ada", "default", 1, 5 << 30)
    assert 0 < usage["compute_hours"] < 0.1
    assert 100_000 < usage["output_bytes"] < 101_000

    deployment.operators[0].stop()
    [record_path] = (deployment.root / "local" / "sandboxes").glob("**/launched")
    record_path.parent.rename(moved_directory := record_path.parent.with_name(str(uuid.uuid4())))
    deployment.kubectl(
        "patch", "kys", "work", "--subresource=status", "--type=merge", "-p", '{"status": {"phase": "Busy"}}'
    )
    try:
        assert list_failed_checks() >= {"operators", "mirror", "local orphans", "local sandboxes"}
    finally:
        moved_directory.rename(record_path.parent)
