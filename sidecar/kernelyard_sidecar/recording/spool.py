"""Numbers records, batches them into frames, and retains each frame until the worker acknowledges it."""

import asyncio
import os
import tempfile
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from kernelyard_sidecar.protocol import messages

_FRAME_BYTES = 1 << 20
# A record waits this long for further records, so that a short execution needs one frame and one commit.
_BATCH_SECONDS = 0.025
# Added to each retained frame's size, which bounds the number of frames.
_FRAME_OVERHEAD_BYTES = 1024


class _Frame(NamedTuple):
    last_seq: int
    size_bytes: int
    # The encoded records, or their offset in the spill file.
    data_or_offset: bytes | int


class Spool:
    def __init__(self, max_memory_bytes: int = 4 << 20, max_total_bytes: int = 128 << 20) -> None:
        # 0 until the first worker attaches.
        self.generation = 0
        self.last_seq = 0
        self.acknowledged_seq = 0
        self.is_full = False
        # Called whenever is_full changes.
        self.on_backpressure: Callable[[bool], None] = lambda is_full: None
        self._max_memory_bytes, self._max_total_bytes = max_memory_bytes, max_total_bytes
        self._batch = bytearray()
        self._flushed_seq = 0
        self._flush_timer: asyncio.TimerHandle | None = None
        self._frames: deque[_Frame] = deque()
        self._frame_added = asyncio.Event()
        self._memory_bytes = 0
        self._spill_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - open until the process exits
        self._spilled_bytes = 0

    def add_record(self, record: messages.Record) -> None:
        self.last_seq += 1
        record.seq, record.generation = self.last_seq, self.generation
        self._batch += messages.encode_messages([record])
        if len(self._batch) >= _FRAME_BYTES:
            self.flush_batch()
        elif self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush_batch)

    def flush_batch(self) -> None:
        """Makes the batched records available as a frame, without waiting for the batch timer."""
        if self._flush_timer is not None:
            self._flush_timer.cancel()
            self._flush_timer = None
        if self._batch:
            self._frames.append(_Frame(self.last_seq, len(self._batch), self._store_frame(bytes(self._batch))))
            self._batch.clear()
            self._flushed_seq = self.last_seq
            self._frame_added.set()
            self._update_backpressure()

    def _store_frame(self, data: bytes) -> bytes | int:
        """Returns `data` if it stays in memory, or else its offset in the spill file."""
        if self._memory_bytes + len(data) > self._max_memory_bytes:
            try:
                if os.pwrite(self._spill_file.fileno(), data, self._spilled_bytes) == len(data):
                    self._spilled_bytes += len(data)
                    return self._spilled_bytes - len(data)
            except OSError:
                pass  # The disk is full. The frame stays in memory, and backpressure pauses the kernel.
        self._memory_bytes += len(data)
        return data

    async def get_next_frame(self, after_seq: int) -> tuple[int, bytes]:
        """Waits for the frame that follows record `after_seq`. Returns its last record's seq, and its bytes."""
        while self._flushed_seq <= after_seq:
            self._frame_added.clear()
            await self._frame_added.wait()
        frame = next(frame for frame in self._frames if frame.last_seq > after_seq)
        if isinstance(frame.data_or_offset, bytes):
            return frame.last_seq, frame.data_or_offset
        return frame.last_seq, os.pread(self._spill_file.fileno(), frame.size_bytes, frame.data_or_offset)

    def acknowledge_records(self, through_seq: int) -> None:
        while self._frames and self._frames[0].last_seq <= through_seq:
            frame = self._frames.popleft()
            self.acknowledged_seq = frame.last_seq
            if isinstance(frame.data_or_offset, bytes):
                self._memory_bytes -= frame.size_bytes
        if self._spilled_bytes and not self._frames:
            self._spill_file.truncate(0)
            self._spilled_bytes = 0
        self._update_backpressure()

    def _update_backpressure(self) -> None:
        total_bytes = self._memory_bytes + self._spilled_bytes + len(self._frames) * _FRAME_OVERHEAD_BYTES
        is_full = total_bytes > self._max_total_bytes or self._memory_bytes > self._max_memory_bytes
        if is_full != self.is_full:
            self.is_full = is_full
            self.on_backpressure(is_full)
