"""Receives large content into a temporary file, so that a slow sender uses no memory."""

import asyncio
from collections.abc import AsyncIterator
from typing import IO

from starlette.exceptions import HTTPException


async def spool_chunks(chunks: AsyncIterator[bytes], file: IO[bytes], stall_timeout: float) -> int:
    """Writes `chunks` to `file`, rewinds it and returns the byte count.

    Raises a 408 error after `stall_timeout` seconds without data, so that a stalled sender releases its disk space.
    """
    while True:
        try:
            async with asyncio.timeout(stall_timeout):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise HTTPException(408, f"No data arrived for {stall_timeout:g} seconds, so nothing was stored.") from None
        if chunk is None:
            byte_count = file.tell()
            file.seek(0)
            return byte_count
        file.write(chunk)
