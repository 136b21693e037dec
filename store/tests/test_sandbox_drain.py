"""The warnings and the deadline of a sandbox whose node is being drained."""

import pytest
from store_helpers import ADMIN, create_profile

from kernelyard_store.compute.sandboxes import DrainResult, drain_sandbox, list_undeleted_sandbox_ids
from kernelyard_store.sessions.lifecycle import create_session
from kernelyard_store.sessions.queries import get_session


@pytest.fixture
async def sandbox_id(db):
    await create_profile(db)
    await create_session(db, ADMIN, "main")
    [sandbox_id] = await list_undeleted_sandbox_ids(db)
    return sandbox_id


async def test_a_drain_warns_once_and_can_be_cancelled(db, sandbox_id):
    first_result = await drain_sandbox(db, sandbox_id, node_name="node-1", grace_seconds=60)
    second_result = await drain_sandbox(db, sandbox_id, node_name="node-1", grace_seconds=60)
    cancel_result = await drain_sandbox(db, sandbox_id, node_name=None, grace_seconds=60)

    assert (first_result.warning.reason, first_result.remaining_seconds) == ("Draining", 60)
    assert second_result.warning is None and 0 < second_result.remaining_seconds < 60
    assert (cancel_result.warning.reason, cancel_result.remaining_seconds) == ("DrainCancelled", None)


async def test_a_drain_fails_the_sandbox_at_its_deadline(db, sandbox_id):
    await drain_sandbox(db, sandbox_id, node_name="node-1", grace_seconds=0)

    assert await drain_sandbox(db, sandbox_id, node_name="node-1", grace_seconds=0) == DrainResult()
    assert (await get_session(db, ADMIN, "main")).reason == "Drained"
