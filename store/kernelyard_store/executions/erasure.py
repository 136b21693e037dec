"""Erases the code and output of executions. Their rows, source hashes and audit entries remain."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database
from kernelyard_store.errors import PermissionDeniedError
from kernelyard_store.executions.queries import IS_VISIBLE_EXECUTION, build_execution_not_found_error
from kernelyard_store.executions.summaries import FROM_EXECUTIONS
from kernelyard_store.models import Caller
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import build_session_not_found_error, find_session, get_session_by_id


class ErasureResult(BaseModel):
    erased_count: int = Field(description="Executions that this request erased.")
    unfinished_count: int = Field(description="Executions that were skipped, because they have not ended.")


class ErasedResource(NamedTuple):
    """An Execution resource that must be deleted, because it still contains erased code or output."""

    workspace: str
    name: str
    erased_at: datetime


async def erase_execution(db: Database, caller: Caller, execution_id: UUID) -> None:
    """Only the execution's submitter, the session's owner and an admin may erase it."""
    # Neither column ever changes, so the check needs no lock.
    query = f"select execution.actor, session.owner {FROM_EXECUTIONS} where {IS_VISIBLE_EXECUTION}"
    rows = await db.fetch_rows(query, caller.workspace, caller.visibility_subject, execution_id)
    if not rows:
        raise build_execution_not_found_error(execution_id)
    if caller.role != "admin" and caller.subject not in (rows[0]["actor"], rows[0]["owner"]):
        message = f"Only its submitter, its session's owner or a workspace admin can erase execution {execution_id}."
        raise PermissionDeniedError("NotOwner", message)
    await db.call_routine("erase_execution", **caller.to_routine_arguments(), execution_id=execution_id)


async def erase_session(db: Database, caller: Caller, name_or_id: str) -> ErasureResult:
    """Only the session's owner and an admin may erase it. A deleted session is found only by its id."""
    session = await _get_session_by_name_or_id(db, caller, name_or_id)
    if caller.role != "admin" and caller.subject != session.owner:
        message = f'Only its owner or a workspace admin can erase the content of session "{session.name}".'
        raise PermissionDeniedError("NotOwner", message)
    return await _erase_session_content(db, caller, session.id)


async def _get_session_by_name_or_id(db: Database, caller: Caller, name_or_id: str) -> Session:
    if session := await find_session(db, caller, name_or_id):
        return session
    with suppress(ValueError):
        return await get_session_by_id(db, caller, UUID(name_or_id))
    raise build_session_not_found_error(name_or_id)


async def _erase_session_content(db: Database, caller: Caller, session_id: UUID) -> ErasureResult:
    """Erases the session's ended executions and background output.

    Each batch commits separately, so calling it again after an error continues where it stopped.
    """
    [(last_event, started_at)] = await db.fetch_rows("select last_event, now() from sessions where id = $1", session_id)
    erased_count, position = 0, 0
    while position is not None and position < last_event:
        batch_count, position = await db.call_routine(
            "erase_execution_batch", actor=caller.subject, session_id=session_id, after_position=position
        )
        erased_count += batch_count
    while await db.call_routine(
        "erase_background_batch",
        actor=caller.subject,
        session_id=session_id,
        last_event=last_event,
        started_at=started_at,
    ):
        continue
    unfinished_count = await db.call_routine("count_unfinished_executions", session_id=session_id)
    return ErasureResult(erased_count=erased_count, unfinished_count=unfinished_count)


async def erase_deleted_sessions(db: Database, caller: Caller) -> ErasureResult:
    """Erases only the sessions that the caller owns, even if the caller is an admin."""
    rows = await db.fetch_rows(
        """select id from sessions where workspace = $1 and owner = $2 and deleted_at is not null and (
            exists (select from executions where session_id = sessions.id and erased_at is null)
            or exists (
                select from events where session_id = sessions.id and kind = 'output' and execution_id is null))""",
        caller.workspace,
        caller.subject,
    )
    erased_count = sum([(await _erase_session_content(db, caller, row["id"])).erased_count for row in rows])
    return ErasureResult(erased_count=erased_count, unfinished_count=0)


async def list_erased_resources(db: Database, workspaces: list[str]) -> list[ErasedResource]:
    rows = await db.fetch_rows(
        "select workspace, name, erased_at from erased_resources where workspace = any ($1)", workspaces
    )
    return [ErasedResource(*row) for row in rows]


async def confirm_resource_erased(db: Database, resource: ErasedResource) -> None:
    await db.call_routine("confirm_resource_erased", workspace=resource.workspace, name=resource.name)
