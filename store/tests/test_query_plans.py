"""A cached plan must not scan a table that grew after the plan was made.

Each planner setting and hint in the store exists because one of these tests, or one in test_long_history.py, fails
without it.
"""

from uuid import uuid4

import pytest
from store_helpers import (
    ADMIN,
    create_profile,
    get_total_rows_read,
    submit_cell,
)

from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.executions.contents import get_execution
from kernelyard_store.models import Idempotency
from kernelyard_store.notebooks import snapshots
from kernelyard_store.notebooks.lifecycle import create_notebook
from kernelyard_store.notebooks.models import NotebookDocument
from kernelyard_store.notebooks.runs import clear_notebook_outputs, run_notebook
from kernelyard_store.sessions.lifecycle import create_session
from kernelyard_store.workers import leases
from kernelyard_store.workers.models import ValidatedRecord
from kernelyard_store.workers.replicas import record_replica_heartbeat

# Postgres caches a generic plan after five runs.
WARMUP_COUNT = 8
HISTORY_LENGTH = 5000
INSERT_HISTORY = f"""do $$ begin
    set local session_replication_role = replica;
    insert into executions (id, session_id, generation, position, workspace, owner, actor, code, source_hash, phase,
        ended_at)
    select gen_random_uuid(), id, 1, last_event + n, workspace, owner, owner, '1', '', 'Completed', now()
    from sessions, generate_series(1, {HISTORY_LENGTH}) n;
    insert into events (session_id, id, kind, generation, data)
    select id, last_event + n, 'output', 1, '{{}}' from sessions, generate_series(1, {HISTORY_LENGTH}) n;
    update sessions set last_event = last_event + {HISTORY_LENGTH};
end $$"""


@pytest.fixture
async def db(store_settings):
    """Has one connection, since a connection can flush only its own counters."""
    await migrate_database(store_settings, with_limits=True)
    async with Database.open(store_settings.model_copy(update={"database_connections": 1})) as database:
        await create_profile(database)
        yield database


async def insert_history(store_settings):
    """Uses another connection, since changing session_replication_role discards the connection's cached plans."""
    async with Database.open(store_settings) as other_db:
        await other_db.fetch_rows(INSERT_HISTORY)


async def count_rows_read(db, operation):
    initial_count = await get_total_rows_read(db)
    await operation
    return await get_total_rows_read(db) - initial_count


@pytest.mark.parametrize("statistics_statement", ["select", "analyze"], ids=["no statistics", "outdated statistics"])
async def test_a_cell_does_not_read_the_history(db, store_settings, statistics_statement):
    replica_id = uuid4()
    await record_replica_heartbeat(db, replica_id, address="address", lease_seconds=3600)
    session, _ = await create_session(db, ADMIN)
    lease = leases.GenerationLease(db, replica_id, await leases.read_assignment(db, session.id, replica_id=replica_id))
    await lease.mark_reachable("boot")
    records = {"started": "", "output": '{"output_type":"stream","name":"stdout","text":"1"}'}
    records["ended"] = '{"phase": "Completed"}'

    async def run_cell(index):
        execution_id = await submit_cell(db, ADMIN, session.name, "1")
        await lease.dispatch_executions(last_record=3 * index, sent_position=0)
        await lease.commit_records(
            last_record=3 * index,
            records=[ValidatedRecord(kind, execution_id, body, 1) for kind, body in records.items()],
        )

    for index in range(2 * WARMUP_COUNT):
        if index == WARMUP_COUNT:
            await db.fetch_rows(statistics_statement)
        await run_cell(index)
    await insert_history(store_settings)

    assert await count_rows_read(db, run_cell(2 * WARMUP_COUNT)) < HISTORY_LENGTH / 5
    assert not await db.fetch_rows("select from executions where phase <> 'Completed'")


@pytest.mark.parametrize("statistics_statement", ["select", "analyze"], ids=["no statistics", "outdated statistics"])
async def test_notebook_operations_read_a_bounded_number_of_rows_for_each_block(db, statistics_statement):
    async def use_notebook(block_count):
        cells = [(f"block-{index}", "code", b"1", "{}", None, None) for index in range(block_count)]
        notebook = await create_notebook(
            db, ADMIN, title="title", profile=None, document=NotebookDocument("{}", cells), idempotency=Idempotency()
        )
        await run_notebook(db, ADMIN, notebook.id)
        snapshot = await snapshots.read_notebook_snapshot(
            db, await snapshots.get_notebook_version(db, ADMIN, notebook.id)
        )
        assert len(snapshot.blocks) == block_count
        await clear_notebook_outputs(db, ADMIN, notebook.id)

    for index in range(2 * WARMUP_COUNT):
        if index == WARMUP_COUNT:
            await db.fetch_rows(statistics_statement)
        await use_notebook(1)

    assert await count_rows_read(db, use_notebook(1000)) < 1000 * 100


async def test_reading_one_execution_does_not_read_the_history(db, store_settings):
    session, _ = await create_session(db, ADMIN)
    execution_id = await submit_cell(db, ADMIN, session.name, "1")
    for _ in range(WARMUP_COUNT):
        await get_execution(db, ADMIN, execution_id)
    await insert_history(store_settings)

    assert await count_rows_read(db, get_execution(db, ADMIN, execution_id)) < HISTORY_LENGTH / 5
