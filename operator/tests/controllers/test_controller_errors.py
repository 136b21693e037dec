"""Internal errors in a real operator's controllers, providers and heartbeat."""

import os
import textwrap
from contextlib import contextmanager

import pytest

from harness.deployments.deployment import Deployment, make_unique_name
from harness.injected_errors import get_internal_error_count, inject_sql_error, read_internal_errors
from harness.polling import wait_until
from kernelyard_dev.process import find_free_port
from kernelyard_operator.error_handling import MAX_ATTEMPTS

# Loaded by the operator's interpreter. A provider method raises while a file of its name exists.
SITECUSTOMIZE = textwrap.dedent("""
    from pathlib import Path
    from kernelyard_operator.providers.local.provider import LocalProvider

    def patch_method(name):
        original = getattr(LocalProvider, name)

        async def call_or_raise(*arguments):
            if Path(__file__).with_name(name).exists():
                raise AttributeError(f"injected error in {name}")
            return await original(*arguments)

        setattr(LocalProvider, name, call_or_raise)

    for name in ("prepare_profile", "start_sandbox", "observe_sandbox", "stop_sandbox"):
        patch_method(name)
""")


@pytest.fixture(scope="module")
def isolated_deployment(postgres, cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("deployment")
    (root / "faults").mkdir()
    (root / "faults" / "sitecustomize.py").write_text(SITECUSTOMIZE)
    isolated_deployment = Deployment(root, postgres, cluster, operator_port=find_free_port(), resync_seconds=0.5)
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("PYTHONPATH", str(root / "faults"), prepend=os.pathsep)
            isolated_deployment.start()
        yield isolated_deployment
    finally:
        isolated_deployment.stop()


@pytest.fixture
def session_name(isolated_deployment):
    """A session whose kernel has `x = 21`."""
    name = isolated_deployment.client.create_session(make_unique_name("s")).name
    isolated_deployment.client.run(name, "x = 21")
    yield name
    isolated_deployment.client.delete_session(name)


@contextmanager
def inject_provider_error(isolated_deployment, method_name):
    flag_path = isolated_deployment.root / "faults" / method_name
    flag_path.touch()
    try:
        yield
    finally:
        flag_path.unlink()


def find_errors(isolated_deployment, key):
    return [
        record for record in read_internal_errors(isolated_deployment.operators[0]) if str(key) in record.get("key", "")
    ]


def assert_internal_error_status(reason, message):
    assert reason == "InternalError"
    assert "a fault in Kernelyard" in message and "operator's log" in message
    assert "injected" not in message


@pytest.mark.parametrize("fault", ["start_sandbox", "observe_sandbox", "trigger"])
def test_error_before_the_sandbox_has_an_address_fails_the_generation(isolated_deployment, fault):
    if fault == "trigger":
        injection = inject_sql_error(
            isolated_deployment.database_url, "sandboxes", "update", "new.address is distinct from old.address"
        )
    else:
        injection = inject_provider_error(isolated_deployment, fault)
    count_before = get_internal_error_count(isolated_deployment.settings["operator_port"], "controller")
    with injection:
        name = isolated_deployment.client.create_session(make_unique_name("s")).name
        execution = isolated_deployment.client.wait(isolated_deployment.client.submit(name, "1").id)
        session = isolated_deployment.wait_for_phase(name, "Failed")

    assert_internal_error_status(session.reason, session.message)
    assert (execution.phase, execution.reason) == ("Cancelled", "InternalError")
    records = find_errors(isolated_deployment, session.message.split()[-1].rstrip("."))
    assert len(records) == MAX_ATTEMPTS
    assert all("Traceback" in record["exc_info"] and "injected error" in record["exc_info"] for record in records)
    assert (
        get_internal_error_count(isolated_deployment.settings["operator_port"], "controller")
        >= count_before + MAX_ATTEMPTS
    )
    assert isolated_deployment.client.run(name, "6 * 7").text == "42\n"


def test_database_outage_is_retried_without_a_bound(isolated_deployment):
    error_count = len(read_internal_errors(isolated_deployment.operators[0]))
    with inject_sql_error(
        isolated_deployment.database_url, "sandboxes", "update", "new.address is distinct from old.address", "53100"
    ):
        name = isolated_deployment.client.create_session(make_unique_name("s")).name
        wait_until(
            lambda: isolated_deployment.operators[0].log_path.read_text().count("will retry: injected") > MAX_ATTEMPTS
        )
    assert isolated_deployment.wait_for_phase(name, "Idle").generation == 1
    assert len(read_internal_errors(isolated_deployment.operators[0])) == error_count


def test_observation_error_does_not_stop_a_running_kernel(isolated_deployment, session_name):
    [(sandbox_id,)] = isolated_deployment.run_sql(
        "select b.id from sandboxes b join sessions s on s.id = session_id where name = $1", session_name
    )
    with inject_provider_error(isolated_deployment, "observe_sandbox"):
        wait_until(lambda: len(find_errors(isolated_deployment, sandbox_id)) > MAX_ATTEMPTS + 1)
        assert isolated_deployment.client.run(session_name, "x * 2").text == "42\n"


def test_stop_error_fails_the_generation_that_waits_for_it(isolated_deployment, session_name):
    with inject_provider_error(isolated_deployment, "stop_sandbox"):
        isolated_deployment.http.post(f"/sessions/{session_name}/restart").raise_for_status()
        session = isolated_deployment.wait_for_phase(session_name, "Failed")
    assert_internal_error_status(session.reason, session.message)
    assert "stop the previous sandbox" in session.message
    wait_until(lambda: isolated_deployment.client.run(session_name, "6 * 7").text == "42\n")


def test_execution_that_cannot_be_admitted_fails_and_its_successors_run_in_order(isolated_deployment, session_name):
    names = [make_unique_name("x") for _ in range(3)]
    with inject_sql_error(
        isolated_deployment.database_url, "executions", "insert", f"new.resource_name = '{names[0]}'"
    ):
        for name, code in zip(names, ("x = 0", "x += 1", "x * 2"), strict=True):
            isolated_deployment.apply("Execution", name, session=session_name, code=code)
        assert isolated_deployment.wait_for_status("execution", names[2], phase="Completed")["output"] == "44\n"
    failed = isolated_deployment.get_resource("execution", names[0])
    assert_internal_error_status(failed["status"]["reason"], failed["status"]["message"])
    assert (failed["status"]["phase"], failed["metadata"].get("finalizers", [])) == ("Failed", [])
    assert len(find_errors(isolated_deployment, names[0])) == MAX_ATTEMPTS


def test_execution_fails_if_its_rows_cannot_be_read(isolated_deployment, session_name):
    isolated_deployment.run_sql("alter table executions rename resource_name to renamed")
    try:
        name = isolated_deployment.apply("Execution", make_unique_name("x"), session=session_name, code="x = 0")
        status = isolated_deployment.wait_for_status("execution", name, phase="Failed")
    finally:
        isolated_deployment.run_sql("alter table executions rename renamed to resource_name")
    assert_internal_error_status(status["reason"], status["message"])
    assert isolated_deployment.client.run(session_name, "x").text == "21\n"


def test_runtime_session_shows_an_admission_error_and_recovers(isolated_deployment):
    name = make_unique_name("s")
    with inject_sql_error(isolated_deployment.database_url, "sessions", "insert", f"new.name = '{name}'"):
        status = isolated_deployment.wait_for_status(
            "runtimesession", isolated_deployment.apply("RuntimeSession", name), phase="Failed"
        )
    assert_internal_error_status(status["reason"], status["message"])
    isolated_deployment.wait_for_status("runtimesession", name, phase="Idle")


def test_profile_error_rejects_only_a_spec_that_was_never_applied(isolated_deployment):
    def get_ready_condition(name):
        return isolated_deployment.get_resource("runtimeprofile", name)["status"]["conditions"][0]

    with inject_provider_error(isolated_deployment, "prepare_profile"):
        name = isolated_deployment.apply_profile()
        condition = get_ready_condition(name)
        wait_until(lambda: len(find_errors(isolated_deployment, "default")) > MAX_ATTEMPTS)
        assert get_ready_condition("default")["reason"] == "Ready"
    assert_internal_error_status(condition["reason"], condition["message"])
    wait_until(lambda: get_ready_condition(name)["reason"] == "Ready")


def test_one_profiles_error_does_not_stop_other_warm_pools(isolated_deployment):
    failing_name = make_unique_name("p")
    with inject_sql_error(isolated_deployment.database_url, "sandboxes", "insert", f"new.profile = '{failing_name}'"):
        isolated_deployment.apply_profile(failing_name, warmPool=1)
        isolated_deployment.wait_for_status(
            "runtimeprofile", isolated_deployment.apply_profile(warmPool=1), warmReady=1
        )
        assert "XX000" in find_errors(isolated_deployment, failing_name)[0]["exc_info"]


def test_heartbeat_error_does_not_stop_the_replica(isolated_deployment, session_name):
    with inject_sql_error(isolated_deployment.database_url, "replicas", "update"):
        wait_until(lambda: get_internal_error_count(isolated_deployment.settings["operator_port"], "replica") >= 2)
    assert isolated_deployment.client.run(session_name, "x * 2").text == "42\n"
    assert isolated_deployment.operators[0].is_running
