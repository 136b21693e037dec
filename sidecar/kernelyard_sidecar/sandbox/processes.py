"""Process management for the sidecar, which is the init process of its sandbox."""

import asyncio
import ctypes
import os
import re
import signal
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 4, 36
# For cgroup v2 and v1.
_OOM_COUNTER_FILES = (Path("/sys/fs/cgroup/memory.events"), Path("/sys/fs/cgroup/memory/memory.oom_control"))
# A process with much memory can exit this long after its kill is counted.
_OOM_SAMPLE_SECONDS = 2


def configure_sidecar_process() -> None:
    """Makes this process adopt orphans, and hides its memory and descriptors from cells, which run as the same user."""
    prctl = ctypes.CDLL(None, use_errno=True).prctl
    for option, value in ((_PR_SET_DUMPABLE, 0), (_PR_SET_CHILD_SUBREAPER, 1)):
        if prctl(option, ctypes.c_ulong(value), ctypes.c_ulong(0), ctypes.c_ulong(0), ctypes.c_ulong(0)):
            raise OSError(ctypes.get_errno(), f"prctl({option}, {value}) failed")


class ChildReaper:
    """Reaps every child process, including adopted orphans, and reports the exits of watched ones."""

    def __init__(self) -> None:
        self._exit_callbacks: dict[int, Callable[[int], None]] = {}
        loop = asyncio.get_running_loop()
        # uvloop's add_signal_handler reserves SIGCHLD for asyncio subprocesses, which the sidecar does not use.
        signal.signal(signal.SIGCHLD, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(self._reap_children))

    def watch_process(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """`on_exit` receives the exit code, or the negated signal number."""
        self._exit_callbacks[pid] = on_exit

    def _reap_children(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if on_exit := self._exit_callbacks.pop(pid, None):
                    on_exit(os.waitstatus_to_exitcode(wait_status))

    def kill_descendants(self) -> None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()


class OomKillMonitor:
    """Detects a recent out-of-memory kill. An older one ended a child process and does not explain a kernel's exit."""

    def __init__(self, own_cgroup: bool, machine_counters: str | None = None) -> None:
        """The parameters are the Config fields of the same names."""
        paths = (Path(machine_counters),) if machine_counters else _OOM_COUNTER_FILES if own_cgroup else ()
        self._counter_file = next((path for path in paths if path.exists()), None)
        self._samples = deque([self._read_kill_count()] * 2, maxlen=2)
        if self._counter_file:
            self._sample_kill_count()

    def _read_kill_count(self) -> int:
        match = self._counter_file and re.search(r"^oom_kill (\d+)$", self._counter_file.read_text(), re.MULTILINE)
        return int(match[1]) if match else 0

    def _sample_kill_count(self) -> None:
        self._samples.append(self._read_kill_count())
        asyncio.get_running_loop().call_later(_OOM_SAMPLE_SECONDS, self._sample_kill_count)

    def has_recent_kill(self) -> bool:
        return self._read_kill_count() > self._samples[0]


def is_signal_ignored(pid: int, signal_number: int) -> bool:
    with suppress(OSError):
        if match := re.search(rb"^SigIgn:\s+([0-9a-f]+)$", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE):
            return bool(int(match[1], 16) >> (signal_number - 1) & 1)
    return False


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exit code {exit_code}"
    with suppress(ValueError):
        return f"signal {signal.Signals(-exit_code).name}"
    return f"signal {-exit_code}"
