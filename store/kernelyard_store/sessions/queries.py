"""Reads sessions. If there is no match, a `find_` function returns None and a `get_` function raises NotFoundError."""

from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError
from kernelyard_store.models import Caller
from kernelyard_store.sessions.models import Session

# $1 is the caller's workspace, and $2 its visibility subject.
_IS_VISIBLE = "workspace = $1 and can_see_session(owner, shared_with, $2)"


async def _select_sessions(db: Database, condition: str, *args: object) -> list[Session]:
    query = f"""select *, extract(epoch from idle_timeout)::float8 as idle_timeout_seconds,
            -- This replaces the column of the same name, which only retention sets.
            least(delete_at, case when lease_until <= now() then lease_until + get_lease_grace_period() end)
                as delete_at
        from sessions where {condition}"""
    return [Session(**dict(row.items())) for row in await db.fetch_rows(query, *args)]


def build_session_not_found_error(name: str) -> NotFoundError:
    return NotFoundError("SessionNotFound", f'There is no session "{name}" in this workspace.')


async def find_session(db: Database, caller: Caller, name: str) -> Session | None:
    condition = f"{_IS_VISIBLE} and deleted_at is null and name = $3"
    return next(iter(await _select_sessions(db, condition, caller.workspace, caller.visibility_subject, name)), None)


async def get_session(db: Database, caller: Caller, name: str) -> Session:
    if session := await find_session(db, caller, name):
        return session
    raise build_session_not_found_error(name)


async def find_session_by_id(db: Database, session_id: UUID) -> Session | None:
    """Includes deleted sessions, and does not check visibility."""
    return next(iter(await _select_sessions(db, "id = $1", session_id)), None)


async def get_session_by_id(db: Database, caller: Caller, session_id: UUID) -> Session:
    """Returns the session, even if it is deleted."""
    condition = f"{_IS_VISIBLE} and id = $3"
    if sessions := await _select_sessions(db, condition, caller.workspace, caller.visibility_subject, session_id):
        return sessions[0]
    raise NotFoundError("SessionNotFound", f"There is no session {session_id} in this workspace.")


async def list_sessions(db: Database, caller: Caller, after_name: str, limit: int | None) -> list[Session]:
    condition = f"{_IS_VISIBLE} and deleted_at is null and name > $3 order by name limit $4"
    return await _select_sessions(db, condition, caller.workspace, caller.visibility_subject, after_name, limit)


async def list_session_names(db: Database, workspaces: list[str]) -> list[tuple[str, str]]:
    """Returns the workspace and the name of each session that is not deleted."""
    query = "select workspace, name from sessions where workspace = any($1) and deleted_at is null"
    return [(row["workspace"], row["name"]) for row in await db.fetch_rows(query, workspaces)]


async def has_session_compute(db: Database, session_id: UUID) -> bool:
    """Returns whether a sandbox or the volume of the session still exists."""
    query = """select exists (select from sandboxes where session_id = $1 and gone_at is null)
        or exists (select from volumes where session_id = $1 and gone_at is null)"""
    return bool(await db.fetch_value(query, session_id))
