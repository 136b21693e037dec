"""Connects a WebSocket to a shell in the session's current generation.

A browser cannot set a WebSocket's headers, so a client exchanges its token for a single-use ticket in the URL.
"""

from contextlib import suppress
from typing import Any, NoReturn

from cryptography.fernet import Fernet
from fastapi import Request, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.requests import HTTPConnection

from kernelyard_api.auth.dependencies import authenticate_connection
from kernelyard_api.relay.connection import RelayConnection, open_relay, resolve_relay_target
from kernelyard_api.relay.replies import EmptyReply, parse_reply
from kernelyard_api.schemas.terminal import UNTRACKED_NOTICE, InputMessage, ResizeMessage, TerminalTicket
from kernelyard_api.state import get_app_state, get_database
from kernelyard_api.websocket_io import receive_payload
from kernelyard_store.access import audit
from kernelyard_store.errors import AuthenticationError, DatabaseUnavailableError, InvalidRequestError, RequestError
from kernelyard_store.models import Caller
from kernelyard_store.sessions import tickets
from kernelyard_store.sessions.queries import get_session_by_id
from kernelyard_store.util.tasks import run_until_first_completes

_TEXT_MESSAGE_ADAPTER: TypeAdapter[ResizeMessage | InputMessage] = TypeAdapter(ResizeMessage | InputMessage)


class _ExitReply(BaseModel):
    exit_code: int


async def create_ticket(request: Request, caller: Caller, session_name: str) -> TerminalTicket:
    state, target = get_app_state(request), await resolve_relay_target(request, caller, session_name)
    # The terminal must close when the token becomes invalid, so the row stores the token, encrypted with the ticket.
    key = Fernet.generate_key()
    encrypted_header = Fernet(key).encrypt(request.headers["authorization"].encode("latin-1")).decode()
    ticket = key.decode().rstrip("=")
    expires_at = await tickets.issue_ticket(
        state.db,
        ticket,
        audience="terminal",
        target=target,
        payload=encrypted_header,
        lifetime_seconds=state.settings.terminal_ticket_seconds,
    )
    path = f"{request.url.path}?ticket={ticket}"
    return TerminalTicket(ticket=ticket, path=path, expires_at=expires_at, generation=target.generation)


async def serve_terminal(
    websocket: WebSocket, workspace: str, session_name: str, ticket: str, *, rows: int, columns: int
) -> None:
    db = get_database(websocket)
    ticket_error = AuthenticationError("InvalidTicket", "The ticket is unknown, used or expired. Request a new one.")
    if not (redeemed := await tickets.redeem_ticket(db, ticket, audience="terminal")):
        raise ticket_error
    target, encrypted_header = redeemed
    # All later access checks use the token that requested the ticket. `websocket` may have cached its old headers.
    websocket.scope["headers"] = [(b"authorization", Fernet(ticket + "=").decrypt(encrypted_header))]
    connection = HTTPConnection(websocket.scope)
    caller = await authenticate_connection(connection, workspace)
    if (await get_session_by_id(db, caller, target.session_id)).name != session_name:
        raise ticket_error
    await audit.append_audit_entry(
        db, caller, action="terminal.open", target=session_name, generation=target.generation
    )
    await websocket.accept()
    with suppress(WebSocketDisconnect):
        try:
            async with open_relay(connection, caller, target, "terminal", rows=rows, columns=columns) as relay:
                await relay.receive_reply(EmptyReply)
                await websocket.send_json(
                    {"type": "opened", "generation": target.generation, "tracked": False, "message": UNTRACKED_NOTICE}
                )
                close_message = await run_until_first_completes(
                    _forward_output(websocket, relay), _forward_input(websocket, relay)
                )
        except RequestError as error:
            close_message = _build_close_message(error.reason, error.message)
        except DatabaseUnavailableError:
            close_message = _build_close_message("DatabaseUnavailable", "The database is unavailable. Try again.")
        await websocket.send_json(close_message)
        await websocket.close(reason=close_message["reason"])


def _build_close_message(reason: str, message: str, exit_code: int | None = None) -> dict[str, Any]:
    return {"type": "closed", "reason": reason, "message": message, "exit_code": exit_code}


async def _forward_input(websocket: WebSocket, relay: RelayConnection) -> NoReturn:
    while True:
        payload = await receive_payload(websocket)
        if isinstance(payload, str):
            try:
                message = _TEXT_MESSAGE_ADAPTER.validate_json(payload)
            except ValidationError:
                raise InvalidRequestError(
                    "InvalidMessage", 'A text message must be a JSON object with type "input" or "resize".'
                ) from None
            if isinstance(message, ResizeMessage):
                await relay.send_message(message.model_dump())
                continue
            payload = message.data.encode()
        relay.has_activity = True
        await relay.send_message(payload)


async def _forward_output(websocket: WebSocket, relay: RelayConnection) -> dict[str, Any]:
    """Returns the close message when the shell exits."""
    while isinstance(payload := await relay.receive_message(), bytes):
        await websocket.send_bytes(payload)
    return _build_close_message("Exited", "The shell ended.", parse_reply(payload, _ExitReply).exit_code)
