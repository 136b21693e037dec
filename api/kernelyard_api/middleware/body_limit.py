"""Limits the size of each request body, and the total size of the JSON bodies in memory.

Starlette's own limit cannot respond with a problem document.
"""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.capacity.jobs import SMALL_CONTENT_BYTES, create_spool_file
from kernelyard_api.capacity.uploads import spool_chunks
from kernelyard_api.state import get_app_state

# Enough for 1 MiB of code in which every byte is escaped.
_DEFAULT_MAX_BYTES = 7 << 20
# Tracebacks keep a rejected body in a reference cycle, and the garbage collector's thresholds ignore object sizes. So a
# collection is forced after this many bytes of large bodies.
_COLLECTION_INTERVAL_BYTES = 24 << 20
_SCOPE_KEY = "kernelyard.body_limit"


def set_body_limit(request: Request, max_bytes: int) -> None:
    """Replaces the default limit. Call it before reading the body, in a route that streams its body."""
    request.scope[_SCOPE_KEY].max_bytes = max_bytes


def release_body_memory(request: Request) -> None:
    """Releases the body's memory reservation before a long wait. By default that happens when the response starts."""
    request.scope[_SCOPE_KEY].reservations.close()


class _LimitedBody:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._scope, self._receive = scope, receive
        self._declared_bytes, self._received_bytes = int(Headers(scope=scope).get("content-length", 0)), 0
        self.max_bytes = _DEFAULT_MAX_BYTES
        self.reservations = ExitStack()
        self.admitted_bytes = 0

    async def receive_message(self) -> Message:
        message = await self._receive_within_limit()
        is_small = max(self._declared_bytes, self._received_bytes) <= SMALL_CONTENT_BYTES
        if is_small or self.max_bytes != _DEFAULT_MAX_BYTES or message["type"] != "http.request":
            return message
        return await self._admit_large_body(message)

    async def _admit_large_body(self, message: Message) -> Message:
        """Returns the rest of the body once it has arrived in full and fits in the memory budget."""
        budgets, user = get_app_state(Request(self._scope)).budgets, get_user_key(self._scope)

        async def iterate_chunks() -> AsyncIterator[bytes]:
            nonlocal message
            yield message.pop("body", b"")
            while message.get("more_body"):
                message = await self._receive_within_limit()
                yield message.pop("body", b"")

        async with budgets.json_disk.reserve_capacity(user, self._declared_bytes or self.max_bytes):
            with create_spool_file() as file:
                size_bytes = await spool_chunks(iterate_chunks(), file, budgets.stall_timeout)
                if message["type"] != "http.request":
                    return message
                self.reservations.callback(await budgets.json_memory.acquire(user, size_bytes))
                self.admitted_bytes = size_bytes
                return {"type": "http.request", "body": file.read()}

    async def _receive_within_limit(self) -> Message:
        self._check_size(self._declared_bytes)
        message = await self._receive()
        self._received_bytes += len(message.get("body", b""))
        self._check_size(self._received_bytes)
        return message

    def _check_size(self, size_bytes: int) -> None:
        if size_bytes > self.max_bytes:
            advice = " Code may be at most 1 MiB." if self.max_bytes == _DEFAULT_MAX_BYTES else ""
            raise HTTPException(413, f"The body is over this route's limit of {self.max_bytes >> 20:,} MiB.{advice}")


class BodyLimitMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._uncollected_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        body = scope[_SCOPE_KEY] = _LimitedBody(scope, receive)

        async def send_and_release(message: Message) -> None:
            body.reservations.close()
            await send(message)

        try:
            return await self._app(scope, body.receive_message, send_and_release)
        finally:
            body.reservations.close()
            del scope[_SCOPE_KEY]
            self._uncollected_bytes += body.admitted_bytes
            if self._uncollected_bytes > _COLLECTION_INTERVAL_BYTES:
                self._uncollected_bytes = 0
                asyncio.get_running_loop().call_soon(gc.collect)
