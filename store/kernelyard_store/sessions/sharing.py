"""Shares a session with subjects other than its owner."""

from kernelyard_store.db.database import Database
from kernelyard_store.models import Caller
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import get_session_by_id


async def share_session(db: Database, caller: Caller, name: str, *, subjects: list[str]) -> Session:
    """Replaces the session's `shared_with` list."""
    session_id = await db.call_routine(
        "share_session", **caller.to_routine_arguments(), name=name, subjects=sorted(set(subjects))
    )
    return await get_session_by_id(db, caller, session_id)


async def find_denied_accesses(db: Database, accesses: list[tuple[Caller, str]]) -> set[int]:
    """Returns the index of each (caller, session name) pair whose session exists and is not visible to the caller."""
    rows = await db.fetch_rows(
        """select number - 1 from unnest($1::text[], $2::text[], $3::text[])
            with ordinality access (workspace, visibility_subject, name, number)
        where (select not can_see_session(owner, shared_with, visibility_subject) from sessions
            where sessions.workspace = access.workspace and sessions.name = access.name and deleted_at is null)""",
        [caller.workspace for caller, _ in accesses],
        [caller.visibility_subject for caller, _ in accesses],
        [name for _, name in accesses],
    )
    return {row[0] for row in rows}
