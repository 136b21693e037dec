"""The cost of reading a page is independent of the history's length, even before Postgres has statistics."""

from store_helpers import ADMIN, create_profile, get_total_rows_read

from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.executions.queries import list_executions, list_session_executions
from kernelyard_store.executions.resources import get_resource_executions, list_executions_to_mirror
from kernelyard_store.maintenance.retention import prune_idempotency_keys
from kernelyard_store.models import Caller
from kernelyard_store.sessions import events
from kernelyard_store.sessions.lifecycle import create_session

INSERT_HISTORY = """do $$ begin
    set local session_replication_role = replica;
    insert into executions (id, session_id, generation, position, workspace, owner, actor, code, source_hash, phase,
        ended_at)
    select gen_random_uuid(), id, 1, n, workspace, owner, owner, '1', '', 'Completed', now()
    from sessions, generate_series(10, 5000) n;
    insert into events (session_id, id, kind, generation, data)
    select session_id, position, 'output', 1, '{}' from executions;
    insert into idempotency_keys select workspace, actor, id, '', id from executions;
end $$"""


async def test_no_page_reads_the_whole_history(store_settings):
    await migrate_database(store_settings)
    async with Database.open(store_settings.model_copy(update={"database_connections": 1})) as db:
        await create_profile(db)
        session, _ = await create_session(db, ADMIN)
        page_readers = (
            (lambda: events.list_events_after(db, session.id, 0), 1000),
            (lambda: list_executions(db, ADMIN, None, 100), 100),
            (lambda: list_executions(db, Caller("team", "admin", "member"), None, 100), 100),
            (lambda: list_session_executions(db, session.id, None, 100), 100),
            (
                lambda: list_executions_to_mirror(
                    db, "team", session.name, max_count=5, ended_after=session.created_at
                ),
                5,
            ),
            (lambda: get_resource_executions(db, "team", session.name, ["absent"]), 0),
        )
        # After a few runs, Postgres caches the plan that it chose for an empty table.
        for read_page, _ in page_readers * 8:
            await read_page()
        # Changing session_replication_role discards the connection's cached plans, so this uses another connection.
        async with Database.open(store_settings) as other_db:
            await other_db.fetch_rows(INSERT_HISTORY)
        for read_page, expected_size in page_readers:
            initial_row_count = await get_total_rows_read(db)
            assert len(await read_page()) == expected_size
            assert expected_size <= await get_total_rows_read(db) - initial_row_count < 2000

        initial_row_count = await get_total_rows_read(db)
        await prune_idempotency_keys(db)
        assert await get_total_rows_read(db) - initial_row_count < 2000


QUEUE_LENGTH = 5000
INSERT_LONG_QUEUE = f"""do $$ begin
    set local session_replication_role = replica;
    update sessions set phase = 'Busy';
    insert into executions (id, session_id, generation, position, workspace, owner, actor, code, source_hash)
    select gen_random_uuid(), id, 1, n, workspace, owner, owner, '1', ''
    from sessions, generate_series(1, {QUEUE_LENGTH}) n;
end $$"""


async def test_a_page_of_queued_executions_reads_the_queue_once(store_settings):
    await migrate_database(store_settings)
    async with Database.open(store_settings.model_copy(update={"database_connections": 1})) as db:
        await create_profile(db)
        session, _ = await create_session(db, ADMIN)
        await db.fetch_rows(INSERT_LONG_QUEUE)
        for statement in ("select", "analyze"):
            await db.fetch_rows(statement)
            initial_row_count = await get_total_rows_read(db)
            page = await list_session_executions(db, session.id, None, 1000)
            assert await get_total_rows_read(db) - initial_row_count < 2 * QUEUE_LENGTH
            assert f"behind {QUEUE_LENGTH - 1000} " in page[-1].message
