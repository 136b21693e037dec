"""Selects execution rows, and adds to each queued row the reason that it is waiting.

The SQL fragments refer to the tables by the aliases `execution` and `session`.
"""

from typing import Any
from uuid import UUID

import asyncpg

from kernelyard_store.db.database import Database
from kernelyard_store.executions.models import ExecutionSummary

SUMMARY_COLUMNS = """
    execution.id, execution.workspace, session.name as session, session_id, execution.generation, position, actor,
    resource_name, source_hash, timeout_seconds, execution.phase, execution.reason, execution.message,
    cancel_requested, execution_count, revision_id, truncated, state_lost, execution.created_at, started_at, ended_at,
    erased_at, session.phase as session_phase, session.reason as session_reason, session.message as session_message"""
FROM_EXECUTIONS = "from executions execution join sessions session on session.id = execution.session_id"


def build_from_clause(id_query: str) -> str:
    """Returns a replacement for FROM_EXECUTIONS that has only the executions whose ids `id_query` selects.

    `offset 0` forces a primary key lookup for each id. Without it, a plan that was cached while the table was small
    scans the whole table, and tests/test_long_history.py fails.
    """
    return f"""from ({id_query}) selected (id),
        lateral (select * from executions where id = selected.id offset 0) execution,
        lateral (select * from sessions where id = execution.session_id offset 0) session"""


def add_waiting_reason(row: asyncpg.Record, queue_index: int | None) -> dict[str, Any]:
    """Returns the fields of `row`. For a queued execution, `reason` and `message` describe what it waits for."""
    fields = dict(row)
    if row["phase"] != "Queued":
        return fields
    if row["session_phase"] != "Busy":
        reason = row["session_reason"] or "SandboxStarting"
        return fields | {"reason": reason, "message": row["session_message"] or "The sandbox is starting."}
    if queue_index:
        return fields | {"reason": "InQueue", "message": f"It waits behind {queue_index} in the session's queue."}
    return fields | {"reason": "Dispatching", "message": "It is first in the queue, and is being sent to the kernel."}


async def select_summaries(
    db: Database, condition: str, *args: object, from_clause: str = FROM_EXECUTIONS
) -> list[ExecutionSummary]:
    """For use inside the store only, because `condition` is SQL."""
    rows = await db.fetch_rows(f"select {SUMMARY_COLUMNS} {from_clause} where {condition}", *args)
    queue_indexes = await _get_queue_indexes(db, rows)
    return [ExecutionSummary(**add_waiting_reason(row, queue_indexes.get(row["id"]))) for row in rows]


async def _get_queue_indexes(db: Database, rows: list[asyncpg.Record]) -> dict[UUID, int]:
    """Maps the id of each queued execution in `rows` to the number of unfinished executions ahead of it.

    The query counts those between each row and the previous one, and takes a running sum. It therefore scans each
    session's queue only once.
    """
    queued_rows = [row for row in rows if row["phase"] == "Queued" and row["session_phase"] == "Busy"]
    if not queued_rows:
        return {}
    index_rows = await db.fetch_rows(
        """select id, sum((
            select count(*) from executions
            where session_id = gap.session_id and ended_at is null and position >= gap.start and position < gap.position
        )) over (partition by session_id order by position)::bigint
        from (select *, lag(position, 1, 0::bigint) over (partition by session_id order by position) as start
            from unnest($1::uuid[], $2::uuid[], $3::bigint[]) queued (id, session_id, position)) gap""",
        *([row[column] for row in queued_rows] for column in ("id", "session_id", "position")),
    )
    return {row[0]: row[1] for row in index_rows}
