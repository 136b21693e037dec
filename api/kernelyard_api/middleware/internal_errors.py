"""Logs each unexpected exception of a route once, and signals the failure to the client."""

from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketDisconnect

from kernelyard_api.errors.problems import build_problem_response
from kernelyard_api.responses.streaming import StalledClientError
from kernelyard_store.errors import DatabaseUnavailableError, RequestError
from kernelyard_store.util.internal_errors import report_internal_error

# These exceptions can end a started response or WebSocket, and do not indicate a bug.
_EXPECTED_ERRORS = (
    RequestError,
    DatabaseUnavailableError,
    HTTPException,
    ClientDisconnect,
    WebSocketDisconnect,
    StalledClientError,
)
_INTERNAL_ERROR_DETAIL = "The API had an internal error, and the request may have taken effect. Its log has the cause."
_INTERNAL_ERROR_CLOSE_CODE = 1011


def _is_expected(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_expected, error.exceptions))
    # Starlette wraps an exception in RuntimeError if it has a handler, but the reply has started.
    if type(error) is RuntimeError and error.__cause__:
        return _is_expected(error.__cause__)
    return isinstance(error, _EXPECTED_ERRORS)


class InternalErrorMiddleware:
    """Sends a 500 response or closes the WebSocket.

    A response that has started stays incomplete. The server then closes the connection, which the client detects.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        last_type: str | None = None

        async def send_and_record(message: Message) -> None:
            nonlocal last_type
            last_type = message["type"]
            await send(message)

        try:
            return await self._app(scope, receive, send_and_record)
        except Exception as error:
            is_internal = last_type is None or not _is_expected(error)
            if is_internal:
                report_internal_error("api", error, operation=getattr(scope.get("route"), "name", None))
        # The client may have disconnected.
        with suppress(OSError, RuntimeError):
            if last_type is None:
                await build_problem_response(500, "InternalError", _INTERNAL_ERROR_DETAIL)(scope, receive, send)
            elif last_type in ("websocket.accept", "websocket.send"):
                reason = "InternalError" if is_internal else ""
                await send({"type": "websocket.close", "code": _INTERNAL_ERROR_CLOSE_CODE, "reason": reason})
        return None
