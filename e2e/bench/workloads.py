"""The workloads that compare Kernelyard with Jupyter Server.

A workload is called with a server and a coroutine function that waits until the machine is idle. It verifies the
cells' output, and returns a list of durations in seconds.
"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

_CONCURRENT_KERNEL_COUNT, _CELLS_PER_KERNEL = 10, 100


class OutputMismatchError(Exception):
    """The server returned incomplete or wrong output, so the duration is not a valid sample."""


async def time_cells(run_cells, expected_texts):
    started_at = time.perf_counter()
    texts = await run_cells()
    duration_seconds = time.perf_counter() - started_at
    if texts != expected_texts:
        raise OutputMismatchError(f"{1 - sum(map(len, texts)) / sum(map(len, expected_texts)):.0%} dropped")
    return duration_seconds


@dataclass
class FirstResultWorkload:
    """Times starting a kernel and running `code`, which must evaluate to 2."""

    code: str
    profile: str

    async def __call__(self, server, wait_until_idle):
        kernels = []

        async def start_and_run():
            kernels.append(await server.start_kernel(self.profile))
            return await kernels[0].run_cells(self.code)

        duration_seconds = await time_cells(start_and_run, ["2\n"])
        await kernels[0].shut_down()
        return [duration_seconds]


@dataclass
class WarmCellWorkload:
    """Times `code` on a kernel that has already run a cell."""

    code: str
    expected_text: str
    sample_count: int = 1

    async def __call__(self, server, wait_until_idle):
        kernel = await server.start_kernel()
        try:
            await kernel.run_cells("0")
            await wait_until_idle()
            return [
                await time_cells(lambda: kernel.run_cells(self.code), [self.expected_text])
                for _ in range(self.sample_count)
            ]
        finally:
            await kernel.shut_down()


async def time_run_all(server, wait_until_idle):
    kernel = await server.start_kernel()
    await kernel.run_cells("0")
    run_all = await kernel.prepare_run_all([f"x{index} = {index}\nx{index} * 2" for index in range(200)])
    await wait_until_idle()
    samples = [await time_cells(run_all, [f"{index * 2}\n" for index in range(200)]) for _ in range(3)]
    await kernel.shut_down()
    return samples


async def _start_concurrent_kernels(server):
    kernels = await asyncio.gather(*(server.start_kernel() for _ in range(_CONCURRENT_KERNEL_COUNT)))
    await asyncio.gather(*(kernel.run_cells("0") for kernel in kernels))
    return kernels


async def time_concurrent_kernels(server, wait_until_idle):
    """Each kernel runs its cells sequentially. The sample is the total duration divided by the number of cells."""
    kernels = await _start_concurrent_kernels(server)
    await wait_until_idle()

    async def run_sequential_cells(kernel):
        for _ in range(_CELLS_PER_KERNEL):
            await time_cells(lambda: kernel.run_cells("1+1"), ["2\n"])

    started_at = time.perf_counter()
    await asyncio.gather(*map(run_sequential_cells, kernels))
    duration_seconds = time.perf_counter() - started_at
    await asyncio.gather(*(kernel.shut_down() for kernel in kernels))
    return [duration_seconds / (_CONCURRENT_KERNEL_COUNT * _CELLS_PER_KERNEL)]


async def measure_idle_megabytes(server):
    """Returns the proportional set size of each of several kernels that run at the same time."""
    kernels = await _start_concurrent_kernels(server)
    await asyncio.sleep(2)
    sizes_mb = [sum(process.memory_full_info().pss for process in kernel.list_processes()) / 1e6 for kernel in kernels]
    await asyncio.gather(*(kernel.shut_down() for kernel in kernels))
    return sizes_mb


class BenchmarkRow(NamedTuple):
    workload: Callable
    round_count: int
    # Whether Kernelyard is measured a second time, with a 1 ms commit delay.
    includes_slow_commits: bool = True


def _build_numbered_lines(line_count):
    return "".join(f"{number}\n" for number in range(line_count))


ROWS = {
    "New session to first result": BenchmarkRow(FirstResultWorkload("1+1", "default"), 7, includes_slow_commits=False),
    "New session to first result, importing pandas and pyplot": BenchmarkRow(
        FirstResultWorkload("import pandas, matplotlib.pyplot; 1+1", "science"), 5, includes_slow_commits=False
    ),
    "Warm 1+1": BenchmarkRow(WarmCellWorkload("1+1", "2\n", 100), 7),
    "Run all, 200 small cells": BenchmarkRow(time_run_all, 2),
    "100,000 lines": BenchmarkRow(
        WarmCellWorkload("for n in range(100_000): print(n)", _build_numbered_lines(100_000), 3), 5
    ),
    "100,000 lines, flushed": BenchmarkRow(
        WarmCellWorkload("for n in range(100_000): print(n, flush=True)", _build_numbered_lines(100_000)), 1
    ),
    "5,000 displays": BenchmarkRow(
        WarmCellWorkload("for n in range(5000): display(n)", _build_numbered_lines(5000)), 3
    ),
    "50 MB of output": BenchmarkRow(
        WarmCellWorkload("for _ in range(50_000): print('x' * 999)", ("x" * 999 + "\n") * 50_000), 3
    ),
    "Time per cell, 10 kernels concurrently": BenchmarkRow(time_concurrent_kernels, 3),
}
