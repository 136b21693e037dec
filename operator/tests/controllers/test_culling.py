"""Idle culling, protection, leases, and the start and lifetime deadlines."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError


def get_time_after(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def test_default_idle_timeout_is_thirty_minutes(deployment, session):
    ended_at = deployment.client.run(session, "1").ended_at

    assert abs(deployment.client.get_session(session).cull_at - ended_at - timedelta(minutes=30)) < timedelta(seconds=5)


def test_idle_kernel_is_culled_after_a_warning_and_keeps_its_files(deployment, create_session):
    session = create_session(idle_timeout=4)
    ended_at = deployment.client.run(session, "open('kept', 'w').write('yes'); x = 1").ended_at

    # Neither reads nor an open event stream postpone culling.
    events = []
    for event in deployment.client.events(session):
        deployment.client.get_session(session)
        events.append((event.kind, event.data.get("reason")))
        if event.kind == "generation_ended":
            break

    assert events[-1] == ("generation_ended", "Culled")
    assert ("warning", "Culling") in events
    assert deployment.client.list_generations(session)[0].ended_at - ended_at > timedelta(seconds=3.9)
    assert deployment.wait_for_phase(session, "Stopped").reason == "Culled"
    next_execution = deployment.client.run(session, "print(open('kept').read(), 'x' in dir())")
    assert (next_execution.text, next_execution.generation, next_execution.state_lost.reason) == (
        "yes False\n",
        2,
        "Culled",
    )
    wait_until(lambda: "Culling" in deployment.kubectl("describe", "runtimesession", session))


def test_running_and_queued_work_is_never_idle(deployment, create_session):
    session = create_session(idle_timeout=0.5)
    deployment.client.submit(session, "import time; time.sleep(2)")
    last_execution = deployment.client.submit(session, "time.sleep(1)")

    assert deployment.client.get_session(session).cull_at is None
    assert deployment.client.wait(last_execution.id).phase == "Completed"


def test_extend_postpones_culling_and_renew_does_not(deployment, session):
    original_cull_at = deployment.wait_for_phase(session, "Idle").cull_at

    assert deployment.client.renew(session).cull_at == original_cull_at
    assert deployment.client.extend(session).cull_at > original_cull_at


def test_protection_overrides_the_idle_timeout_until_it_is_removed(deployment, create_session):
    session, protected_until = create_session(idle_timeout=3), get_time_after(3600)
    deployment.client.extend(session, protected_until)

    assert deployment.wait_for_phase(session, "Idle").cull_at == protected_until
    deployment.client.extend(session, get_time_after(-1))
    assert deployment.wait_for_phase(session, "Stopped").reason == "Culled"


def test_idle_timeout_is_limited_by_the_profiles_max_idle(deployment):
    profile = deployment.apply_profile(timeouts={"idle": "1m", "maxIdle": "10m"})
    member_client = deployment.create_client(deployment.create_token(make_unique_name()))
    with pytest.raises(ApiError, match="at most 600 seconds"):
        member_client.create_session(profile=profile, idle_timeout=601)

    name = member_client.create_session(profile=profile, idle_timeout=600).name
    with pytest.raises(ApiError, match="An admin can"):
        member_client.extend(name, get_time_after(700))
    assert deployment.client.extend(name, get_time_after(700)).protected_until

    deployment.client.extend(name, get_time_after(-1))
    deployment.apply_profile(profile, timeouts={"idle": "1m", "maxIdle": "5m"})
    member_client.restart(name)
    assert get_time_after(200) < deployment.wait_for_phase(name, "Idle").cull_at < get_time_after(300)
    assert deployment.http.get(f"/sessions/{name}/limits").json()["idle_timeout_seconds"] == 300
    member_client.delete_session(name)


def test_the_maximum_lifetime_ends_even_busy_kernels(deployment, create_session):
    session = create_session(deployment.apply_profile(timeouts={"maxLifetime": 3}))

    assert deployment.client.run(session, "import time; time.sleep(600)").reason == "Expired"
    assert deployment.wait_for_phase(session, "Stopped").reason == "Expired"


def set_lease_expiry_age(deployment, session, age):
    deployment.run_sql("update sessions set lease_until = now() - $2::interval where name = $1", session, age)


def test_an_expired_lease_stops_the_kernel_and_deletes_the_session_after_the_grace_period(deployment, create_session):
    session = create_session(lease=2)
    original_lease_until = deployment.client.get_session(session).lease_until
    assert deployment.client.renew(session).lease_until > original_lease_until
    stopped_session = deployment.wait_for_phase(session, "Stopped")
    assert stopped_session.reason == "LeaseExpired"
    assert stopped_session.delete_at == stopped_session.lease_until + timedelta(minutes=15)

    set_lease_expiry_age(deployment, session, timedelta(minutes=15))
    wait_until(lambda: deployment.http.get(f"/sessions/{session}").status_code == 404)


def test_expired_lease_keeps_running_executions_and_ephemeral_files_during_the_grace_period(deployment, create_session):
    busy_session = create_session(lease=1)
    execution = deployment.client.submit(busy_session, "import time; time.sleep(3600)")
    ephemeral_session = create_session(deployment.apply_profile(storage={"mode": "ephemeral"}), lease=1)
    deployment.client.run(ephemeral_session, "1")
    deployment.wait_for_phase(busy_session, "Busy")
    for session in (busy_session, ephemeral_session):
        set_lease_expiry_age(deployment, session, timedelta(minutes=12))
    # Once this session has expired, the deadlines have been enforced after the updates above.
    deployment.wait_for_phase(create_session(lease=1), "Stopped")
    assert [deployment.client.get_session(session).phase for session in (busy_session, ephemeral_session)] == [
        "Busy",
        "Idle",
    ]

    set_lease_expiry_age(deployment, busy_session, timedelta(minutes=15))
    assert deployment.client.wait(execution.id).reason == "Deleted"


def test_an_outage_does_not_renew_an_expired_lease(deployment, create_session):
    session = create_session(lease=60)
    set_lease_expiry_age(deployment, session, timedelta(minutes=10))
    deployment.run_sql("select extend_deadlines_after_outage(null, now() - interval '5 seconds')")

    assert deployment.client.get_session(session).lease_until < get_time_after(-590)


def test_a_sandbox_that_is_never_ready_fails_at_its_deadline(deployment, create_session, tmp_path):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    environment = [{"name": "PYTHONPATH", "value": str(tmp_path)}]
    session = create_session(deployment.apply_profile(timeouts={"start": 2}, preload=["hangs"], env=environment))

    execution = deployment.client.run(session, "1")

    assert (execution.phase, execution.reason) == ("Cancelled", "StartTimeout")
    assert deployment.client.get_session(session).phase == "Failed"


async def test_execution_concurrent_with_a_cull_completes(deployment, session):
    session_id = deployment.client.get_session(session).id
    async with deployment.create_async_client() as client:
        for delay in (0, 0.002, 0.005, 0.01, 0.02):
            await client.run(session, "1")
            cull_call = asyncio.to_thread(deployment.run_sql, "select cull_session($1, 0, false)", session_id)

            async def run_after_delay(delay=delay):
                await asyncio.sleep(delay)
                return await client.run(session, "6 * 7")

            _, execution = await asyncio.gather(cull_call, run_after_delay())
            assert (execution.phase, execution.text) == ("Completed", "42\n")


def test_cull_command_skips_busy_and_protected_sessions(deployment, create_session):
    profile = deployment.apply_profile()
    idle_session, busy_session, protected_session = (create_session(profile) for _ in range(3))
    deployment.client.submit(busy_session, "import time; time.sleep(600)")
    deployment.client.extend(protected_session, get_time_after(3600))
    for name in (idle_session, protected_session):
        deployment.wait_for_phase(name, "Idle")

    def run_cull_command(*options):
        result = deployment.run_cli("cull", "--profile", profile, "-o", "json", *options, check=True)
        return [row["name"] for row in json.loads(result.stdout)]

    assert run_cull_command("--idle", "1h") == []
    assert run_cull_command("--idle", "0", "--dry-run") == [idle_session]
    assert deployment.client.get_session(idle_session).phase == "Idle"
    assert run_cull_command("--idle", "0") == [idle_session]
    assert deployment.wait_for_phase(idle_session, "Stopped").reason == "Culled"
    assert run_cull_command("--idle", "0", "--protected") == [protected_session]
    assert "An administrator culled" in deployment.run_cli("sessions", "describe", idle_session).stdout
