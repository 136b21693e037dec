"""Quotas on sessions, volumes and queued executions, and suspensions, under concurrent requests."""

import asyncio

import pytest
from store_helpers import (
    ANN,
    BO,
    CY,
    KUBECTL,
    count_accepted,
    submit_cell,
)

from kernelyard_store.access import suspensions
from kernelyard_store.errors import RequestError
from kernelyard_store.sessions.lifecycle import apply_session_action, create_session


@pytest.mark.parametrize("quota_name", ["liveSessions", "volumes"])
async def test_concurrent_session_creation_stops_exactly_at_the_quota(db, set_limits, quota_name):
    await set_limits(workspace={quota_name: 12}, user={quota_name: 4})
    accepted_counts = await count_accepted(
        (caller.subject, create_session(db, caller)) for _ in range(15) for caller in (ANN, BO)
    )
    assert accepted_counts == {"ann": 4, "bo": 4}
    accepted_counts = await count_accepted(
        (caller.subject, create_session(db, caller)) for _ in range(15) for caller in (CY, KUBECTL)
    )
    assert accepted_counts.total() == 4
    assert await db.fetch_value("select count(*) from volumes") == 12


async def test_pausing_releases_session_quota_and_only_deleting_releases_volume_quota(db, set_limits):
    await set_limits(user={"liveSessions": 1, "volumes": 2})
    await create_session(db, ANN, "a")
    await apply_session_action(db, ANN, "a", action="restart")
    await apply_session_action(db, ANN, "a", action="pause")
    await create_session(db, ANN, "b")
    with pytest.raises(RequestError, match='"ann" is at the limit of 1 live sessions'):
        await apply_session_action(db, ANN, "a", action="resume")
    await apply_session_action(db, ANN, "b", action="pause")
    with pytest.raises(RequestError, match="limit of 2 volumes"):
        await create_session(db, ANN, "c")
    await apply_session_action(db, ANN, "a", action="delete")
    await create_session(db, ANN, "c")


async def test_queues_fill_exactly_to_the_quota_and_release_their_slots(db, set_limits):
    await set_limits(workspace={"queuedExecutions": 50}, user={"queuedExecutions": 30})
    session_names = {caller: [(await create_session(db, caller))[0].name for _ in range(3)] for caller in (ANN, BO)}

    async def fill_queues(caller):
        return (
            await count_accepted(
                (caller, submit_cell(db, caller, name)) for _ in range(20) for name in session_names[caller]
            )
        )[caller]

    # The execution at the head of each session's queue does not count.
    assert await fill_queues(ANN) == 3 + 30
    assert await fill_queues(BO) == 3 + 20
    for name in session_names[ANN]:
        await apply_session_action(db, ANN, name, action="restart")
    assert await fill_queues(BO) == 10


async def test_ten_thousand_cells_fit_the_default_quota_and_an_oversized_run_queues_nothing(db, set_limits):
    submit_statement = (
        "select submit_execution('team', 'ann', 'ann', 's', gen_random_uuid(), '', null, null, null, null, null)"
    )
    insert_statement = """insert into executions
        (id, session_id, generation, position, workspace, owner, actor, code, source_hash)
        select gen_random_uuid(), id, 1, n, workspace, owner, owner, '', ''
        from sessions, generate_series($1::int, $2) n"""
    await set_limits()
    await create_session(db, ANN, "s")
    await db.fetch_rows(insert_statement, 1001, 11_000)
    await set_limits(user={"queuedExecutions": 10_500})
    await db.fetch_rows("delete from queue_places")
    with pytest.raises(RequestError, match="10500 queued executions"):
        await db.fetch_rows(insert_statement, 20_001, 20_502)
    await db.fetch_rows(insert_statement, 20_001, 20_501)
    with pytest.raises(RequestError):
        await db.fetch_rows(submit_statement)


async def test_submitting_to_an_empty_queue_does_not_take_the_quota_lock(db, set_limits):
    await set_limits()
    await create_session(db, ANN, "s")
    lock_task = asyncio.create_task(db.fetch_rows("select lock_quota('team'), pg_sleep(600)"))
    is_locked_query = (
        "select exists (select from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database())"
    )
    while not await db.fetch_value(is_locked_query):
        await asyncio.sleep(0.02)
    await submit_cell(db, ANN, "s")
    assert not lock_task.done()
    lock_task.cancel()


async def test_a_suspension_stops_sessions_that_are_created_concurrently(db, set_limits):
    await set_limits()
    attempts = [("session", create_session(db, ANN)) for _ in range(40)]
    attempts.insert(15, ("suspended", suspensions.create_suspension(db, "*", "ann")))
    assert (await count_accepted(attempts, "Suspended"))["suspended"]
    assert await db.fetch_value("select count(*) from generations where ended_at is null") == 0
