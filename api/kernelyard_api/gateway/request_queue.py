"""A queue that limits the memory that one client's pending requests use."""

import asyncio
from collections import deque

_MAX_BYTES = 1 << 20


class RequestQueue[Item]:
    """For one producer and one consumer. An empty queue accepts an item of any size."""

    def __init__(self, max_count: int) -> None:
        self._max_count = max_count
        self._entries: deque[tuple[Item, int]] = deque()
        self._byte_count = 0
        self._changed = asyncio.Event()

    async def put_item(self, item: Item, size_bytes: int) -> None:
        while self._entries and (len(self._entries) >= self._max_count or self._byte_count + size_bytes > _MAX_BYTES):
            await self._wait_for_change()
        self._entries.append((item, size_bytes))
        self._byte_count += size_bytes
        self._changed.set()

    async def get_items(self, max_count: int) -> list[Item]:
        """Returns up to `max_count` items, and waits if the queue is empty."""
        while not self._entries:
            await self._wait_for_change()
        entries = [self._entries.popleft() for _ in range(min(max_count, len(self._entries)))]
        self._byte_count -= sum(size_bytes for _, size_bytes in entries)
        self._changed.set()
        return [item for item, _ in entries]

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
