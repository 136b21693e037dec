"""A session's timeouts, lease, limits and past generations."""

from fastapi import Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.schemas.sessions import Extension
from kernelyard_api.services import session_service
from kernelyard_api.state import get_database
from kernelyard_store.sessions import deadlines, generations
from kernelyard_store.sessions.limits import SessionLimits
from kernelyard_store.sessions.models import Session

router = create_workspace_router("sessions", "/sessions/{name}")


@router.post("/extend")
async def extend_session(
    request: Request, caller: Authenticated, name: SessionName, body: Extension | None = None
) -> Session:
    """Resets the idle timeout, and renews the session's lease if it has one."""
    return await deadlines.extend_session(
        get_database(request), caller, name, protected_until=body.protected_until if body else None
    )


@router.post("/renew")
async def renew_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Renews the session's lease. This does not reset its idle timeout."""
    return await deadlines.renew_session_lease(get_database(request), caller, name)


@router.get("/limits")
async def get_session_limits(request: Request, caller: Authenticated, name: SessionName) -> SessionLimits:
    """Returns the session's resource limits and timeouts."""
    return await session_service.get_session_limits(get_database(request), caller, name)


@router.get("/generations")
async def list_generations(
    request: Request, caller: Authenticated, name: SessionName, cursor: Cursor = None, limit: Limit = 100
) -> Page[generations.Generation]:
    """Lists the session's generations, newest first, with the reason that each one ended."""
    return await session_service.list_generations(get_database(request), caller, name, cursor, limit)
