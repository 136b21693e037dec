"""Limiters that admit weighted requests in FIFO order, with a separate limit (a share) for each user."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

_MAX_PAUSE_SECONDS = 0.05


class _WeightedSemaphore:
    def __init__(self, capacity: int) -> None:
        self.available = capacity
        self.waiters: deque[tuple[int, asyncio.Future[None]]] = deque()

    async def acquire(self, weight: int) -> None:
        if not self.waiters and weight <= self.available:
            self.available -= weight
            return
        waiter = asyncio.get_running_loop().create_future()
        self.waiters.append((weight, waiter))
        try:
            await waiter
        except asyncio.CancelledError:
            self.release(0 if waiter.cancelled() else weight)
            raise

    def release(self, weight: int) -> None:
        self.available += weight
        while self.waiters and (self.waiters[0][1].cancelled() or self.waiters[0][0] <= self.available):
            next_weight, waiter = self.waiters.popleft()
            if not waiter.cancelled():
                self.available -= next_weight
                waiter.set_result(None)


class FairLimiter:
    """A request queues for its user's share first, so one user's backlog is never ahead of another user."""

    def __init__(self, capacity: int, user_capacity: int) -> None:
        self._total_semaphore, self._user_capacity = _WeightedSemaphore(capacity), user_capacity
        self._shares: dict[Hashable, _WeightedSemaphore] = {}

    def is_contended(self, user: Hashable) -> bool:
        """Whether a request waits for capacity that `user` could release."""
        share = self._shares.get(user)
        return bool(self._total_semaphore.waiters or (share and share.waiters))

    async def acquire(self, user: Hashable, weight: int = 1) -> Callable[[], None]:
        """Returns a function that releases the capacity. A `weight` above the user's share is reduced to the share."""
        weight = max(1, min(weight, self._user_capacity))
        if (share := self._shares.get(user)) is None:
            share = self._shares[user] = _WeightedSemaphore(self._user_capacity)

        def discard_unused_share() -> None:
            if share.available == self._user_capacity and self._shares.get(user) is share:
                del self._shares[user]

        def release() -> None:
            self._total_semaphore.release(weight)
            share.release(weight)
            discard_unused_share()

        try:
            await share.acquire(weight)
            try:
                await self._total_semaphore.acquire(weight)
            except asyncio.CancelledError:
                share.release(weight)
                raise
        finally:
            discard_unused_share()
        return release

    @asynccontextmanager
    async def reserve_capacity(self, user: Hashable, weight: int = 1) -> AsyncIterator[None]:
        release = await self.acquire(user, weight)
        try:
            yield
        finally:
            release()


class Throttle:
    """Limits the time that bulk work takes.

    A slice is one short step of work, and runs in one of a few slots. Under contention, a slot stays idle after each
    slice for `idle_ratio` times the slice's duration.
    """

    def __init__(self, slot_count: int, idle_ratio: float) -> None:
        self._limiter, self._idle_ratio = FairLimiter(slot_count, 1), idle_ratio
        self._pending_idle_seconds = 0.0

    @asynccontextmanager
    async def acquire_slice(self, user: Hashable) -> AsyncIterator[None]:
        release, loop = await self._limiter.acquire(user), asyncio.get_running_loop()
        started_at = time.perf_counter()
        try:
            yield
        finally:
            if self._limiter.is_contended(user):
                self._pending_idle_seconds += (time.perf_counter() - started_at) * self._idle_ratio
            # The loop's timers have a resolution of 1 ms, so shorter pauses accumulate.
            if self._pending_idle_seconds >= 0.001:
                loop.call_later(min(self._pending_idle_seconds, _MAX_PAUSE_SECONDS), release)
                self._pending_idle_seconds = 0.0
            else:
                loop.call_soon(release)
