"""Streams a session's events as server-sent events. A client can resume the stream on any replica.

This does not use `fastapi.sse`, which keeps several whole events in memory for each stalled client and sends each event
separately. Here a stalled client keeps one chunk in memory, and a page of stored JSON is sent without being parsed.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from uuid import UUID

from fastapi import Request

from kernelyard_api.auth.dependencies import authenticate_connection
from kernelyard_api.responses.streaming import ThrottledResponse, iterate_batch
from kernelyard_api.state import POLL_SECONDS, get_app_state, get_database
from kernelyard_store.db import notifications
from kernelyard_store.errors import ConflictError, DatabaseUnavailableError, GoneError, RequestError
from kernelyard_store.models import Caller
from kernelyard_store.sessions import events
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import get_session, get_session_by_id
from kernelyard_store.util.tasks import wait_for_event

_POLLS_PER_KEEPALIVE = 5


class EventStreamResponse(ThrottledResponse):
    media_type = "text/event-stream"


async def open_event_stream(request: Request, caller: Caller, session_name: str, cursor: str) -> EventStreamResponse:
    """`cursor` is `NUMBER` or `SESSION_ID:NUMBER`. With a session id, it also finds a deleted session."""
    db = get_database(request)
    session_id, _, number = cursor.rpartition(":")
    after_id = int(number)
    session = await (
        get_session_by_id(db, caller, UUID(session_id)) if session_id else get_session(db, caller, session_name)
    )
    if session.name != session_name or after_id > session.last_event:
        raise ConflictError("InvalidCursor", f"This session has no event {cursor}. Stream again without a cursor.")
    if 0 < after_id < session.pruned_through:
        message = f"Events after {after_id} were deleted by the retention policy. Stream again without a cursor."
        raise GoneError("EventsPruned", message)
    if session.deleted_at and after_id == session.last_event:
        raise GoneError("SessionDeleted", "The session of this cursor was deleted, and has no more events.")
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return EventStreamResponse(request, _iterate_event_chunks(request, session, after_id), headers=headers)


def _format_event(session_id: UUID, event: events.SessionEvent) -> str:
    execution_id = f'"{event.execution_id}"' if event.execution_id else "null"
    data = f'{{"generation":{event.generation},"execution_id":{execution_id},"{event.kind}":{event.data}}}'
    return f"id: {session_id}:{event.id}\nevent: {event.kind}\ndata: {data}\n\n"


async def _iterate_event_chunks(request: Request, session: Session, after_id: int) -> AsyncGenerator[bytes]:
    """Reads a page only after the previous one is sent. A large backlog is read in throttled time slices."""
    state, idle_poll_count = get_app_state(request), 0

    def encode_page(page: list[events.SessionEvent]) -> bytes:
        nonlocal after_id
        after_id = page[-1].id if page else after_id
        return "".join(_format_event(session.id, event) for event in page).encode()

    async def read_page() -> bytes:
        return encode_page(await events.list_events_after(state.db, session.id, after_id))

    yield b"retry: 1000\n\n"
    with (
        state.listener.subscribe_event(notifications.SESSION_CHANNEL, session.id) as session_changed,
        suppress(RequestError, DatabaseUnavailableError),
    ):
        while not state.is_shutting_down():
            caller = await authenticate_connection(request, session.workspace)
            backlog = await events.read_small_backlog(state.db, session.id, after_id)
            if backlog is None:
                async with aclosing(iterate_batch(request, read_page)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                continue
            if backlog:
                yield encode_page(backlog)
            if not await wait_for_event(session_changed, POLL_SECONDS):
                current_session = await get_session_by_id(state.db, caller, session.id)
                if current_session.deleted_at and current_session.last_event <= after_id:
                    return
                if (idle_poll_count := idle_poll_count + 1) % _POLLS_PER_KEEPALIVE == 0:
                    yield b":\n\n"
