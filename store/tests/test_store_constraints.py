"""Constraints and triggers enforce the invariants, even for statements that bypass the routines."""

import asyncio

import pytest
from store_helpers import (
    ADMIN,
    create_profile,
    submit_cell,
)

from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.errors import ConstraintError
from kernelyard_store.sessions.lifecycle import apply_session_action, create_session


@pytest.fixture
async def populated_db(db):
    """One session with an ended generation and execution, then a live generation with two dispatched executions."""
    await create_profile(db)
    await create_session(db, ADMIN, "s")
    await submit_cell(db, ADMIN, "s", "1")
    await apply_session_action(db, ADMIN, "s", action="restart")
    for code in "23":
        await submit_cell(db, ADMIN, "s", code)
    await db.fetch_rows("update executions set dispatched_at = now() where generation = 2")
    return db


INSERT_GENERATION = """with unused_sandbox as (
        insert into sandboxes (workspace, profile, spec, sandbox_hash)
        values ('team', 'default', '{{}}', '') returning id)
    insert into generations (session_id, number, sandbox_id, default_idle_timeout, start_by, ended_at, reason)
    select session_id, 3, {sandbox}, '1m', now(), {end_columns} from generations, unused_sandbox where number = 2"""


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        (INSERT_GENERATION.format(sandbox="unused_sandbox.id", end_columns="null, null"), "generations_one_live"),
        (INSERT_GENERATION.format(sandbox="sandbox_id", end_columns="now(), 'Culled'"), "generations_sandbox_id_key"),
        ("update generations set sandbox_id = gen_random_uuid() where number = 2", "keeps its sandbox"),
        ("update generations set message = 'x' where number = 1", "ended generation cannot change"),
        ("update executions set phase = 'Running' where generation = 2", "executions_one_running"),
        ("update executions set phase = 'Completed' where generation = 1", "ended execution cannot change"),
        ("update executions set generation = 1 where generation = 2", "keeps its generation"),
        ("update executions set code = 'x' where generation = 2", "its code"),
        ("update executions set dispatched_at = null where generation = 2", "dispatched once"),
        ("update events set data = '{}'", "committed event cannot change"),
        ("update sessions set epoch = 0", "epoch cannot fall"),
        ("update sandboxes set session_id = null", "serves one session"),
        ("update volumes set released_at = now()", "only with their deleted session"),
    ],
)
async def test_the_schema_rejects_a_statement_that_violates_an_invariant(populated_db, statement, expected_message):
    with pytest.raises(ConstraintError, match=expected_message):
        await populated_db.fetch_rows(statement)


async def test_replicas_that_start_together_migrate_once(store_settings):
    step_lists = await asyncio.gather(*(migrate_database(store_settings) for _ in range(6)))

    assert sum(bool(steps) for steps in step_lists) == 1
    assert await migrate_database(store_settings) == []
    async with Database.open(store_settings) as db:
        assert await db.fetch_value("select count(*) from installation") == 1
