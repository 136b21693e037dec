"""The deployment and the measurements that the scale scenarios share."""

import json
import statistics
import time
from contextlib import asynccontextmanager

import psutil

from bench import stack

_RAISED_LIMITS = {"liveSessions": 5000, "requestsPerSecond": 10_000}
# Long enough to include a run of each periodic task of the API and the operator.
IDLE_SECONDS = 45


@asynccontextmanager
async def open_deployment():
    """Yields a deployment with raised limits, and an async client for its admin."""
    with stack.start_deployment(limits=json.dumps({"workspace": _RAISED_LIMITS, "user": _RAISED_LIMITS})) as deployment:
        async with deployment.create_async_client() as client:
            yield deployment, client


async def measure_milliseconds(coroutine):
    started_at = time.perf_counter()
    await coroutine
    return 1000 * (time.perf_counter() - started_at)


async def measure_interleaved(*operations, round_count=30):
    """Returns each operation's median in milliseconds. Batches of ten alternate, because the machine's speed drifts."""
    sample_lists = [[] for _ in operations]
    for _ in range(round_count):
        for samples, operation in zip(sample_lists, operations, strict=True):
            samples += [await measure_milliseconds(operation()) for _ in range(10)]
    return [statistics.median(samples) for samples in sample_lists]


def count_rows(deployment, from_clause):
    return deployment.run_sql(f"select count(*) from {from_clause}")[0][0]


def list_postgres_backends(deployment):
    return psutil.Process(deployment.postgres.server.process.pid).children()


def measure_idle_cpu_seconds(processes):
    """Sleeps for IDLE_SECONDS, and returns the CPU time used by each psutil.Process that is still running."""

    def get_cpu_seconds(process):
        times = process.cpu_times()
        return times.user + times.system

    initial_seconds = {process: get_cpu_seconds(process) for process in processes}
    time.sleep(IDLE_SECONDS)
    return [get_cpu_seconds(process) - initial_seconds[process] for process in processes if process.is_running()]
