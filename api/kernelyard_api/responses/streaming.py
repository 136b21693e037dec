"""Streamed responses. A stalled client keeps one chunk in memory, and no database connection or throttle slot."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Hashable, Iterator, Mapping
from contextlib import aclosing, nullcontext
from functools import partial
from itertools import count
from typing import IO, Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Send

from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.capacity.jobs import SMALL_CONTENT_BYTES, Job, create_spool_file
from kernelyard_api.capacity.reply_files import ReplyFile, WriteBody
from kernelyard_api.state import get_app_state

JSON_MEDIA_TYPE = "application/json"
# These stop a browser from running or sniffing downloaded content on the API's origin.
UNTRUSTED_DOWNLOAD_HEADERS = {
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}
_UNTHROTTLED_BYTES = 32 << 10


class StalledClientError(Exception):
    """The client read nothing for the stall timeout while other requests waited for its reply's disk space."""


def _iterate_file(file: IO[bytes], offset: int = 0) -> Iterator[bytes]:
    """Yields the content of `file` in chunks. Other readers may move its position between them."""
    size_bytes = file.seek(0, os.SEEK_END)
    for start in range(offset, size_bytes, SMALL_CONTENT_BYTES):
        file.seek(start)
        yield file.read(SMALL_CONTENT_BYTES)


async def iterate_batch(request: Request, read_batch: Callable[[], Awaitable[bytes]]) -> AsyncGenerator[bytes]:
    """Reads one batch from the database in a throttled slice, and yields it in chunks from a spool file."""
    with create_spool_file() as file:
        async with get_app_state(request).budgets.database.acquire_slice(get_user_key(request.scope)):
            file.write(await read_batch())
        for chunk in _iterate_file(file):
            yield chunk


class ThrottledResponse(StreamingResponse):
    """Sends headers only once the first chunk is ready, so that an earlier error still becomes a problem document."""

    def __init__(self, request: Request, chunks: AsyncGenerator[bytes], **options: Any) -> None:
        super().__init__(chunks, **options)
        self._chunks, self._budgets, self._user = chunks, get_app_state(request).budgets, get_user_key(request.scope)

    def is_blocking_others(self) -> bool:
        return False

    async def stream_response(self, send: Send) -> None:
        async with aclosing(self._chunks):
            chunk: bytes | None = await anext(self._chunks, b"")
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            while chunk is not None:
                is_large = len(chunk) > _UNTHROTTLED_BYTES
                async with self._budgets.network.acquire_slice(self._user) if is_large else nullcontext():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await self._wait_until_writable(send)
                chunk = await anext(self._chunks, None)
        await send({"type": "http.response.body"})

    async def _wait_until_writable(self, send: Send) -> None:
        """Sends an empty chunk, which waits for the socket's write buffer to drain.

        Otherwise the next chunk could block while it occupies a Throttle slot.
        """
        while True:
            try:
                async with asyncio.timeout(self._budgets.stall_timeout):
                    return await send({"type": "http.response.body", "more_body": True})
            except TimeoutError:
                if self.is_blocking_others():
                    raise StalledClientError from None


class SpooledResponse(ThrottledResponse):
    """Writes the body to a temporary file and then sends it. `size_bytes` is the estimated size of the body.

    Until the body is ready, it sends one byte at intervals so that clients and proxies do not time out: the next byte
    of `known_prefix` if that is set, and otherwise a space if the body is JSON.
    """

    def __init__(
        self,
        request: Request,
        write_body: WriteBody,
        size_bytes: int,
        content_key: Hashable = None,
        *,
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = JSON_MEDIA_TYPE,
        known_prefix: bytes = b"",
    ) -> None:
        chunks = self._iterate_body(write_body, size_bytes, content_key or object(), known_prefix)
        super().__init__(request, chunks, status_code=status_code, headers=headers, media_type=media_type)
        self._reply: ReplyFile | None = None

    def is_blocking_others(self) -> bool:
        return self._reply is not None and self._reply.is_blocking_others()

    async def _iterate_body(
        self, write_body: WriteBody, size_bytes: int, content_key: Hashable, known_prefix: bytes
    ) -> AsyncGenerator[bytes]:
        async with self._budgets.reply_files.open_reply(self._user, content_key, size_bytes, write_body) as reply:
            self._reply = reply
            for heartbeat_count in count():
                if (await asyncio.wait([reply.write_task], timeout=self._budgets.stall_timeout / 2))[0]:
                    break
                if known_prefix:
                    yield known_prefix[heartbeat_count : heartbeat_count + 1]
                elif self.media_type == JSON_MEDIA_TYPE:
                    yield b" "
            reply.write_task.result()
            if not heartbeat_count:
                self.headers["Content-Length"] = str(reply.file.seek(0, os.SEEK_END))
            for chunk in _iterate_file(reply.file, min(heartbeat_count, len(known_prefix))):
                yield chunk


def build_job_response(
    request: Request, job: Job[None], size_bytes: int, content_key: Hashable, **options: Any
) -> SpooledResponse:
    """Returns a response whose body `job` writes. Concurrent requests with equal `content_key` share the job."""
    write_body = partial(
        get_app_state(request).budgets.jobs.run_job, get_user_key(request.scope), job, size_bytes=size_bytes
    )
    return SpooledResponse(request, write_body, size_bytes, content_key, **options)


def build_model_response(model: BaseModel, status_code: int = 200) -> Response:
    """Serializes `model` once. FastAPI would validate a returned model again before serializing it."""
    return Response(model.model_dump_json(), status_code, media_type=JSON_MEDIA_TYPE)
