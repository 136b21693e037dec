"""A work queue with retries and backoff.

Only one task at a time reconciles a key, and a key that is added several times before its turn is reconciled once.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable

from kernelyard_operator import metrics
from kernelyard_operator.error_handling import CONTROLLER, RetryCounter, is_internal_error
from kernelyard_operator.errors import KubernetesError
from kernelyard_store.errors import DatabaseUnavailableError, StaleLeaseError
from kernelyard_store.util.internal_errors import report_internal_error

log = logging.getLogger(__name__)


_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.05, 8.0


class WorkQueue[Key: Hashable]:
    def __init__(
        self,
        name: str,
        reconcile: Callable[[Key], Awaitable[float | None]],
        concurrency: int = 4,
        record_failure: Callable[[Key], Awaitable[None]] | None = None,
    ) -> None:
        """`reconcile` returns the delay in seconds before the key is reconciled again, or None.

        `record_failure` is called after each internal error from the key's MAX_ATTEMPTS-th on. Retries continue.
        """
        self._record_failure = record_failure
        self._retry_counter: RetryCounter[Key] = RetryCounter()
        self.name, self._reconcile, self._concurrency = name, reconcile, concurrency
        self._ready_keys: asyncio.Queue[Key] = asyncio.Queue()
        self._pending_keys: set[Key] = set()
        self._active_keys: set[Key] = set()
        self._timers: dict[Key, tuple[float, asyncio.TimerHandle]] = {}
        self._backoff_seconds: dict[Key, float] = {}
        self._duration_histogram = metrics.RECONCILE_SECONDS.labels(name)
        self._error_counter = metrics.RECONCILE_ERRORS.labels(name)

    def add_key(self, key: Key, delay: float = 0) -> None:
        """Enqueues `key` after `delay` seconds. If it is already scheduled, the earlier time applies."""
        if key in self._pending_keys:
            return
        due_at = time.monotonic() + delay
        if key in self._timers:
            if delay > 0 and self._timers[key][0] <= due_at:
                return
            self._timers.pop(key)[1].cancel()
        if delay > 0:
            self._timers[key] = (due_at, asyncio.get_running_loop().call_later(delay, self.add_key, key))
            return
        self._pending_keys.add(key)
        if key not in self._active_keys:
            self._ready_keys.put_nowait(key)

    async def run_workers(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._concurrency):
                    tasks.create_task(self._run_worker(), name=self.name)
        finally:
            for _, timer in self._timers.values():
                timer.cancel()

    async def _run_worker(self) -> None:
        while True:
            key = await self._ready_keys.get()
            self._pending_keys.remove(key)
            self._active_keys.add(key)
            with self._duration_histogram.time():
                requeue_after = await self._try_reconcile(key)
            self._active_keys.remove(key)
            if key in self._pending_keys:
                self._ready_keys.put_nowait(key)
            elif requeue_after is not None:
                self.add_key(key, requeue_after)

    async def _try_reconcile(self, key: Key) -> float | None:
        try:
            requeue_after = await self._reconcile(key)
        except Exception as error:
            self._report_error(key, error)
            if is_internal_error(error):
                return await self._handle_internal_error(key)
            self._backoff_seconds[key] = min(
                2 * self._backoff_seconds.get(key, _MIN_BACKOFF_SECONDS / 2), _MAX_BACKOFF_SECONDS
            )
            return self._backoff_seconds[key]
        self._backoff_seconds.pop(key, None)
        self._retry_counter.reset_count(key)
        return requeue_after

    async def _handle_internal_error(self, key: Key) -> float:
        delay = self._retry_counter.record_error(key)
        if self._record_failure and self._retry_counter.is_exhausted(key):
            try:
                await self._record_failure(key)
            except Exception as error:
                self._report_error(key, error)
        return delay

    def _report_error(self, key: Key, error: Exception) -> None:
        context = {"controller": self.name, "key": str(key)}
        if is_internal_error(error):
            self._error_counter.inc()
            report_internal_error(CONTROLLER, error, **context)
        elif not (isinstance(error, KubernetesError) and error.status in (404, 409)):
            self._error_counter.inc(not isinstance(error, DatabaseUnavailableError | StaleLeaseError))
            log.warning("will retry: %s", error, extra=context)


class RateLimiter:
    """Limits operations to `per_second`, and allows a burst of one second's worth."""

    def __init__(self, per_second: float) -> None:
        self._interval_seconds, self._next_permit_at = 1 / per_second, 0.0

    async def acquire_permits(self, permit_count: int = 1) -> None:
        now = time.monotonic()
        self._next_permit_at = max(self._next_permit_at, now - 1) + permit_count * self._interval_seconds
        if self._next_permit_at > now:
            await asyncio.sleep(self._next_permit_at - now)
