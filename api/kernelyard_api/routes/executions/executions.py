"""Submitting, reading, cancelling and listing executions."""

from functools import partial
from uuid import UUID

from fastapi import Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.pages import build_newest_first_response
from kernelyard_api.schemas.common import SessionName, WaitSeconds
from kernelyard_api.schemas.executions import NewExecution
from kernelyard_api.schemas.idempotency import IdempotencyKey
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.services import execution_service
from kernelyard_api.state import get_database
from kernelyard_store.executions import queries
from kernelyard_store.executions.models import Execution, ExecutionSummary

router = create_workspace_router("executions")


@router.post("/sessions/{name}/executions", status_code=201, response_model=Execution)
async def submit_execution(
    request: Request,
    caller: Authenticated,
    name: SessionName,
    body: NewExecution,
    wait: WaitSeconds = 0,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Queues code, which runs at most once. If the session has no kernel, this starts one."""
    return await execution_service.submit_execution(request, caller, name, body, wait, idempotency_key)


@router.get("/executions/{id}", response_model=Execution)
async def get_execution(request: Request, caller: Authenticated, id: UUID, wait: WaitSeconds = 0) -> Response:
    """Returns an execution with its code and its outputs so far, even if its session was deleted."""
    return await execution_service.get_execution(request, caller, id, wait)


@router.post("/executions/{id}/cancel", response_model=Execution)
async def cancel_execution(request: Request, caller: Authenticated, id: UUID, wait: WaitSeconds = 0) -> Response:
    """Removes a queued execution from the queue, or interrupts a running one. An ended execution is unchanged."""
    return await execution_service.cancel_execution(request, caller, id, wait)


@router.get("/executions", response_model=Page[ExecutionSummary])
async def list_executions(
    request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the executions that the caller can see, newest first."""
    read_items = partial(queries.list_executions, get_database(request), caller)
    return build_newest_first_response(request, read_items, cursor, limit)


@router.get("/sessions/{name}/executions", response_model=Page[ExecutionSummary])
async def list_session_executions(
    request: Request, caller: Authenticated, name: SessionName, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists a session's executions, newest first."""
    return await execution_service.list_session_executions(request, caller, name, cursor, limit)
