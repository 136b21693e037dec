"""Creating, reading, controlling and deleting sessions."""

from fastapi import Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.pages import build_page_response
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.idempotency import IdempotencyKey, build_idempotency
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, decode_cursor
from kernelyard_api.schemas.sessions import NewSession
from kernelyard_api.state import get_database
from kernelyard_store.sessions import lifecycle, queries
from kernelyard_store.sessions.models import Session

router = create_workspace_router("sessions", "/sessions")


@router.post("", status_code=201, responses={200: {"model": Session, "description": "The session already existed"}})
async def create_session(
    request: Request,
    response: Response,
    caller: Authenticated,
    body: NewSession | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Session:
    """Creates a session and starts its kernel, or returns the existing session with this name."""
    body = body or NewSession()
    session, is_created = await lifecycle.create_session(
        get_database(request),
        caller,
        body.name,
        profile=body.profile,
        idle_timeout_seconds=body.idle_timeout_seconds,
        is_scratch=body.scratch,
        lease_seconds=body.lease_seconds,
        idempotency=build_idempotency(request, idempotency_key, body),
    )
    response.status_code = 201 if is_created else 200
    return session


@router.get("", response_model=Page[Session])
async def list_sessions(request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100) -> Response:
    """Lists the sessions that the caller can see, sorted by name."""
    return build_page_response(
        request,
        lambda after_name, count: queries.list_sessions(get_database(request), caller, after_name or "", count),
        lambda session: session.name,
        decode_cursor(cursor, str),
        limit,
    )


@router.get("/{name}")
async def get_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Returns a session. This does not reset its idle timeout."""
    return await queries.get_session(get_database(request), caller, name)


@router.post("/{name}/interrupt")
async def interrupt_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Cancels the execution that is running or about to run. The rest of the queue continues."""
    return await lifecycle.apply_session_action(get_database(request), caller, name, action="interrupt")


@router.post("/{name}/restart")
async def restart_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Ends the current generation and its executions, and starts a new generation with the same files."""
    return await lifecycle.apply_session_action(get_database(request), caller, name, action="restart")


@router.post("/{name}/pause")
async def pause_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Ends the current generation and releases its compute. Files are kept. Code is rejected until it is resumed."""
    return await lifecycle.apply_session_action(get_database(request), caller, name, action="pause")


@router.post("/{name}/resume")
async def resume_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Starts a new generation, unless the session has a live one."""
    return await lifecycle.apply_session_action(get_database(request), caller, name, action="resume")


@router.delete("/{name}")
async def delete_session(request: Request, caller: Authenticated, name: SessionName) -> Session:
    """Stops the kernel and deletes the session's files. Its executions and outputs are kept."""
    return await lifecycle.apply_session_action(get_database(request), caller, name, action="delete")
