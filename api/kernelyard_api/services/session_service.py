"""Reads data that belongs to a session, after checking that the caller can see the session."""

from kernelyard_api.schemas.pagination import Page, build_page, decode_cursor
from kernelyard_store.db.database import Database
from kernelyard_store.errors import ConflictError
from kernelyard_store.models import Caller
from kernelyard_store.sessions import generations
from kernelyard_store.sessions.limits import SessionLimits, find_session_limits
from kernelyard_store.sessions.queries import get_session


async def get_session_limits(db: Database, caller: Caller, session_name: str) -> SessionLimits:
    session = await get_session(db, caller, session_name)
    if limits := await find_session_limits(db, session.id):
        return limits
    raise ConflictError("UnknownProfile", f'The session\'s profile "{session.profile}" no longer exists.')


async def list_generations(
    db: Database, caller: Caller, session_name: str, cursor: str | None, limit: int
) -> Page[generations.Generation]:
    session = await get_session(db, caller, session_name)
    items = await generations.list_generations(db, session.id, decode_cursor(cursor, int), limit + 1)
    return build_page(items, limit, lambda generation: generation.number)
