"""Temporary files that hold large replies. Concurrent readers of the same content share one."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from contextlib import ExitStack, asynccontextmanager
from typing import IO

from kernelyard_api.capacity.jobs import MAX_INLINE_BYTES, create_spool_file
from kernelyard_api.capacity.limiter import FairLimiter

type WriteBody = Callable[[IO[bytes]], Awaitable[object]]


class ReplyFile:
    def __init__(self, disk_limiter: FairLimiter, user: Hashable, size_bytes: int, write_body: WriteBody) -> None:
        self._disk_limiter, self._user, self._reserves_disk = disk_limiter, user, size_bytes > MAX_INLINE_BYTES
        self._exit_stack = ExitStack()
        self.file = self._exit_stack.enter_context(create_spool_file())
        self.reader_count = 0
        self.write_task = asyncio.create_task(self._write_file(size_bytes, write_body), name="write reply")

    async def _write_file(self, size_bytes: int, write_body: WriteBody) -> None:
        if self._reserves_disk:
            self._exit_stack.callback(await self._disk_limiter.acquire(self._user, size_bytes))
        await write_body(self.file)

    def is_blocking_others(self) -> bool:
        return self._reserves_disk and self._disk_limiter.is_contended(self._user)

    def has_failed(self) -> bool:
        return self.write_task.done() and self.write_task.exception() is not None

    def close(self) -> None:
        self.write_task.cancel()
        self.write_task.add_done_callback(lambda _: self._exit_stack.close())


class ReplyFiles:
    def __init__(self, disk_limiter: FairLimiter) -> None:
        self._disk_limiter = disk_limiter
        self._files: dict[Hashable, ReplyFile] = {}

    @asynccontextmanager
    async def open_reply(
        self, user: Hashable, content_key: Hashable, size_bytes: int, write_body: WriteBody
    ) -> AsyncIterator[ReplyFile]:
        """Requests with equal `content_key` share one file. The caller must check that `user` may read the content."""
        reply = self._files.get(content_key)
        if reply is None or reply.has_failed():
            reply = self._files[content_key] = ReplyFile(self._disk_limiter, user, size_bytes, write_body)
        reply.reader_count += 1
        try:
            yield reply
        finally:
            reply.reader_count -= 1
            if not reply.reader_count:
                reply.close()
                if self._files.get(content_key) is reply:
                    del self._files[content_key]
