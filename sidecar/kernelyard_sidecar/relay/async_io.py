"""Asynchronous reads and writes on a non-blocking file descriptor."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any


async def _wait_until_ready(register: Callable[..., Any], unregister: Callable[[int], Any], fd: int) -> None:
    ready_event = asyncio.Event()
    register(fd, ready_event.set)
    try:
        await ready_event.wait()
    finally:
        unregister(fd)


async def read_chunks(fd: int, max_chunk_bytes: int) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    while True:
        await _wait_until_ready(loop.add_reader, loop.remove_reader, fd)
        with suppress(BlockingIOError):
            if not (chunk := os.read(fd, max_chunk_bytes)):
                return
            yield chunk


async def write_all(fd: int, data: bytes) -> None:
    loop = asyncio.get_running_loop()
    while data:
        await _wait_until_ready(loop.add_writer, loop.remove_writer, fd)
        with suppress(BlockingIOError):
            data = data[os.write(fd, data) :]
