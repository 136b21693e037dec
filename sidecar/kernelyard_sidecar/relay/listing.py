"""Pages through a directory by name, without scanning it again for each page."""

import bisect
import heapq
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Bounds the memory of one scan. A larger directory is scanned once for each batch of this many names.
_MAX_BATCH_NAMES = 100_000
# A smaller directory is scanned for each page, so its pages show new files too.
_MIN_CACHED_NAMES = 1000
_MAX_CACHED_BATCHES, _CACHE_SECONDS = 4, 60


class _Batch(NamedTuple):
    after_name: str
    names: list[str]
    scanned_at: float


_batches: dict[tuple[int, int], _Batch] = {}


def decode_name(name: str) -> str:
    return name if name.isascii() else os.fsencode(name).decode(errors="replace")


def iterate_names(directory_fd: int, after_name: str, is_hidden: Callable[[str], bool]) -> Iterator[str]:
    """Yields the names that sort after `after_name`. The first page always scans; later pages may use its cache."""
    status = os.fstat(directory_fd)
    key = (status.st_dev, status.st_ino)
    batch = _batches.get(key)
    if batch and (
        not after_name or after_name < batch.after_name or time.monotonic() - batch.scanned_at > _CACHE_SECONDS
    ):
        batch = None
    while True:
        names = (batch or _scan_directory(directory_fd, key, after_name, is_hidden)).names
        for index in range(bisect.bisect(names, after_name, key=decode_name), len(names)):
            yield names[index]
        if len(names) < _MAX_BATCH_NAMES:
            return
        after_name, batch = max(after_name, decode_name(names[-1])), None


def _scan_directory(
    directory_fd: int, key: tuple[int, int], after_name: str, is_hidden: Callable[[str], bool]
) -> _Batch:
    with os.scandir(directory_fd) as entries:
        names = (entry.name for entry in entries if not is_hidden(entry.name) and decode_name(entry.name) > after_name)
        batch = _Batch(after_name, heapq.nsmallest(_MAX_BATCH_NAMES, names, key=decode_name), time.monotonic())
    _batches.pop(key, None)
    if len(batch.names) >= _MIN_CACHED_NAMES:
        _batches[key] = batch
        for oldest_key in list(_batches)[:-_MAX_CACHED_BATCHES]:
            _batches.pop(oldest_key, None)
    return batch
