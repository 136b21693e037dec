"""A complete deployment that uses the real Daytona SDK against the fake Daytona service."""

import asyncio
import json
from uuid import uuid4

import psutil
import pytest
import yaml

from harness.deployments.deployment import Deployment, make_unique_name
from harness.deployments.fault_injection import suspend_process
from harness.docs.examples import read_examples
from harness.fakes.daytona import API_KEY, IMAGE, FakeDaytonaServer
from harness.fakes.daytona.sandbox import FakeSandbox
from harness.helm import HelmError, find_manifest, get_pod_spec, render_manifests, render_yaml
from harness.polling import wait_until
from harness.provider_fixture import build_operator_settings
from harness.releases.source_trees import REPOSITORY
from kernelyard import ApiError
from kernelyard_operator.cluster import kinds
from kernelyard_operator.providers import registry

EXAMPLE_PROFILE_PATH = REPOSITORY / "examples" / "daytona-profile.yaml"
SETTINGS = {"daytona_poll_seconds": 0.3, "resync_seconds": 2, "lease_seconds": 3, "orphan_seconds": 0}


@pytest.fixture(scope="module")
def shared_daytona(tmp_path_factory):
    with FakeDaytonaServer(tmp_path_factory.mktemp("daytona")).run_in_thread() as server:
        yield server


@pytest.fixture
def daytona(shared_daytona):
    yield shared_daytona
    shared_daytona.clear_faults()


