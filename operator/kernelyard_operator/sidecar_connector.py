"""Opens authenticated WebSocket connections to sidecars."""

import hmac
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from uuid import UUID

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Event

from kernelyard_operator.settings import OperatorSettings
from kernelyard_sidecar.protocol import messages

CONNECTION_ERRORS = (OSError, EOFError, WebSocketException)
CONNECT_TIMEOUT_SECONDS = 3
# An idle frame is a ping, an unsolicited pong or a tiny fragment. A sidecar sends none, but a proxy may.
_MAX_IDLE_FRAMES, _IDLE_WINDOW_SECONDS, _MIN_FRAGMENT_BYTES = 1000, 600, 64


class Endpoint(NamedTuple):
    url: str
    headers: dict[str, str]


# Takes a provider's id of a sandbox, and whether to bypass cached credentials. Raises OSError on failure.
EndpointResolver = Callable[[str, bool], Awaitable[Endpoint]]


def get_close_violation(error: BaseException) -> str | None:
    """Returns the protocol violation for which this side closed the connection, or None."""
    # If the sidecar closed the connection first, the sent code only echoes the sidecar's code.
    code = error.sent.code if isinstance(error, ConnectionClosed) and error.sent and not error.rcvd_then_sent else None
    if code == CloseCode.MESSAGE_TOO_BIG:
        return f"a frame exceeded the limit of {messages.MAX_RECORD_FRAME_BYTES} bytes"
    if code == CloseCode.POLICY_VIOLATION:
        return f"it sent {_MAX_IDLE_FRAMES} control frames or tiny fragments within {_IDLE_WINDOW_SECONDS} seconds"
    return None


class SidecarConnector:
    def __init__(self, settings: OperatorSettings, resolvers: Mapping[str, EndpointResolver] | None = None) -> None:
        """`resolvers` is keyed by address scheme."""
        self._resolvers = resolvers or {}
        self._key = settings.sandbox_key.get_secret_value().encode()
        self._ping_seconds = settings.ping_seconds

    def _derive_token(self, sandbox_id: UUID) -> str:
        return hmac.new(self._key, sandbox_id.bytes, "sha256").hexdigest()

    def get_token_hash(self, sandbox_id: UUID) -> str:
        """Returns the hash with which the sidecar verifies its token. The sandbox's configuration omits the token."""
        return messages.hash_token(self._derive_token(sandbox_id))

    async def open_connection(
        self, sandbox_id: UUID, address: str, path: str = "/", has_ping_timeout: bool = True
    ) -> ClientConnection:
        """Connects to `address`: HOST:PORT, or SCHEME/ID for a provider that has an EndpointResolver.

        If `has_ping_timeout` is False, a late pong does not close the connection.
        """
        scheme, separator, remote_id = address.partition("/")
        if not separator:
            return await self._connect_endpoint(sandbox_id, Endpoint(f"ws://{address}", {}), path, has_ping_timeout)
        if (resolve_endpoint := self._resolvers.get(scheme)) is None:
            raise ConnectionError(f'This replica has no provider for the address scheme "{scheme}".')
        try:
            return await self._connect_endpoint(
                sandbox_id, await resolve_endpoint(remote_id, False), path, has_ping_timeout
            )
        except InvalidStatus as error:
            if error.response.status_code != HTTPStatus.UNAUTHORIZED:
                raise
        # The cached credentials of the provider's proxy have expired.
        return await self._connect_endpoint(sandbox_id, await resolve_endpoint(remote_id, True), path, has_ping_timeout)

    async def _connect_endpoint(
        self, sandbox_id: UUID, endpoint: Endpoint, path: str, has_ping_timeout: bool
    ) -> ClientConnection:
        return await _NoRedirectConnect(
            endpoint.url + path,
            additional_headers=endpoint.headers | {"Authorization": f"Bearer {self._derive_token(sandbox_id)}"},
            create_connection=_FrameLimitedConnection,
            proxy=None,
            compression=None,
            max_size=messages.MAX_RECORD_FRAME_BYTES,
            max_queue=4,
            open_timeout=CONNECT_TIMEOUT_SECONDS,
            # Pings are always sent, because a provider's proxy can close an idle connection, such as a terminal's.
            ping_interval=self._ping_seconds,
            ping_timeout=self._ping_seconds if has_ping_timeout else None,
            close_timeout=0,
        )

    async def perform_handshake(self, sandbox_id: UUID, address: str) -> tuple[ClientConnection, messages.Hello]:
        """Connects and reads the Hello, which the sidecar sends once its kernel has started.

        The caller must close the connection.
        """
        connection = await self.open_connection(sandbox_id, address)
        try:
            return connection, messages.decode_hello(await connection.recv(decode=False))
        except BaseException as error:
            connection.transport.abort()
            if violation := get_close_violation(error):
                raise messages.MalformedMessageError(violation) from None
            raise


class _FrameLimitedConnection(ClientConnection):
    """Limits control frames and tiny fragments, which bypass `max_size` and backpressure and could exhaust memory."""

    _idle_frame_count, _window_ends_at = 0, 0.0

    def process_event(self, event: Event) -> None:
        if isinstance(event, Frame) and self._is_idle(event):
            if (now := time.monotonic()) > self._window_ends_at:
                self._idle_frame_count, self._window_ends_at = 0, now + _IDLE_WINDOW_SECONDS
            self._idle_frame_count += 1
            if self._idle_frame_count == _MAX_IDLE_FRAMES:
                self.protocol.fail(CloseCode.POLICY_VIOLATION)
                self.transport.abort()
        if self._idle_frame_count < _MAX_IDLE_FRAMES:
            super().process_event(event)

    def _is_idle(self, frame: Frame) -> bool:
        if frame.opcode is Opcode.PONG:
            return bytes(frame.data) not in self.pending_pings
        return frame.opcode is Opcode.PING or len(frame.data) < (1 if frame.fin else _MIN_FRAGMENT_BYTES)


class _NoRedirectConnect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Rejects redirects, so that a sandbox cannot make the operator connect to another address."""
        return exc
