"""A terminal in the session's sandbox."""

from typing import Annotated

from fastapi import Query, Request, WebSocket

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.terminal import TerminalDimension, TerminalTicket
from kernelyard_api.services import terminal_service

router = create_workspace_router("terminal", "/sessions/{name}/terminal")


@router.post("", status_code=201)
async def create_terminal_ticket(request: Request, caller: Authenticated, name: SessionName) -> TerminalTicket:
    """Creates a short-lived ticket that opens one terminal. If the session is stopped, this starts a generation."""
    return await terminal_service.create_ticket(request, caller, name)


@router.websocket("")
async def attach_terminal(
    websocket: WebSocket,
    workspace: str,
    name: str,
    ticket: str = "",
    rows: Annotated[TerminalDimension, Query()] = 24,
    columns: Annotated[TerminalDimension, Query()] = 80,
) -> None:
    await terminal_service.serve_terminal(websocket, workspace, name, ticket, rows=rows, columns=columns)
