"""Kernels keep their state and their output through failures of the API, the operator, Postgres and Kubernetes.

The tests share one deployment. Each has its own sessions, and teardown clears the faults that it injected.
"""

import signal
import socket
from urllib.parse import urlsplit

import psutil
import pytest

from harness.builders.counting_cell import run_counting_cell
from harness.deployments.fault_injection import get_operator_port, restart_server, run_fault_deployment, suspend_process
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy
from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.providers.interface import Sandbox
from kernelyard_operator.providers.local.provider import LocalProvider
from kernelyard_store.compute import sandboxes
from kernelyard_store.db.database import Database
from kernelyard_store.errors import StaleLeaseError
from kernelyard_store.settings import StoreSettings

SHIFT_TIMESTAMPS_BACK_ONE_HOUR = """with t as (select interval '1 hour' as h),
    p as (update presence set leader_at = leader_at - h, both_at = both_at - h from t),
    g as (update generations set opened_at = opened_at - h, start_by = start_by - h, expires_at = expires_at - h
        from t where ended_at is null)
    update sessions set idle_since = idle_since - h, cull_at = cull_at - h, lease_until = lease_until - h
    from t where deleted_at is null"""
MAKE_LEADER_BY_PORT = """update leadership set epoch = epoch + 1,
    replica_id = (select id from replicas where address like '%:' || $1 order by expires_at desc limit 1)"""


@pytest.fixture(scope="module")
def fault_deployment(binaries_directory, cluster, tmp_path_factory):
    settings = {"resync_seconds": 1, "ping_seconds": 1, "orphan_seconds": 0}
    with run_fault_deployment(tmp_path_factory.mktemp("deployment"), binaries_directory, cluster, **settings) as shared:
        yield shared


@pytest.fixture
def deployment(fault_deployment):
    """Overrides the default deployment, so `session` and `create_session` also use the fault deployment."""
    fault_deployment.wait_until_ready()
    return fault_deployment


@pytest.fixture(autouse=True)
def clear_faults(deployment, create_session):
    """Depends on `create_session` so that the servers are working again before that fixture deletes the sessions."""
    yield
    deployment.clear_faults()


def is_listening(address):
    host, _, port = address.partition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def find_sidecar_process(deployment, session_name):
    return psutil.Process(int(deployment.client.run(session_name, "import os; os.getppid()").text))


def wait_until_operators_are_unready(deployment):
    wait_until(lambda: not any(operator.is_ready() for operator in deployment.operators))


def join_output(events):
    return "".join(event.data["text"] for event in events if event.kind == "output")


def test_event_stream_resumes_on_another_api_replica(deployment, session):
    surviving_api, killed_api = deployment.apis
    with TcpProxy(urlsplit(killed_api.url).port) as load_balancer, run_counting_cell(deployment, session) as cell:
        events = deployment.create_client(url=f"http://127.0.0.1:{load_balancer.port}").stream(cell.execution)
        first_text = next(event.data["text"] for event in events if event.kind == "output")
        load_balancer.target_port = urlsplit(surviving_api.url).port
        restart_server(killed_api)
        cell.stop_counting()
        assert first_text + join_output(events) == deployment.client.get_execution(cell.execution.id).text


@pytest.mark.parametrize(
    ("fault_signal", "is_leader"),
    [(signal.SIGKILL, True), (signal.SIGKILL, False), (signal.SIGTERM, True), (signal.SIGSTOP, True)],
    ids=["leader-killed", "follower-killed", "leader-terminated", "leader-suspended"],
)
def test_other_operator_takes_over_the_session(deployment, session, fault_signal, is_leader):
    with run_counting_cell(deployment, session):
        failed_operator = wait_until(lambda: deployment.find_worker(session))
        [successor] = (operator for operator in deployment.operators if operator is not failed_operator)
        deployment.run_sql(MAKE_LEADER_BY_PORT, get_operator_port(failed_operator if is_leader else successor))
        failed_operator.process.send_signal(fault_signal)
        wait_until(lambda: deployment.find_worker(session) is successor and deployment.find_leader() is successor, 60)
        if fault_signal == signal.SIGSTOP:
            failed_operator.process.send_signal(signal.SIGCONT)
            failed_operator.wait_until_ready()
        else:
            restart_server(failed_operator)


def test_operator_downtime_does_not_count_towards_deadlines(deployment, session, create_session):
    idle_session = create_session(deployment.apply_profile(timeouts={"maxLifetime": "50m"}), lease=600)
    deployment.client.run(idle_session, "x = 1")
    with run_counting_cell(deployment, session) as cell:
        for operator in deployment.operators:
            operator.process.kill()
            operator.process.wait()
        cell.stop_counting()
        queued_execution = deployment.client.submit(create_session(), "6 * 7")
        deployment.run_sql(SHIFT_TIMESTAMPS_BACK_ONE_HOUR)
        for operator in deployment.operators:
            operator.start()
        wait_until(lambda: deployment.run_sql("select from presence where both_at > now() - interval '1 minute'"), 60)

    assert deployment.client.wait(queued_execution.id).text == "42\n"
    assert deployment.client.run(idle_session, "x", generation=1).text == "1\n"


def test_output_is_buffered_while_postgres_is_down(deployment, session):
    with run_counting_cell(deployment, session) as cell:
        deployment.postgres.server.stop()
        response = deployment.http.get(f"/sessions/{session}")
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        wait_until_operators_are_unready(deployment)
        cell.stop_counting()
        deployment.postgres.server.start()
        deployment.wait_until_ready()


def test_half_open_database_connections_are_replaced(deployment, session):
    with run_counting_cell(deployment, session):
        deployment.database_proxy.stall_connections()


