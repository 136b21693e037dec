"""Delays a queued execution while the database could have a cancel for it that the worker has not sent."""

import time
from collections.abc import Callable
from uuid import UUID

from kernelyard_sidecar.protocol import messages

# A cancel that is committed this long before an execution is next in the queue always prevents its start.
_MAX_PERMIT_AGE_SECONDS = 0.9


class StartPermit:
    def __init__(self, send_notice: Callable[[messages.Notice], None]) -> None:
        # A worker that uses protocol version 1 sends no permits.
        self.is_required = False
        self._send_notice = send_notice
        self._as_of = float("-inf")
        self._next_execution_id: UUID | None = None
        self._eligible_at = 0.0

    def renew_permit(self, permit: messages.Permit) -> None:
        # An `as_of` in the future means that the monotonic clock was stopped, as in a paused virtual machine.
        if permit.as_of <= time.monotonic():
            self._as_of = permit.as_of

    def allows_start(self, execution_id: UUID) -> bool:
        """Returns whether the last permit is recent enough to start `execution_id`. If not, requests a new one.

        The permit's age is measured at the first call for `execution_id`, so a slow database cannot delay it forever.
        """
        now = time.monotonic()
        if execution_id != self._next_execution_id:
            self._next_execution_id, self._eligible_at = execution_id, now
        if not self.is_required or self._as_of >= self._eligible_at - _MAX_PERMIT_AGE_SECONDS:
            return True
        self._send_notice(messages.PermitRequest(clock=now))
        return False
