"""Decides which errors are retried, and for how long."""

import asyncio
import random
import time

from kernelyard.errors import ApiError, KernelyardError, Unreachable

_TRANSIENT_STATUSES = (502, 503, 504)
_MIN_DELAY_SECONDS = 0.05
_MAX_DELAY_SECONDS = 1
# Independent of `random.seed`, which a program may call with the same seed in every process.
_jitter_source = random.SystemRandom()


def is_transient(error: KernelyardError) -> bool:
    if isinstance(error, ApiError):
        return error.status in _TRANSIENT_STATUSES or error.reason == "RateLimited"
    return isinstance(error, Unreachable)


def compute_retry_delay(outage_seconds: float) -> float:
    """Returns a delay in seconds that grows with `outage_seconds`, the time since the first failure.

    The 50% jitter keeps clients that failed together from retrying together.
    """
    return min(_MIN_DELAY_SECONDS + outage_seconds / 4, _MAX_DELAY_SECONDS) * _jitter_source.uniform(0.5, 1.5)


class Backoff:
    """Allows retries for `retry_timeout` seconds after the first of consecutive failures."""

    def __init__(self, retry_timeout: float) -> None:
        self._retry_timeout = retry_timeout
        self._first_failure_time: float | None = None

    def record_success(self) -> None:
        self._first_failure_time = None

    async def sleep_or_raise(self, error: KernelyardError) -> None:
        """Sleeps until the next attempt. Raises `error` if it is permanent or the retry timeout has expired."""
        now = time.monotonic()
        if self._first_failure_time is None:
            self._first_failure_time = now
        outage_seconds = now - self._first_failure_time
        if not is_transient(error) or outage_seconds >= self._retry_timeout:
            raise error
        await asyncio.sleep(compute_retry_delay(outage_seconds))