def test_output_is_buffered_while_postgres_is_read_only(deployment, session):
    def set_read_only(value):
        deployment.run_sql(f"alter system set default_transaction_read_only = {value}")
        deployment.run_sql("select pg_reload_conf()")

    with run_counting_cell(deployment, session) as cell:
        set_read_only("on")
        try:
            wait_until_operators_are_unready(deployment)
            response = deployment.http.post(f"/sessions/{session}/executions", json={"code": "run_count += 1"})
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
            cell.stop_counting()
        finally:
            set_read_only("off")
        deployment.wait_until_ready()


def test_session_resource_is_recreated_after_a_kubernetes_outage(deployment, session):
    session_id = deployment.wait_for_status("runtimesession", session, phase="Idle")["id"]
    deployment.cluster_proxy.block_connections()
    with run_counting_cell(deployment, session):
        for operator in deployment.operators:
            restart_server(operator, signal.SIGTERM)
        deployment.kubectl("patch", "runtimesession", session, "--type=merge", "-p", '{"metadata": {"finalizers": []}}')
        deployment.kubectl("delete", "runtimesession", session)
    deployment.cluster_proxy.unblock_connections()
    deployment.wait_for_status("runtimesession", session, 60, phase="Idle", id=session_id)

    wrong_status = '{"status": {"generation": 9}}'
    deployment.kubectl("patch", "runtimesession", session, "--subresource=status", "--type=merge", "-p", wrong_status)
    deployment.wait_for_status("runtimesession", session, 60, generation=1)


def test_unresponsive_sidecar_recovers_before_its_timeout_and_is_lost_after_it(deployment, session, create_session):
    short_timeout_session = create_session(deployment.apply_profile(timeouts={"unreachable": 1}))
    sidecar, short_timeout_sidecar = (
        find_sidecar_process(deployment, name) for name in (session, short_timeout_session)
    )
    with run_counting_cell(deployment, session), suspend_process(sidecar):
        short_timeout_sidecar.suspend()
        assert deployment.wait_for_phase(session, "Unreachable", 60).cull_at is None
    assert deployment.wait_for_phase(short_timeout_session, "Failed", 60).reason == "SandboxLost"


def test_sandbox_that_started_but_was_not_recorded_is_adopted(deployment, session):
    session_id = deployment.client.get_session(session).id
    with run_counting_cell(deployment, session):
        update = "update sandboxes set started_at = null, address = null where session_id = $1 returning id"
        [(sandbox_id,)] = deployment.run_sql(update, session_id)
        wait_until(
            lambda: deployment.run_sql("select from sandboxes where id = $1 and address is not null", sandbox_id)
        )


async def test_sandbox_started_by_a_stale_leader_is_not_recorded_and_is_deleted_as_an_orphan(deployment, session):
    """The test acts as a leader that read a sandbox row, was suspended, and resumed after the session's deletion."""
    session_id = deployment.client.get_session(session).id
    [(sandbox_id, spec_json)] = deployment.run_sql("select id, spec from sandboxes where session_id = $1", session_id)
    [(leader_id, leader_epoch)] = deployment.run_sql("select replica_id, epoch from leadership")
    deployment.client.delete_session(session)
    wait_until(lambda: deployment.run_sql("select from sandboxes where id = $1 and gone_at is not null", sandbox_id))
    sandbox_directory = deployment.root / "local" / "sandboxes" / deployment.workspace / str(sandbox_id)

    async with Database.open(StoreSettings(database_url=deployment.database_url)) as db:
        provider = LocalProvider(deployment.root / "local", await sandboxes.get_installation_id(db), lambda _: None)
        sandbox = Sandbox(sandbox_id, deployment.workspace, "default", ProfileSpec.model_validate_json(spec_json), "")
        with suspend_process(wait_until(deployment.find_leader).process):
            await provider.start_sandbox(sandbox)
            address = (await provider.observe_sandbox(sandbox)).address
            assert sandbox_directory.exists() and is_listening(address)
        stale_db = db.with_leader_epoch(leader_id, leader_epoch - 1)
        with pytest.raises(StaleLeaseError):
            await sandboxes.record_sandbox_status(
                stale_db, sandbox.id, is_started=True, address=address, waiting_reason=None, waiting_message=None
            )

    wait_until(lambda: not sandbox_directory.exists())
    wait_until(lambda: not is_listening(address))


def test_failed_volume_deletion_is_retried(deployment, session, create_session, tmp_path):
    def is_deleted(table, session_id):
        return deployment.run_sql(f"select from {table} where session_id = $1 and gone_at is not null", session_id)

    volume_directory = deployment.root / deployment.client.run(session, "import os; print(os.getcwd(), end='')").text
    # The local provider cannot delete a volume directory that is a symbolic link.
    volume_directory.symlink_to(volume_directory.rename(tmp_path / "link-target"))
    session_id = deployment.client.delete_session(session).id
    wait_until(lambda: is_deleted("sandboxes", session_id))
    # Once a volume that was released later is deleted, the controller has also attempted this one.
    deployment.client.run(control_session := create_session(), "1")
    control_session_id = deployment.client.delete_session(control_session).id
    wait_until(lambda: is_deleted("volumes", control_session_id))
    assert not is_deleted("volumes", session_id)

    volume_directory.unlink()
    volume_directory.mkdir()
    wait_until(lambda: is_deleted("volumes", session_id))
    assert not volume_directory.exists()


def test_execution_resource_runs_after_the_kubernetes_watches_stall(deployment, session):
    deployment.wait_for_status("runtimesession", session, phase="Idle")
    deployment.cluster_proxy.stall_connections()
    deployment.apply("Execution", "created-during-stall", session=session, code="6 * 7")

    assert deployment.client.run(session, "1").text == "1\n"
    assert deployment.wait_for_status("execution", "created-during-stall", 90, phase="Completed")["output"] == "42\n"
