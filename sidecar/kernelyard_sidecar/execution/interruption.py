"""Stops one execution: it sends a single interrupt, and then allows a grace period for cleanup code."""

import asyncio
from collections.abc import Callable

from kernelyard_sidecar.execution.state import ExecutionState
from kernelyard_sidecar.kernel_client.process import KernelProcess
from kernelyard_sidecar.recording.spool import Spool

_TICK_SECONDS = 0.1


class Interruption:
    def __init__(
        self,
        execution: ExecutionState,
        kernel: KernelProcess,
        spool: Spool,
        grace_seconds: float,
        on_expiry: Callable[[str], None],
    ) -> None:
        """`on_expiry` receives an error message if `execution` is still running after `grace_seconds`."""
        # The kernel's description of a background task that blocks its event loop.
        self.blocking_task: str | None = None
        self._execution, self._kernel, self._spool = execution, kernel, spool
        self._grace_seconds, self._on_expiry = grace_seconds, on_expiry
        self._was_ignored = False
        self._tick_count = 0
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._handle_tick)

    def cancel_timer(self) -> None:
        self._timer.cancel()

    def send_interrupt(self) -> None:
        """Interrupts the kernel if it has started the execution. Otherwise the runner calls this again once it has."""
        if self._execution.has_started:
            self._was_ignored = self._kernel.is_sigint_ignored()
            self._execution.was_interrupted = True
            self._kernel.send_interrupt()

    def _handle_tick(self) -> None:
        if self._execution.has_reply_or_idle:
            return
        # While the spool is full the kernel's writes block, so that time is excluded from the grace period.
        if not self._spool.is_full:
            self._tick_count += 1
            if self._tick_count * _TICK_SECONDS >= self._grace_seconds:
                self._on_expiry(self._describe_expiry())
                return
            self._retry_missed_interrupt()
        self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._handle_tick)

    def _retry_missed_interrupt(self) -> None:
        if self._was_ignored and not self._kernel.is_sigint_ignored():
            self._was_ignored = False
            self._kernel.interrupt_kernel_process()
        elif not self._kernel.is_builtin_kernel:
            # Other kernels may never send execute_input.
            if not self._execution.was_interrupted and self._tick_count * _TICK_SECONDS >= self._grace_seconds / 4:
                self._execution.was_interrupted = True
                self._kernel.send_interrupt()
        elif self._tick_count.bit_count() == 1:
            # The interval doubles, because each signal interrupts a system call of the cleanup code.
            self.blocking_task = None
            self._kernel.send_interrupt_check()

    def _describe_expiry(self) -> str:
        duration = f"{self._grace_seconds:g} seconds"
        if self.blocking_task:
            return (
                f"The kernel was stopped, because the background asyncio task {self.blocking_task} blocked its event "
                f"loop for {duration} after the interrupt. Run blocking calls with asyncio.to_thread."
            )
        if not self._execution.has_started:
            return (
                f"The kernel was stopped, because it had not started this execution {duration} after the interrupt. "
                "It was blocked by code from an earlier cell, such as a callback or a thread."
            )
        return f"The code was still running {duration} after the interrupt, so its kernel was stopped."
