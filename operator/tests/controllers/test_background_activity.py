"""Threads and child processes that print or use CPU postpone culling."""

import pytest

from harness.polling import wait_until

WORKER_CODE_BY_ACTIVITY = {
    "printed": """import threading, time
def report():
    while not os.path.exists(stop): print('progress'); time.sleep(0.1)
threading.Thread(target=report).start()""",
    "used CPU": """import subprocess
child = subprocess.Popen(['sh', '-c', 'while [ ! -e "$0" ]; do :; done', stop])""",
}


def start_worker(deployment, session, name, stop_path):
    execution = deployment.client.run(session, f"import os; stop = {str(stop_path)!r}\n{WORKER_CODE_BY_ACTIVITY[name]}")
    assert execution.phase == "Completed"
    return execution


@pytest.mark.parametrize("name", WORKER_CODE_BY_ACTIVITY)
def test_a_kernel_is_kept_until_its_background_work_ends(deployment, create_session, tmp_path, name):
    session = create_session(idle_timeout=4)
    execution = start_worker(deployment, session, name, tmp_path / "stop")

    wait_until(lambda: (deployment.client.get_session(session).cull_at - execution.ended_at).total_seconds() > 9)
    active_session = deployment.client.get_session(session)
    assert (active_session.phase, active_session.reason) == ("Idle", "BackgroundActivity")
    assert name in active_session.message

    (tmp_path / "stop").touch()
    assert deployment.wait_for_phase(session, "Stopped").reason == "Culled"


def test_background_work_keeps_a_kernel_no_longer_than_max_idle(deployment, create_session, tmp_path):
    session = create_session(deployment.apply_profile(timeouts={"idle": "3s", "maxIdle": "6s"}))
    execution = start_worker(deployment, session, "printed", tmp_path / "stop")

    assert deployment.wait_for_phase(session, "Stopped").reason == "Culled"
    [generation] = deployment.client.list_generations(session)
    assert (generation.ended_at - execution.ended_at).total_seconds() > 5.5
