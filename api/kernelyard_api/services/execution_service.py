"""Submits, cancels and reads executions, optionally waiting until they end."""

import asyncio
from functools import partial
from uuid import UUID, uuid7

import msgspec
from fastapi import Request, Response

from kernelyard_api.content.executions import write_execution
from kernelyard_api.middleware.body_limit import release_body_memory
from kernelyard_api.responses.pages import build_page_response
from kernelyard_api.responses.streaming import build_job_response, build_model_response
from kernelyard_api.schemas.executions import Answer, NewExecution
from kernelyard_api.schemas.idempotency import build_idempotency
from kernelyard_api.schemas.pagination import decode_cursor
from kernelyard_api.state import POLL_SECONDS, AppState, get_app_state, get_database
from kernelyard_store.db import notifications
from kernelyard_store.db.database import Database
from kernelyard_store.errors import InvalidRequestError, TooLargeError
from kernelyard_store.executions import queries, submission, tool_calls
from kernelyard_store.executions.contents import LargeExecution, get_execution_if_small
from kernelyard_store.executions.models import Execution
from kernelyard_store.models import Caller
from kernelyard_store.sessions.queries import get_session
from kernelyard_store.util.tasks import wait_for_event

_MAX_TOOL_ANSWER_BYTES = 1 << 20


async def submit_execution(
    request: Request,
    caller: Caller,
    session_name: str,
    body: NewExecution,
    wait_seconds: float,
    idempotency_key: str | None,
) -> Response:
    state, new_id = get_app_state(request), uuid7()
    # Subscribing before the insert means that the notification cannot be missed, which saves one query.
    with state.listener.subscribe_event(notifications.EXECUTION_ENDED_CHANNEL, new_id) as execution_ended:
        execution_id = await submission.submit_execution(
            state.db,
            caller,
            session_name,
            execution_id=new_id,
            source=body.get_source(),
            timeout_seconds=body.timeout_seconds,
            generation=body.generation,
            options=body.build_tool_options(),
            capture_names=body.capture,
            input_names=body.inputs,
            idempotency=build_idempotency(request, idempotency_key, body),
        )
        release_body_memory(request)
        if execution_id == new_id:
            await _wait_until_ended(state, caller, execution_id, wait_seconds, execution_ended)
            return await _build_execution_response(request, caller, execution_id, 201)
    # An earlier request with the same idempotency key queued this execution.
    return await get_execution(request, caller, execution_id, wait_seconds, 201)


async def get_execution(
    request: Request, caller: Caller, execution_id: UUID, wait_seconds: float, status_code: int = 200
) -> Response:
    state = get_app_state(request)
    with state.listener.subscribe_event(notifications.EXECUTION_ENDED_CHANNEL, execution_id) as execution_ended:
        if wait_seconds and not await queries.has_execution_ended(state.db, caller, execution_id):
            await _wait_until_ended(state, caller, execution_id, wait_seconds, execution_ended)
    return await _build_execution_response(request, caller, execution_id, status_code)


async def cancel_execution(request: Request, caller: Caller, execution_id: UUID, wait_seconds: float) -> Response:
    await submission.cancel_execution(get_database(request), caller, execution_id)
    return await get_execution(request, caller, execution_id, wait_seconds)


async def list_session_executions(
    request: Request, caller: Caller, session_name: str, cursor: str | None, limit: int
) -> Response:
    db = get_database(request)
    session = await get_session(db, caller, session_name)
    read_items = partial(queries.list_session_executions, db, session.id)
    return build_page_response(request, read_items, lambda item: item.position, decode_cursor(cursor, int), limit)


async def answer_tool_call(db: Database, caller: Caller, execution_id: UUID, call_id: UUID, body: Answer) -> None:
    try:
        answer = msgspec.json.encode({"result": body.result} if body.error is None else {"error": body.error})
    except UnicodeError, RecursionError:
        raise InvalidRequestError(
            "InvalidRequest", "The result is not valid Unicode, or is nested too deeply."
        ) from None
    if len(answer) > _MAX_TOOL_ANSWER_BYTES:
        message = f"The result is {len(answer):,} bytes as JSON, and may be at most 1 MiB. Upload it as a file."
        raise TooLargeError("AnswerTooLarge", message)
    await tool_calls.claim_tool_call(
        db, caller, execution_id, call_id=call_id, claimant=body.claimant, answer=answer.decode()
    )


async def _wait_until_ended(
    state: AppState, caller: Caller, execution_id: UUID, wait_seconds: float, execution_ended: asyncio.Event
) -> None:
    """`execution_ended` must have been subscribed before the execution was last known to be unfinished."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + wait_seconds
    while (remaining_seconds := deadline - loop.time()) > 0 and not state.is_shutting_down():
        if await wait_for_event(execution_ended, min(remaining_seconds, POLL_SECONDS)):
            return
        if await queries.has_execution_ended(state.db, caller, execution_id):
            return


async def _build_execution_response(request: Request, caller: Caller, execution_id: UUID, status_code: int) -> Response:
    """Returns an Execution: serialized in memory if it is small, and streamed from a job otherwise."""
    execution = await get_execution_if_small(get_database(request), caller, execution_id)
    if isinstance(execution, LargeExecution):
        job = partial(write_execution, execution_id)
        return build_job_response(request, job, execution.size_bytes, execution, status_code=status_code)
    return build_model_response(Execution.model_validate(execution), status_code)
