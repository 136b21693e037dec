"""The Daytona provider and the real SDK, against a fake Daytona server with injected faults."""

import asyncio
from contextlib import suppress

import pytest

from harness.fakes.daytona import API_KEY, IMAGE
from harness.provider_fixture import open_daytona_fixture, run_and_get_output, wait_until_async
from kernelyard_operator.cluster.kinds import SANDBOX_LABEL
from kernelyard_operator.errors import PermanentProviderError, TransientProviderError
from kernelyard_operator.providers.daytona.remote_sandbox import RemoteSandbox

CREATE_ROUTE = "POST /sandboxes"


@pytest.fixture
async def fixture(daytona, provider_database):
    async with open_daytona_fixture(provider_database, API_KEY, IMAGE) as provider_fixture:
        yield provider_fixture
        daytona.clear_faults()


@pytest.fixture
async def sandbox(fixture, daytona):
    """A sandbox that has not been started, and whose image is imported."""
    new_sandbox = fixture.build_sandbox()
    await fixture.provider.prepare_profile(fixture.workspace, "default", new_sandbox.spec)

    async def is_image_imported():
        return all(image["status"] == "ready" for image in daytona.images.values())

    await wait_until_async(is_image_imported)
    return new_sandbox


async def wait_for_error(fixture, sandbox, reason):
    async def find_observation():
        observation = await fixture.provider.observe_sandbox(sandbox)
        return observation if observation.error and observation.error.reason == reason else None

    return await wait_until_async(find_observation)


async def expect_transient_error(call):
    """Awaits `call`, and returns the TransientProviderError that it must raise."""
    with pytest.raises(TransientProviderError) as error_info:
        await call
    return error_info.value


async def test_rate_limit_and_exceeded_quota_are_transient(fixture, daytona, sandbox):
    daytona.inject_error(
        CREATE_ROUTE, 429, "LIMIT_EXCEEDED", 1, message="10 of 10 sandboxes run", limit="max_running_vms"
    )
    rate_limit_fault = daytona.inject_error(CREATE_ROUTE, 429, "RATE_LIMITED", retry_after_seconds=30)
    quota_error = await expect_transient_error(fixture.provider.start_sandbox(sandbox))
    assert (quota_error.reason, "10 of 10" in quota_error.message) == ("QuotaExceeded", True)
    for _ in range(2):
        assert (await expect_transient_error(fixture.successor_provider.start_sandbox(sandbox))).reason == "RateLimited"
    assert rate_limit_fault.hit_count == 1

    daytona.clear_faults()
    await fixture.provider.start_sandbox(sandbox)
    assert len(daytona.sandboxes) == 1


async def test_lost_responses_create_one_sandbox_and_one_sidecar(fixture, daytona, sandbox):
    sandbox = fixture.build_sandbox(has_volume=False)
    daytona.stale_index = []
    daytona.inject_disconnect(CREATE_ROUTE)
    assert (await expect_transient_error(fixture.provider.start_sandbox(sandbox))).reason == "ProviderUnavailable"
    [fake_sandbox] = daytona.sandboxes.values()
    await fixture.successor_provider.start_sandbox(sandbox)
    disconnect_fault = daytona.inject_disconnect("POST /toolbox/.*/processes")

    assert "42" in await run_and_get_output(await fixture.connect_to_sidecar(sandbox), "print(6 * 7)")
    assert (list(daytona.sandboxes.values()), len(fake_sandbox.list_sidecars()), disconnect_fault.hit_count) == (
        [fake_sandbox],
        1,
        1,
    )


async def test_rules_edited_after_a_lost_response_apply_to_the_created_sandbox(fixture, daytona, sandbox):
    daytona.inject_disconnect(CREATE_ROUTE)
    await expect_transient_error(fixture.provider.start_sandbox(sandbox))
    await fixture.provider.prepare_profile(
        fixture.workspace, "default", fixture.build_sandbox(egress={"domains": ["example.com"]}).spec
    )
    daytona.policy_outcome = "pending"
    await fixture.provider.start_sandbox(sandbox)

    await wait_for_error(fixture, sandbox, "EgressPending")
    [fake_sandbox] = daytona.sandboxes.values()
    assert fake_sandbox.desired_policy["allow_domains"] == ["example.com"]


async def test_nothing_runs_before_the_policy_is_applied_or_after_it_has_failed(fixture, daytona, sandbox):
    daytona.policy_outcome = "pending"
    await fixture.create_sandbox(sandbox)
    assert (await wait_for_error(fixture, sandbox, "EgressPending")).address is None

    daytona.policy_outcome = "failed"
    observation = await wait_for_error(fixture, sandbox, "EgressNotEnforced")
    assert (type(observation.error), observation.address) == (PermanentProviderError, None)
    assert daytona.find_sandboxes(sandbox.id, SANDBOX_LABEL)[0].processes == {}


