"""Detects threads and child processes that print or use CPU while no execution runs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import psutil

from kernelyard_sidecar.protocol import messages

# A fraction of one core. The timers and heartbeats of an idle runtime stay below it.
_MIN_CPU_FRACTION = 0.05
# CPU time is counted in ticks of 10 ms, so a short interval needs a threshold of several ticks.
_MIN_CPU_SECONDS = 0.03


def _measure_descendant_cpu_seconds() -> float:
    """Returns the total CPU time of the sidecar's descendant processes, including those that have exited."""
    sidecar = psutil.Process()
    sidecar_times = sidecar.cpu_times()
    cpu_seconds = sidecar_times.children_user + sidecar_times.children_system
    for process in sidecar.children(recursive=True):
        with suppress(psutil.Error):
            cpu_times = process.cpu_times()
            cpu_seconds += cpu_times.user + cpu_times.system + cpu_times.children_user + cpu_times.children_system
    return cpu_seconds


class ActivityMonitor:
    def __init__(self, send_notice: Callable[[messages.Notice], None], is_executing: Callable[[], bool]) -> None:
        # The runner sets these two flags, and each sample resets them.
        self.has_background_output = False
        self.has_executed = False
        self._send_notice, self._is_executing = send_notice, is_executing

    async def run_sampling_loop(self, interval_seconds: float) -> NoReturn:
        cpu_seconds, sampled_at = None, 0.0
        while True:
            await asyncio.sleep(interval_seconds)
            has_output, has_executed = self.has_background_output, self.has_executed
            self.has_background_output = self.has_executed = False
            if self._is_executing():
                cpu_seconds = None
                continue
            previous_cpu_seconds, previous_sampled_at = cpu_seconds, sampled_at
            cpu_seconds, sampled_at = _measure_descendant_cpu_seconds(), time.monotonic()
            threshold_seconds = max(_MIN_CPU_SECONDS, _MIN_CPU_FRACTION * (sampled_at - previous_sampled_at))
            if has_output:
                self._send_notice(messages.BackgroundActivity(cause="Output"))
            elif (
                not has_executed
                and previous_cpu_seconds is not None
                and cpu_seconds - previous_cpu_seconds >= threshold_seconds
            ):
                self._send_notice(messages.BackgroundActivity(cause="Cpu"))
