"""Terminates any open stream, WebSocket or long poll whose caller has lost access, independently of its route."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelyard_api.errors.boundary import convert_internal_errors
from kernelyard_api.errors.problems import build_problem_response
from kernelyard_api.errors.request_errors import get_status_code
from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError, PermissionDeniedError, RequestError
from kernelyard_store.models import ROLES, Caller
from kernelyard_store.sessions import sharing
from kernelyard_store.sessions.queries import build_session_not_found_error
from kernelyard_store.util.tasks import wait_for_event

_INTERVAL_SECONDS = 0.5
# The time that a WebSocket route gets to send the close reason in its own protocol before it is cancelled.
_SOCKET_GRACE_SECONDS = 3
_SCOPE_KEY = "kernelyard.tracked_connection"


@dataclass(eq=False, slots=True)
class _TrackedConnection:
    connection: HTTPConnection
    deadline: asyncio.Timeout
    caller: Caller | None = None
    error: RequestError | None = None
    interval_count: int = 0


def start_revalidation(connection: HTTPConnection, caller: Caller) -> None:
    """Enables revalidation. `connection` may be a copy that carries the token for which a ticket was issued."""
    tracked = connection.scope[_SCOPE_KEY]
    tracked.connection, tracked.caller = connection, caller


class AccessRevalidator:
    def __init__(self, authenticate: Callable[[HTTPConnection, str], Awaitable[Caller]]) -> None:
        self._authenticate = authenticate
        self.connections: set[_TrackedConnection] = set()
        self.wakeup_event = asyncio.Event()

    async def run_revalidation_loop(self, db: Database) -> None:
        while True:
            is_notified = await wait_for_event(self.wakeup_event, _INTERVAL_SECONDS)
            for tracked in self.connections:
                tracked.interval_count += 1
            # Most requests end before `interval_count` reaches 2. They are revalidated only if a notification reports a
            # change of access.
            due_connections = [
                (tracked, tracked.caller)
                for tracked in self.connections
                if tracked.caller and (is_notified or tracked.interval_count > 1)
            ]
            # Connections may stay open during a database outage, because they cannot read or run anything new.
            with suppress(DatabaseUnavailableError):
                await self._check_tokens(due_connections)
                await self._check_sharing(db, due_connections)

    async def _check_tokens(self, due_connections: list[tuple[_TrackedConnection, Caller]]) -> None:
        for tracked, caller in due_connections:
            try:
                with convert_internal_errors("watchdog", workspace=caller.workspace):
                    role = (await self._authenticate(tracked.connection, caller.workspace)).role
                if ROLES.index(role) < ROLES.index(caller.role):
                    raise PermissionDeniedError(
                        "RoleChanged", f"The token's role changed from {caller.role} to {role}."
                    )
            except RequestError as error:
                self._terminate_connection(tracked, error)

    async def _check_sharing(self, db: Database, due_connections: list[tuple[_TrackedConnection, Caller]]) -> None:
        session_accesses = [
            (tracked, caller, name)
            for tracked, caller in due_connections
            if caller.visibility_subject and (name := tracked.connection.path_params.get("name")) and name.isprintable()
        ]
        if not session_accesses:
            return
        try:
            with convert_internal_errors("watchdog"):
                denied_indexes = await sharing.find_denied_accesses(db, [access[1:] for access in session_accesses])
        except RequestError as error:
            # Access that cannot be verified must not continue.
            for tracked, _, _ in session_accesses:
                self._terminate_connection(tracked, error)
            return
        for index in denied_indexes:
            tracked, _, name = session_accesses[index]
            self._terminate_connection(tracked, build_session_not_found_error(name))

    def _terminate_connection(self, tracked: _TrackedConnection, error: RequestError) -> None:
        if tracked in self.connections and tracked.error is None:
            tracked.error = error
            grace_seconds = _SOCKET_GRACE_SECONDS if tracked.connection.scope["type"] == "websocket" else 0
            tracked.deadline.reschedule(asyncio.get_running_loop().time() + grace_seconds)


def _is_event_stream(response_start: Message) -> bool:
    return b"text/event-stream" in dict(response_start["headers"]).get(b"content-type", b"")


class AccessRevalidationMiddleware:
    """Registers each connection with the AccessRevalidator, and reports the error if it terminates the connection."""

    def __init__(self, app: ASGIApp, revalidator: AccessRevalidator) -> None:
        self._app, self._connections = app, revalidator.connections

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        first_message: Message = {}
        last_message: Message = {}

        async def send_and_record(message: Message) -> None:
            nonlocal first_message, last_message
            first_message, last_message = first_message or message, message
            await send(message)

        tracked = scope[_SCOPE_KEY] = _TrackedConnection(HTTPConnection(scope), asyncio.timeout(None))
        self._connections.add(tracked)
        try:
            async with tracked.deadline:
                return await self._app(scope, receive, send_and_record)
        except TimeoutError:
            if tracked.error is None:
                raise
        finally:
            self._connections.remove(tracked)
            del scope[_SCOPE_KEY]
        error = tracked.error
        if scope["type"] == "websocket":
            if last_message.get("type") != "websocket.close":
                with suppress(OSError, RuntimeError):
                    await send({"type": "websocket.close", "code": 1008, "reason": error.reason})
        elif not first_message:
            await build_problem_response(get_status_code(error), error.reason, error.message)(scope, receive, send)
        elif _is_event_stream(first_message) and (last_message is first_message or last_message.get("more_body")):
            # An event stream ends cleanly. Any other body stays incomplete, so that the client detects truncation.
            await send({"type": "http.response.body"})
        return None
