"""Reads executions for the controllers that keep Execution custom resources in sync with the rows."""

from datetime import datetime

from kernelyard_store.db.database import Database
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.executions.summaries import build_from_clause, select_summaries


async def find_resource_execution(db: Database, workspace: str, resource_name: str) -> ExecutionSummary | None:
    summaries = await select_summaries(db, "execution.workspace = $1 and resource_name = $2", workspace, resource_name)
    return next(iter(summaries), None)


async def get_resource_executions(
    db: Database, workspace: str, session_name: str, resource_names: list[str]
) -> dict[str, ExecutionSummary]:
    """Maps resource names to rows: those in `resource_names`, and the session's other unfinished resources."""
    id_query = """select (select id from executions where workspace = $1 and resource_name = requested_name)
        from unnest($3::text[]) requested_name
        union select id from executions where ended_at is null and resource_name is not null
            and session_id = (select id from sessions where workspace = $1 and name = $2 and deleted_at is null)"""
    summaries = await select_summaries(
        db, "true", workspace, session_name, resource_names, from_clause=build_from_clause(id_query)
    )
    return {str(summary.resource_name): summary for summary in summaries}


async def list_unfinished_resource_executions(db: Database) -> list[ExecutionSummary]:
    return await select_summaries(db, "ended_at is null and resource_name is not null")


async def list_executions_to_mirror(
    db: Database, workspace: str, session_name: str, *, max_count: int, ended_after: datetime
) -> list[ExecutionSummary]:
    """Returns the executions to mirror, in queue order.

    It reads the session's first `max_count` + 1 unfinished executions, and those of its last `max_count` ended ones
    that ended after `ended_after`. It omits those that were created with kubectl.
    """
    id_query = """select candidates.id from sessions, lateral (
            (select id from executions where session_id = sessions.id and ended_at is null
                order by position limit $3 + 1)
            union all
            select id from (select id, ended_at from executions where session_id = sessions.id and ended_at is not null
                order by position desc limit $3) latest where ended_at > $4
        ) candidates where workspace = $1 and name = $2 and deleted_at is null"""
    condition = "resource_name is null order by position"
    return await select_summaries(
        db, condition, workspace, session_name, max_count, ended_after, from_clause=build_from_clause(id_query)
    )
