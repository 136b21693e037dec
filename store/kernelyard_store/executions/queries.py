"""Reads and lists executions, without their outputs."""

from uuid import UUID

from kernelyard_store.db.database import Database, build_limit_clause
from kernelyard_store.errors import NotFoundError
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.executions.summaries import FROM_EXECUTIONS, build_from_clause, select_summaries
from kernelyard_store.models import FIRST_PAGE_CURSOR, Caller, TimeCursor

# $1 is the caller's workspace, $2 its visibility subject, and $3 the execution's id.
IS_VISIBLE_EXECUTION = """execution.workspace = $1 and can_see_session(session.owner, shared_with, $2)
    and execution.id = $3"""


def build_execution_not_found_error(execution_id: UUID) -> NotFoundError:
    return NotFoundError("ExecutionNotFound", f"There is no execution {execution_id} in this workspace.")


async def find_execution_summary(db: Database, execution_id: UUID) -> ExecutionSummary | None:
    """Returns None if the execution does not exist. It does not check the caller's access."""
    return next(iter(await select_summaries(db, "execution.id = $1", execution_id)), None)


async def has_execution_ended(db: Database, caller: Caller, execution_id: UUID) -> bool:
    """Raises NotFoundError if the execution is not visible to the caller."""
    query = f"select ended_at is not null {FROM_EXECUTIONS} where {IS_VISIBLE_EXECUTION}"
    has_ended: bool | None = await db.fetch_value(query, caller.workspace, caller.visibility_subject, execution_id)
    if has_ended is None:
        raise build_execution_not_found_error(execution_id)
    return has_ended


async def get_execution_code(db: Database, execution_id: UUID) -> str:
    """Returns an empty string if the execution was erased or pruned. It does not check visibility."""
    code: bytes | None = await db.fetch_value("select code from executions where id = $1", execution_id)
    return (code or b"").decode()


async def list_executions(
    db: Database, caller: Caller, before: TimeCursor | None, limit: int
) -> list[ExecutionSummary]:
    """Returns the workspace's executions that are visible to the caller, newest first."""
    is_before_cursor = "(execution.created_at, execution.id) < ($2, $3)"
    newest_first = f"order by execution.created_at desc, execution.id desc {build_limit_clause('$4')}"
    args = (caller.workspace, *(before or FIRST_PAGE_CURSOR), limit)
    if caller.visibility_subject is None:
        id_query = f"select id from executions execution where workspace = $1 and {is_before_cursor} {newest_first}"
        return await select_summaries(db, f"true {newest_first}", *args, from_clause=build_from_clause(id_query))
    # Reads one page of the caller's own executions and one of each shared session, each from an index, and merges them.
    id_query = f"""select id from (
        (select id, created_at from executions execution
            where workspace = $1 and owner = $5 and {is_before_cursor} {newest_first})
        union select shared.* from sessions, lateral (
            select id, created_at from executions execution where session_id = sessions.id and {is_before_cursor}
            order by position desc {build_limit_clause("$4")}) shared
        where sessions.workspace = $1 and shared_with <> '{{}}' and $5 = any (shared_with)) execution {newest_first}"""
    return await select_summaries(
        db, f"true {newest_first}", *args, caller.visibility_subject, from_clause=build_from_clause(id_query)
    )


async def list_session_executions(
    db: Database, session_id: UUID, before_position: int | None, limit: int
) -> list[ExecutionSummary]:
    """Returns the session's executions, newest first. It does not check visibility."""
    condition = f"session_id = $1 and position < $2 order by position desc {build_limit_clause('$3')}"
    return await select_summaries(
        db, condition, session_id, 2**63 - 1 if before_position is None else before_position, limit
    )


async def list_busy_sessions(db: Database) -> list[tuple[str, str]]:
    """Returns the workspace and the name of each session that has an unfinished execution."""
    query = f"select distinct session.workspace, session.name {FROM_EXECUTIONS} where ended_at is null"
    return [(row["workspace"], row["name"]) for row in await db.fetch_rows(query)]
