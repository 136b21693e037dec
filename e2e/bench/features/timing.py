"""Measures one operation and prints it as a table row."""

import asyncio
import statistics
import time

from bench.command_line import print_row
from bench.stack import wait_for_warm_pools


async def time_operation(deployment, label, operation, sample_count=1, setup=None):
    """Prints the median duration of `operation`, which may be sync or async, and returns its last result.

    `setup` is awaited before each sample, and is not timed.
    """
    await wait_for_warm_pools(deployment, 1)
    samples_ms = []
    for _ in range(sample_count):
        if setup:
            await setup()
        started_at = time.perf_counter()
        result = operation()
        result = await result if asyncio.iscoroutine(result) else result
        samples_ms.append(1000 * (time.perf_counter() - started_at))
    median_ms = statistics.median(samples_ms)
    print_row(label, f"{median_ms:,.{0 if median_ms >= 100 else 1}f}")
    return result
