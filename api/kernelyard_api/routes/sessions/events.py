"""A session's event stream."""

from typing import Annotated

from fastapi import Header, Query, Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.services.event_service import EventStreamResponse, open_event_stream

router = create_workspace_router("events")

_CURSOR_PATTERN = r"^([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}:)?[0-9]{1,18}$"


@router.get("/sessions/{name}/events", response_class=EventStreamResponse, status_code=200)
async def stream_events(
    request: Request,
    caller: Authenticated,
    name: SessionName,
    last_event_id: Annotated[str | None, Header(pattern=_CURSOR_PATTERN)] = None,
    after: Annotated[
        str, Query(pattern=_CURSOR_PATTERN, description="The cursor to use if there is no Last-Event-ID header.")
    ] = "0",
) -> EventStreamResponse:
    """Streams server-sent events, from the first or after a cursor. An event's id, `SESSION_ID:NUMBER`, is a cursor."""
    return await open_event_stream(request, caller, name, last_event_id or after)
