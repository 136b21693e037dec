"""Runs jobs: functions that read or write content of any size.

A job with small input runs on the event loop, and any other job runs in a worker process.
"""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Hashable
from contextlib import nullcontext, suppress
from functools import partial
from typing import IO, NamedTuple

from kernelyard_api.capacity.limiter import FairLimiter, Throttle
from kernelyard_api.capacity.processes import ProcessLimits, run_in_process
from kernelyard_store.db.database import Database
from kernelyard_store.outputs.spool import CostLimitError
from kernelyard_store.settings import StoreSettings

# Content up to this size stays in memory, and is not throttled.
SMALL_CONTENT_BYTES = 128 << 10
MAX_INLINE_BYTES = 1 << 20
# A job that parses a whole document reserves the worker's memory limit. A streaming job reserves its typical peak.
WORKER_LIMIT_BYTES, STREAMING_WORKER_BYTES = 448 << 20, 192 << 20


class JobContext(NamedTuple):
    db: Database
    file: IO[bytes]
    # The limit to pass to OutputSpool. None in a worker process, where the cost is unlimited.
    max_cost: int | None


# A job must be picklable: a module-level function, or a `partial` of one.
type Job[Result] = Callable[[JobContext], Awaitable[Result]]


def create_spool_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(SMALL_CONTENT_BYTES)


def _run_job_in_worker[Result](settings: StoreSettings, job: Job[Result], file: IO[bytes]) -> Result:
    async def run_job() -> Result:
        async with Database.open(settings) as db:
            return await job(JobContext(db, file, None))

    return asyncio.run(run_job())


class JobRunner:
    def __init__(self, settings: StoreSettings, db: Database, throttle: Throttle) -> None:
        self._settings, self._db, self._throttle = settings, db, throttle
        self._validation_threads = FairLimiter(2, 1)
        self.worker_memory = FairLimiter(WORKER_LIMIT_BYTES + STREAMING_WORKER_BYTES, WORKER_LIMIT_BYTES)
        # Each user gets one worker at a time, so that memory remains for another user's worker.
        self.worker_slots = FairLimiter(3, 1)

    async def run_job[Result](
        self, user: Hashable, job: Job[Result], file: IO[bytes], size_bytes: int, *, parses_document: bool = False
    ) -> Result:
        """`size_bytes` is the size of the job's input.

        If the job raises CostLimitError on the event loop, it runs again in a worker, so it must raise that before any
        write.
        """
        if size_bytes <= MAX_INLINE_BYTES:
            # Validation can take seconds in a thread, which is too long for a time slice of the throttle.
            reserve_slot = (
                self._validation_threads.reserve_capacity if parses_document else self._throttle.acquire_slice
            )
            with suppress(CostLimitError):
                async with reserve_slot(user) if size_bytes > SMALL_CONTENT_BYTES else nullcontext():
                    return await job(JobContext(self._db, file, size_bytes + 2 * SMALL_CONTENT_BYTES))
            file.truncate(file.seek(0))
        reserved_bytes = WORKER_LIMIT_BYTES if parses_document else STREAMING_WORKER_BYTES
        async with self.worker_slots.reserve_capacity(user), self.worker_memory.reserve_capacity(user, reserved_bytes):
            function = partial(_run_job_in_worker, self._settings, job)
            return await run_in_process(function, file, ProcessLimits(WORKER_LIMIT_BYTES))
