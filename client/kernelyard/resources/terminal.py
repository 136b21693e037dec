"""The terminal that `async with client.terminal(name)` opens."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
lazy import aiohttp

from kernelyard.errors import KernelyardError, Unreachable
from kernelyard.http.encoding import build_path
from kernelyard.http.transport import Transport
from kernelyard.models import TerminalTicket


class _ControlMessage(msgspec.Struct):
    """A text frame. Binary frames carry the terminal's input and output."""

    type: str
    message: str
    exit_code: int | None = None


class Terminal:
    """A shell in a sandbox. `notice` is the server's opening message, and `exit_code` is None until the shell exits."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse[bool], notice: str) -> None:
        self._socket, self.notice = socket, notice
        self.exit_code: int | None = None

    async def write(self, data: bytes) -> None:
        """Sends input. If the terminal has closed, this does nothing, and `read` reports the reason."""
        with suppress(ConnectionError):
            await self._socket.send_bytes(data)

    async def resize(self, rows: int, columns: int) -> None:
        """Sets the terminal's window size."""
        with suppress(ConnectionError):
            await self._socket.send_json({"type": "resize", "rows": rows, "columns": columns})

    async def read(self) -> bytes:
        """Returns the next output, or `b""` once the shell has exited. Any other closure raises `KernelyardError`."""
        if self.exit_code is None:
            message = await _receive_message(self._socket)
            if isinstance(message, bytes):
                return message
            self.exit_code = message.exit_code
        return b""


async def _receive_message(socket: aiohttp.ClientWebSocketResponse[bool]) -> bytes | _ControlMessage:
    frame = await socket.receive()
    payload = frame.data
    if isinstance(payload, bytes):
        return payload
    if not isinstance(payload, str):
        raise Unreachable(f"The terminal's WebSocket closed: {frame.extra or 'the connection was lost'}.")
    control = msgspec.json.decode(payload, type=_ControlMessage)
    if control.type == "closed" and control.exit_code is None:
        raise KernelyardError(f"The terminal closed. {control.message}")
    return control


@asynccontextmanager
async def open_terminal(http: Transport, session: str, rows: int, columns: int) -> AsyncIterator[Terminal]:
    path = build_path("sessions", session, "terminal")
    ticket = await http.request_model("POST", path, TerminalTicket)
    query = {"ticket": ticket.ticket, "rows": str(rows), "columns": str(columns)}
    try:
        async with http.session.ws_connect(http.workspace_url + path, params=query) as socket:
            opening_message = await _receive_message(socket)
            assert isinstance(opening_message, _ControlMessage)
            yield Terminal(socket, opening_message.message)
    except aiohttp.ClientError as error:
        raise Unreachable(
            f"Cannot open a WebSocket to {http.url}. Check that any proxy in front of the API allows WebSockets."
        ) from error
