"""An execution is reported as never started only if no worker can have sent it."""

import signal
from uuid import uuid4

import pytest
from store_helpers import ADMIN, create_profile, submit_cell

from kernelyard_dev.postgres import Postgres
from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.executions.contents import get_execution
from kernelyard_store.executions.submission import cancel_execution
from kernelyard_store.sessions.lifecycle import apply_session_action, create_session
from kernelyard_store.settings import StoreSettings
from kernelyard_store.workers import leases
from kernelyard_store.workers.replicas import record_replica_heartbeat

# Has the same effect on the table as a crash.
SIMULATE_CRASH = "truncate intact_dispatch_marks"


async def start_session(db, *, is_attached=True):
    await create_profile(db)
    replica_id = uuid4()
    await record_replica_heartbeat(db, replica_id, address="address", lease_seconds=3600)
    session, _ = await create_session(db, ADMIN, name="session")
    lease = leases.GenerationLease(db, replica_id, await leases.read_assignment(db, session.id, replica_id=replica_id))
    if is_attached:
        await lease.mark_reachable("boot")
    return lease


async def restart_and_get_phase(db, execution_id):
    await apply_session_action(db, ADMIN, "session", action="restart")
    return (await get_execution(db, ADMIN, execution_id)).phase


@pytest.mark.parametrize(
    ("is_attached", "statement", "expected_phase"),
    [(True, "select", "Cancelled"), (True, SIMULATE_CRASH, "Lost"), (False, SIMULATE_CRASH, "Cancelled")],
)
async def test_phase_of_an_unmarked_execution_after_a_restart(db, is_attached, statement, expected_phase):
    await start_session(db, is_attached=is_attached)
    execution_id = await submit_cell(db, ADMIN, "session")
    await db.fetch_rows(statement)

    assert await restart_and_get_phase(db, execution_id) == expected_phase


async def test_a_cancel_after_a_crash_goes_to_the_sidecar(db):
    lease = await start_session(db)
    execution_id = await submit_cell(db, ADMIN, "session")
    await db.fetch_rows(SIMULATE_CRASH)

    await cancel_execution(db, ADMIN, execution_id)

    batch = await lease.dispatch_executions(last_record=0, sent_position=0)
    assert [request.execution_id for request in batch.cancel_requests] == [execution_id]


async def test_restored_marks_fit_the_window(db):
    lease = await start_session(db)
    for _ in range(8):
        await submit_cell(db, ADMIN, "session", "#" * (1 << 20))
    await db.fetch_rows(SIMULATE_CRASH)

    assert len((await lease.dispatch_executions(last_record=0, sent_position=0)).executions) == 5


async def test_an_execution_whose_mark_is_lost_in_a_real_crash_ends_as_lost(binaries_directory, tmp_path):
    postgres = Postgres(tmp_path, binaries_directory, "-c", "wal_writer_delay=10s")
    try:
        postgres.server.start()
        postgres.server.wait_until_ready()
        settings = StoreSettings(database_url=postgres.build_url())
        await migrate_database(settings)
        async with Database.open(settings) as db:
            lease = await start_session(db)
            execution_id = await submit_cell(db, ADMIN, "session")
            assert (await lease.dispatch_executions(last_record=0, sent_position=0)).executions

        # SIGQUIT stops Postgres without a flush.
        postgres.server.process.send_signal(signal.SIGQUIT)
        postgres.server.process.wait()
        postgres.server.start()
        postgres.server.wait_until_ready()

        async with Database.open(settings) as db:
            assert not await db.fetch_rows("select from intact_dispatch_marks")
            assert await restart_and_get_phase(db, execution_id) == "Lost"
    finally:
        postgres.server.stop()
