"""Creates, changes and deletes sessions."""

from typing import Any, Literal
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.models import NO_IDEMPOTENCY, Caller, Idempotency
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import get_session_by_id

SessionAction = Literal["interrupt", "restart", "pause", "resume", "delete"]


async def create_session(
    db: Database,
    caller: Caller,
    name: str | None = None,
    *,
    profile: str | None = None,
    origin: Literal["api", "kubectl"] = "api",
    idle_timeout_seconds: float | None = None,
    is_paused: bool = False,
    is_scratch: bool = False,
    lease_seconds: float | None = None,
    idempotency: Idempotency = NO_IDEMPOTENCY,
) -> tuple[Session, bool]:
    """Returns the session, and whether this call created it. If `name` is None, a name is generated."""
    session_id, is_created = await db.call_routine(
        "create_session",
        **caller.to_routine_arguments(),
        origin=origin,
        name=name,
        profile=profile,
        idle_timeout_seconds=idle_timeout_seconds,
        is_paused=is_paused,
        is_scratch=is_scratch,
        lease_seconds=lease_seconds,
        **idempotency.to_routine_arguments(),
    )
    return await get_session_by_id(db, caller, session_id), is_created


async def apply_session_action(db: Database, caller: Caller, name: str, *, action: SessionAction) -> Session:
    session_id = await db.call_routine(
        "apply_session_action", **caller.to_routine_arguments(), name=name, action=action
    )
    return await get_session_by_id(db, caller, session_id)


async def apply_session_spec(db: Database, session_id: UUID, *, changes: dict[str, Any]) -> None:
    """Applies the changed fields of a RuntimeSession's spec. The keys of `changes` are `paused` and `idle_seconds`."""
    await db.call_routine("apply_session_spec", session_id=session_id, changes=changes)


async def delete_session(db: Database, session_id: UUID, *, message: str) -> None:
    """Deletes a session of either origin, with kubectl as the actor. It does not check visibility."""
    await db.call_routine("delete_session", session_id=session_id, message=message)