@pytest.fixture(scope="module")
def daytona_deployment(shared_daytona, postgres, cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("deployment")
    with Deployment(root, postgres, cluster, daytona_api_key=API_KEY, **SETTINGS) as deployment:
        deployment.kubectl("apply", "-f", EXAMPLE_PROFILE_PATH)
        deployment.kubectl("wait", "--for=condition=Ready", "runtimeprofile/daytona", "--timeout=60s")
        yield deployment


@pytest.fixture(scope="module")
def shared_session(daytona_deployment):
    """A session for the tests that leave its kernel running."""
    return start_session(daytona_deployment)


def apply_daytona_profile(deployment, name=None, **spec):
    return deployment.apply_profile(name, provider="daytona", image=IMAGE, **spec)


def start_session(deployment, profile="daytona"):
    """Creates a session with the variable `x` and the file `note`, and returns its name."""
    session_name = deployment.client.create_session(make_unique_name("s"), profile).name
    assert deployment.client.run(session_name, "x = 42; open('note', 'w').write('kept')").phase == "Completed"
    return session_name


def wait_for_deletion(*sandboxes):
    wait_until(lambda: all(sandbox.status == "deleted" for sandbox in sandboxes), description="the sandboxes' deletion")


def get_ready_condition(deployment, profile):
    return deployment.wait_for_status("runtimeprofile", profile)["conditions"][0]


async def test_example_profile_serves_files_and_a_terminal_without_leaking_the_api_key(
    daytona_deployment, daytona, shared_session
):
    [sandbox] = daytona.find_sandboxes(shared_session)
    assert sandbox.applied_policy["allow_domains"] == ["data.example.com"]
    assert (sandbox.request["cores_max"], sandbox.list_sidecars()[0].request["user"]) == (1, "kernel")

    async with daytona_deployment.create_async_client() as client:
        await client.files.write(shared_session, "uploaded", "by the API")
        async with client.terminal(shared_session) as terminal, asyncio.timeout(60):
            await terminal.write(b"tr a-z A-Z < uploaded\n")
            output = b""
            while b"BY THE API" not in output:
                output += await terminal.read()
        assert await client.files.read(shared_session, "note") == b"kept"

    request_bodies = json.dumps([sandbox.request, *(process.request for process in sandbox.processes.values())])
    kernel_environment = daytona_deployment.client.run(shared_session, "import os; print(dict(os.environ))").text
    api_environment = str(psutil.Process(daytona_deployment.apis[0].process.pid).environ())
    operator_log = daytona_deployment.operators[0].log_path.read_text()
    assert API_KEY not in request_bodies + kernel_environment + api_environment + operator_log


def test_culling_deletes_the_sandbox_and_deleting_the_session_deletes_the_volume(daytona_deployment, daytona):
    client, session_name = daytona_deployment.client, start_session(daytona_deployment)
    [first_sandbox] = daytona.find_sandboxes(session_name)
    daytona_deployment.run_sql("select cull_session($1, 0, false)", client.get_session(session_name).id)
    assert daytona_deployment.wait_for_phase(session_name, "Stopped").reason == "Culled"
    assert first_sandbox.transitions == ["stopping", "deleting"]

    execution = client.run(session_name, "print(open('note').read(), 'x' in dir())")
    assert (execution.text, execution.state_lost.reason) == ("kept False\n", "Culled")
    volume_id = first_sandbox.files_directory.name
    assert volume_id in daytona.volumes
    client.delete_session(session_name)
    wait_for_deletion(daytona.find_sandboxes(session_name)[1])
    wait_until(lambda: volume_id not in daytona.volumes)


def test_kernel_survives_expired_tokens_a_rejected_api_key_and_an_outage(daytona_deployment, daytona, shared_session):
    [sandbox] = daytona.find_sandboxes(shared_session)
    daytona.expire_tokens(sandbox)
    assert daytona_deployment.client.run(shared_session, "x").text == "42\n"
    # The toolbox token, which has no port list, is also replaced.
    wait_until(lambda: None in list(sandbox.tokens.values()))

    for status, code in ((401, "UNAUTHORIZED"), (503, "SERVICE_UNAVAILABLE")):
        fault = daytona.inject_error(f"GET /sandboxes/{sandbox.id}", status, code, 2)
        wait_until(lambda fault=fault: fault.hit_count == 2)
        assert daytona_deployment.client.run(shared_session, "x").text == "42\n"


def test_oom_kill_sandbox_crash_and_sidecar_kill_report_their_reasons(daytona_deployment, daytona):
    client = daytona_deployment.client
    profile = apply_daytona_profile(daytona_deployment, timeouts={"unreachable": "2s"})
    session_name = client.create_session(make_unique_name("s"), profile).name
    kernel_pid = int(client.run(session_name, "import os; os.getpid()").text)
    daytona.find_sandboxes(session_name)[-1].simulate_oom_kill(kernel_pid)
    assert daytona_deployment.wait_for_phase(session_name, "Failed").reason == "OutOfMemory"

    client.run(session_name, "1")
    daytona.crash_sandbox(sandbox := daytona.find_sandboxes(session_name)[-1])
    session = daytona_deployment.wait_for_phase(session_name, "Failed")
    assert session.reason == "SandboxLost"
    assert "did not respond" in session.message
    wait_for_deletion(sandbox)

    # This profile has the default unreachable timeout, so the cell ends early only if the provider reports the exit.
    session_name = start_session(daytona_deployment)
    execution = client.run(session_name, "import os, time; os.kill(os.getppid(), 9); time.sleep(600)")
    assert (execution.phase, execution.reason) == ("Lost", "SandboxLost")
    assert "signal KILL" in execution.message


@pytest.mark.parametrize(
    ("waiting_reason", "expected_reason"), [("QuotaExceeded", "QuotaExceeded"), ("SandboxCreating", "StartTimeout")]
)
def test_start_timeout_cancels_queued_cells_with_the_cause(
    daytona_deployment, daytona, waiting_reason, expected_reason
):
    if waiting_reason == "QuotaExceeded":
        daytona.inject_error("POST /sandboxes", 429, "LIMIT_EXCEEDED")
    daytona.can_boot = False
    session = daytona_deployment.client.create_session(make_unique_name("s"), "daytona")
    execution_id = daytona_deployment.client.submit(session.name, "1").id
    query = "select from sandboxes where session_id = $1 and waiting_reason = $2"
    wait_until(lambda: daytona_deployment.run_sql(query, session.id, waiting_reason))

    daytona_deployment.run_sql("update generations set start_by = now() where session_id = $1", session.id)
    execution = daytona_deployment.client.wait(execution_id)
    assert (execution.phase, execution.reason) == ("Cancelled", expected_reason)
    sandboxes = daytona.find_sandboxes(session.name)
    assert len(sandboxes) == (0 if waiting_reason == "QuotaExceeded" else 1)
    wait_for_deletion(*sandboxes)


def test_cells_wait_until_an_egress_change_is_applied_to_a_claimed_warm_sandbox(daytona_deployment, daytona):
    deployment, client = daytona_deployment, daytona_deployment.client
    profile = apply_daytona_profile(deployment, warmPool=1, egress={"internet": True}, storage={"mode": "ephemeral"})
    deployment.wait_for_status("runtimeprofile", profile, warmReady=1)
    [sandbox] = daytona.find_sandboxes(profile, kinds.PROFILE_LABEL)
    assert "1.0.0.0/8" in sandbox.applied_policy["allow_cidrs"]
    session_name = start_session(deployment, profile)
    wait_until(lambda: daytona.find_sandboxes(session_name) == [sandbox])

    daytona.policy_outcome = "pending"
    apply_daytona_profile(deployment, profile, egress={"domains": ["example.com", "example.org:8443"]})
    execution_id = client.submit(session_name, "x").id
    warning = next(event for event in client.events(session_name) if event.kind == "warning")
    assert warning.data["reason"] == "EgressPending"
    wait_until(lambda: deployment.run_sql("select from sessions where name = $1 and not needs_worker", session_name))
    assert deployment.run_sql("select from executions where id = $1 and dispatched_at is null", execution_id)

    daytona.policy_outcome = "applied"
    assert client.wait(execution_id).text == "42\n"
    assert (sandbox.applied_policy["allow_domains"], sandbox.applied_policy["allow_cidrs"]) == (["example.com"], [])
    condition = get_ready_condition(deployment, profile)
    assert (condition["status"], condition["reason"]) == ("False", "EgressRefused")
    assert "example.org:8443" in condition["message"]

    daytona.policy_outcome = "failed"
    apply_daytona_profile(deployment, profile)
    assert deployment.wait_for_phase(session_name, "Failed").reason == "EgressNotEnforced"


def test_orphan_collector_deletes_only_orphans_of_its_own_installation(daytona_deployment, daytona, shared_session):
    [live_sandbox] = daytona.find_sandboxes(shared_session)

    def add_unrecorded_sandbox(**labels):
        # A different session label keeps these out of other tests' lookups of the shared session.
        labels |= {kinds.SANDBOX_LABEL: str(uuid4()), kinds.SESSION_LABEL: "unrecorded"}
        request = live_sandbox.request | {"labels": live_sandbox.labels | labels}
        sandbox = FakeSandbox(daytona.root, request, None, live_sandbox.toolbox_url)
        daytona.sandboxes |= {sandbox.id: sandbox}
        return sandbox

    foreign_sandbox = add_unrecorded_sandbox(**{kinds.INSTALLATION_LABEL: str(uuid4())})
    wait_for_deletion(*[add_unrecorded_sandbox() for _ in range(3)])
    assert (foreign_sandbox.transitions, live_sandbox.transitions) == ([], [])
    # The resync that found the orphans also reconciled every profile. Daytona profiles need no NetworkPolicy.
    assert daytona_deployment.kubectl("get", "networkpolicy", "-o", "name") == ""


def test_new_operator_adopts_the_sandbox_and_an_expired_timer_stops_it_without_losing_files(
    daytona_deployment, daytona
):
    client, session_name = daytona_deployment.client, start_session(daytona_deployment)
    [sandbox] = daytona.find_sandboxes(session_name)
    code = "import os, time\nwhile not os.path.exists('trigger'): time.sleep(0.05)\nprint(x)"
    execution_id = client.submit(session_name, code).id
    wait_until(lambda: client.get_execution(execution_id).phase == "Running")
    daytona_deployment.operators[0].process.kill()
    (sandbox.files_directory / "trigger").touch()
    successor = daytona_deployment.add_operator(daytona_timer_seconds="20")
    assert client.wait(execution_id).text == "42\n"
    wait_until(lambda: sandbox.lifecycle_policy == {"timeout_seconds": 20, "on_timeout": "stop"})
    previous_deadline = sandbox.deadline
    wait_until(lambda: sandbox.deadline > previous_deadline, description="the operator to renew the timer")
    assert (len(daytona.find_sandboxes(session_name)), len(sandbox.list_sidecars())) == (1, 1)

    def expire_timer_and_check_stopped():
        # Set on every poll, because a renewal that was already sent can still arrive.
        sandbox.deadline = 0
        return sandbox.status == "stopped"

    with suspend_process(successor.process):
        wait_until(expire_timer_and_check_stopped)
    assert "timer" in daytona_deployment.wait_for_phase(session_name, "Failed").message
    assert client.run(session_name, "print(open('note').read())").text == "kept\n"


def test_profile_and_its_executions_are_rejected_without_an_api_key(deployment):
    profile = apply_daytona_profile(deployment)
    condition = get_ready_condition(deployment, profile)
    assert condition["status"] == "False"
    assert "no Daytona API key" in condition["message"]
    with pytest.raises(ApiError, match=r"daytona\.existingSecret"):
        deployment.client.run(deployment.client.create_session(make_unique_name("s"), profile).name, "1")


@pytest.mark.parametrize("api_key", [" \n", "clé", "two\nlines"])
async def test_api_key_that_is_invalid_in_a_header_disables_only_daytona(api_key):
    settings = build_operator_settings(daytona_api_key=api_key)
    async with registry.open_sidecar_connector(settings) as connector:
        with pytest.raises(ConnectionError, match="no Daytona API key"):
            await connector.open_connection(uuid4(), "daytona/any")
    assert "not one line of printable ASCII" in registry.describe_missing_provider("daytona", ["pod"], settings)


def test_chart_gives_the_api_key_only_to_the_operator():
    [(_, values)] = read_examples("daytona.md", "yaml")
    manifests = render_manifests(**yaml.safe_load(values))
    [container] = get_pod_spec(find_manifest(manifests, "Deployment", "operator"))["containers"]
    source = {"secretKeyRef": {"name": "kernelyard-daytona", "key": "api-key"}}
    assert {"name": "KERNELYARD_DAYTONA_API_KEY", "valueFrom": source} in container["env"]
    assert json.dumps(manifests).count("kernelyard-daytona") == 1
    with pytest.raises(HelmError, match="daytona_api_key"):
        render_yaml(settings={"daytona_api_key": "plaintext key"})
