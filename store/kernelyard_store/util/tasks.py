"""asyncio helpers that the API and the operator share."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any


async def run_until_first_completes[Result](*coroutines: Coroutine[Any, Any, Result]) -> Result:
    """Runs the coroutines concurrently until one returns or raises, then cancels the others."""
    tasks = [asyncio.create_task(coroutine, name="run_until_first_completes") for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> bool:
    """Waits up to `timeout` seconds for the event, then clears it. Returns whether it was set."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set
