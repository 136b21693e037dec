"""Filling, claiming and replacing warm sandboxes."""

import asyncio
import os
import signal

import psutil
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until


def list_warm_sandbox_ids(deployment, profile, condition="warm_at is not null and released_at is null"):
    query = f"select id::text from sandboxes where profile = $1 and session_id is null and {condition}"
    return {row["id"] for row in deployment.run_sql(query, profile)}


def wait_for_full_pool(deployment, profile, size, excluded_ids=frozenset()):
    def find_full_pool():
        assert len(list_warm_sandbox_ids(deployment, profile, "gone_at is null")) <= size
        sandbox_ids = list_warm_sandbox_ids(deployment, profile)
        return sandbox_ids if len(sandbox_ids) == size and not sandbox_ids & excluded_ids else None

    return wait_until(find_full_pool, 60)


@pytest.fixture
def profile(deployment):
    name = make_unique_name("pool")
    yield name
    deployment.kubectl("delete", "runtimeprofile", name)
    wait_until(lambda: not list_warm_sandbox_ids(deployment, name, "gone_at is null"))


async def test_warm_sandbox_is_claimed_once_and_an_empty_pool_causes_a_cold_start(deployment, profile, create_session):
    deployment.apply_profile(profile, warmPool=2, preload=["wave"])
    warm_ids = wait_for_full_pool(deployment, profile, 2)
    deployment.wait_for_status("runtimeprofile", profile, warmReady=2, warmStarting=0)

    names = await asyncio.gather(*(asyncio.to_thread(create_session, profile) for _ in range(3)))

    outputs = [deployment.client.run(name, "import sys; print('wave' in sys.modules)").text for name in names]
    assert outputs == ["True\n"] * 3
    claimed_ids = {deployment.client.list_generations(name)[0].sandbox_id for name in names}
    assert len(claimed_ids) == 3
    assert warm_ids < claimed_ids
    wait_for_full_pool(deployment, profile, 2, excluded_ids=claimed_ids)


def test_a_session_with_files_starts_cold_and_keeps_them(deployment, profile, create_session):
    deployment.apply_profile(profile, warmPool=1)
    first_ids = wait_for_full_pool(deployment, profile, 1)
    session = create_session(profile)
    deployment.client.run(session, "open('mine', 'w').close()")
    second_ids = wait_for_full_pool(deployment, profile, 1, excluded_ids=first_ids)

    deployment.client.restart(session)

    assert deployment.client.run(session, "import os; os.path.exists('mine')").text == "True\n"
    assert list_warm_sandbox_ids(deployment, profile) == second_ids


def test_profile_change_and_kernel_exit_each_replace_a_warm_sandbox(deployment, profile, create_session):
    deployment.apply_profile(profile, warmPool=1)
    old_ids = wait_for_full_pool(deployment, profile, 1)
    deployment.apply_profile(profile, warmPool=1, env=[{"name": "COLOUR", "value": "blue"}])
    [new_id] = wait_for_full_pool(deployment, profile, 1, excluded_ids=old_ids)

    [sidecar] = [
        child for child in psutil.Process(deployment.operators[0].process.pid).children() if new_id in child.cmdline()
    ]
    os.kill(sidecar.children()[0].pid, signal.SIGKILL)
    wait_for_full_pool(deployment, profile, 1, excluded_ids={new_id})

    assert deployment.client.run(create_session(profile), "import os; print(os.environ['COLOUR'])").text == "blue\n"


def test_failed_warm_sandboxes_are_retried_with_backoff(deployment, profile):
    deployment.apply_profile(profile, warmPool=1, preload=["no_such_module"])

    query = "select failures from pool_failures where profile = $1 and retry_at > now() + interval '1 second'"
    assert wait_until(lambda: deployment.run_sql(query, profile), 60)
    assert not list_warm_sandbox_ids(deployment, profile)
    failure = wait_until(lambda: deployment.kubectl("get", "kyp", profile, "-o", "jsonpath={.status.warmFailure}"))
    assert "no_such_module" in failure
    assert "Debugger" not in failure