@pytest.mark.parametrize("outage", [False, True])
async def test_sandbox_fails_if_edited_rules_are_not_applied_before_the_timeout(fixture, daytona, sandbox, outage):
    sandbox = fixture.build_sandbox(has_volume=False, timeouts={"unreachable": "1s"})
    await fixture.create_sandbox(sandbox)

    async def get_address():
        return (await fixture.provider.observe_sandbox(sandbox)).address

    await wait_until_async(get_address)
    daytona.policy_outcome = "pending"
    if outage:
        daytona.inject_error("GET /sandboxes/.*", 503, "SERVICE_UNAVAILABLE")
    await fixture.provider.prepare_profile(
        fixture.workspace, "default", fixture.build_sandbox(egress={"domains": ["example.com"]}).spec
    )

    assert type((await fixture.provider.observe_sandbox(sandbox)).error) is TransientProviderError
    assert type((await wait_for_error(fixture, sandbox, "EgressNotEnforced")).error) is PermanentProviderError


async def test_internal_error_ends_a_kernel_only_when_its_egress_rules_are_outdated(fixture, sandbox, monkeypatch):
    sandbox = fixture.build_sandbox(has_volume=False, timeouts={"unreachable": "1s"})
    await fixture.create_sandbox(sandbox)

    async def observe_sandbox():
        with suppress(ZeroDivisionError):
            return await fixture.provider.observe_sandbox(sandbox)

    async def get_address():
        return (await observe_sandbox()).address

    await wait_until_async(get_address)
    monkeypatch.setattr(RemoteSandbox, "check_state", lambda self: 1 / 0)
    for _ in range(2):
        assert await observe_sandbox() is None
        await asyncio.sleep(1)

    await fixture.provider.prepare_profile(
        fixture.workspace, "default", fixture.build_sandbox(egress={"domains": ["example.com"]}).spec
    )
    failure = (await wait_until_async(observe_sandbox)).error
    assert (type(failure), failure.reason) == (PermanentProviderError, "InternalError")


async def test_sandbox_that_never_boots_fails_with_daytonas_reason_and_is_deleted(fixture, daytona, sandbox):
    daytona.can_boot = False
    await fixture.create_sandbox(sandbox)
    [fake_sandbox] = daytona.sandboxes.values()
    assert type((await wait_for_error(fixture, sandbox, "SandboxCreating")).error) is TransientProviderError

    fake_sandbox.error, fake_sandbox.status = "queue_timed_out", "failed"
    assert type((await wait_for_error(fixture, sandbox, "Unschedulable")).error) is PermanentProviderError
    await fixture.stop_sandbox(sandbox)
    assert fake_sandbox.status == "deleted"


async def test_rejected_deletion_is_not_reported_as_complete(fixture, daytona, sandbox):
    daytona.can_boot = False
    await fixture.create_sandbox(sandbox)
    daytona.stale_index = []
    daytona.inject_error("DELETE /sandboxes/.*", 409, "SANDBOX_TRANSITION_IN_PROGRESS", message="try later")
    assert (
        "try later"
        in (await expect_transient_error(fixture.provider.stop_sandbox(fixture.workspace, sandbox.id))).message
    )
    assert not await fixture.provider.delete_volume(fixture.build_volume_row(sandbox))

    daytona.faults.clear()
    await fixture.stop_sandbox(sandbox)
    assert daytona.build_search_index() == []


async def test_listing_reads_every_page_and_omits_stale_index_entries(fixture, daytona, sandbox):
    sandboxes = [fixture.build_sandbox(has_volume=False) for _ in range(5)]
    for created_sandbox in sandboxes:
        await fixture.create_sandbox(created_sandbox)
    daytona.stale_index = daytona.build_search_index()
    await fixture.stop_sandbox(sandboxes[0])
    await fixture.stop_sandbox(sandboxes[1])
    del daytona.sandboxes[daytona.find_sandboxes(sandboxes[1].id, SANDBOX_LABEL)[0].id]

    assert sorted(await fixture.list_sandbox_ids(fixture.successor_provider)) == sorted(
        created_sandbox.id for created_sandbox in sandboxes[2:]
    )


@pytest.mark.parametrize("status", ["failed", "error"])
async def test_failed_image_import_is_reported_and_retried(fixture, daytona, status):
    daytona.import_outcome, sandbox = status, fixture.build_sandbox()
    with pytest.raises(PermanentProviderError, match="manifest unknown") as error_info:
        await fixture.create_sandbox(sandbox)
    assert error_info.value.reason == "ImagePullFailed"

    daytona.clear_faults()
    await fixture.create_sandbox(sandbox)
    assert len(daytona.sandboxes) == 1


async def test_rejected_key_makes_the_profile_unready_and_an_outage_does_not(fixture, daytona):
    spec = fixture.build_sandbox().spec
    outage = daytona.inject_error(".*", 503, "SERVICE_UNAVAILABLE", 1)
    await fixture.provider.prepare_profile(fixture.workspace, "default", spec)
    assert outage.hit_count == 1

    daytona.inject_error(".*", 401, "UNAUTHORIZED")
    with pytest.raises(PermanentProviderError, match="rejected the API key"):
        await fixture.provider.prepare_profile(fixture.workspace, "default", spec)
