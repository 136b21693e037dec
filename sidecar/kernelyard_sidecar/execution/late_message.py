"""Bounds the wait for the second of an execution's two final messages: its execute_reply and its idle status."""

import asyncio
from collections.abc import Callable

from kernelyard_sidecar.execution.state import ExecutionState
from kernelyard_sidecar.recording.spool import Spool

_TIMEOUT_SECONDS = 5
# The idle status follows all output, so the timeout restarts up to this many times while output keeps arriving.
_MAX_EXTENSIONS = 11


class LateMessageTimer:
    """Starts at the execute_reply or the idle status, and calls `on_expiry` if the other does not arrive in time."""

    def __init__(self, execution: ExecutionState, spool: Spool, on_expiry: Callable[[ExecutionState], None]) -> None:
        self._execution, self._spool, self._on_expiry = execution, spool, on_expiry
        self._remaining_extensions = _MAX_EXTENSIONS
        self._start_timer()

    def cancel_timer(self) -> None:
        self._handle.cancel()

    def _start_timer(self) -> None:
        loop = asyncio.get_running_loop()
        self._handle = loop.call_later(_TIMEOUT_SECONDS, self._handle_timeout, self._execution.message_count)

    def _handle_timeout(self, previous_message_count: int) -> None:
        execution = self._execution
        has_new_messages = execution.message_count != previous_message_count
        if self._spool.is_full:
            # Backpressure has paused the kernel, so it could not send the message.
            self._start_timer()
        elif self._remaining_extensions and has_new_messages and not execution.is_idle and not execution.stop_reason:
            self._remaining_extensions -= 1
            self._start_timer()
        else:
            self._on_expiry(execution)
