"""Counts the kernel messages that the filter drops. Reports are batched, so a flood of messages adds few records."""

import asyncio
from collections import Counter

from kernelyard_sidecar.protocol import messages
from kernelyard_sidecar.recording.spool import Spool

_REPORT_DELAY_SECONDS = 1


class DroppedMessageCounter:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._counts: Counter[str] = Counter()
        self._report_timer: asyncio.TimerHandle | None = None

    def count_message(self, reason: str) -> None:
        self._counts[reason] += 1
        if self._report_timer is None:
            self._schedule_report()

    def _schedule_report(self) -> None:
        self._report_timer = asyncio.get_running_loop().call_later(_REPORT_DELAY_SECONDS, self.report_counts)

    def report_counts(self) -> None:
        """Does nothing if the counts have not changed since the last report."""
        if self._report_timer is None:
            return
        self._report_timer.cancel()
        if self._spool.generation:
            self._report_timer = None
            self._spool.add_record(messages.DroppedMessages(counts=dict(self._counts)))
        else:
            # Every record needs a generation, and a warm sandbox has none until a worker attaches.
            self._schedule_report()
