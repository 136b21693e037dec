"""An HTTP response whose body comes from a relay connection."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from typing import Any

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from kernelyard_store.errors import RequestError


class RelayStreamingResponse(StreamingResponse):
    """Takes ownership of the contexts in `exit_stack`, and exits them when the response ends for any reason."""

    def __init__(self, content: AsyncIterator[bytes], exit_stack: AsyncExitStack, **options: Any) -> None:
        super().__init__(content, **options)
        self._exit_stack = exit_stack.pop_all()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The headers are already sent, so an error leaves the body incomplete, which the client detects.
        async with self._exit_stack:
            with suppress(RequestError):
                await super().__call__(scope, receive, send)
