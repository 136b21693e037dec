"""Finds, watches and kills the processes of a local sandbox."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Self
from uuid import UUID

import msgspec
import psutil

# Every process of a sandbox inherits this variable, which identifies them even after the sidecar was killed.
SANDBOX_ID_VARIABLE = "KERNELYARD_SANDBOX"
_EXIT_POLL_SECONDS = 0.25


class SidecarRecord(msgspec.Struct):
    """A started sidecar. `since`, its start time in seconds after boot, distinguishes it from a reuse of `pid`."""

    pid: int
    since: float
    address: str

    @classmethod
    def from_pid(cls, pid: int, address: str) -> Self:
        return cls(pid, _get_start_seconds(psutil.Process(pid)), address)

    def find_process(self) -> psutil.Process | None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if process.status() != psutil.STATUS_ZOMBIE and abs(_get_start_seconds(process) - self.since) < 1.5:
                return process
        return None


class ExitWatcher:
    """Polls, because many Python builds lack pidfd_open, and an adopted sidecar is not a child to wait for."""

    def __init__(self) -> None:
        self._callbacks: dict[int, Callable[[], None]] = {}

    def watch_process(self, pid: int, on_exit: Callable[[], None]) -> None:
        """Keeps the first callback that was given for `pid`."""
        if not self._callbacks:
            asyncio.get_running_loop().call_later(_EXIT_POLL_SECONDS, self._poll_processes)
        self._callbacks.setdefault(pid, on_exit)

    def _poll_processes(self) -> None:
        callbacks = [self._callbacks.pop(pid) for pid in list(self._callbacks) if _has_exited(pid)]
        if self._callbacks:
            asyncio.get_running_loop().call_later(_EXIT_POLL_SECONDS, self._poll_processes)
        for on_exit in callbacks:
            on_exit()


def _has_exited(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _get_start_seconds(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _find_sandbox_processes(sandbox_id: UUID) -> list[psutil.Process]:
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-2:] == ["kernelyard_sidecar", str(sandbox_id)]:
                processes += [*process.children(recursive=True), process]
            elif process.environ().get(SANDBOX_ID_VARIABLE) == str(sandbox_id):
                processes.append(process)
    return processes


def _find_process_tree(record: SidecarRecord | None) -> list[psutil.Process]:
    if sidecar := record and record.find_process():
        with suppress(psutil.NoSuchProcess):
            # Suspend it, so that it cannot start a kernel between this listing and the kill.
            sidecar.suspend()
            return [*sidecar.children(recursive=True), sidecar]
    return []


def kill_sandbox_processes(sandbox_id: UUID, record: SidecarRecord | None = None) -> None:
    """Kills all processes of the sandbox.

    During exec a process has no visible arguments or environment, so only `record` finds a new sidecar reliably.
    """
    while processes := _find_process_tree(record) or _find_sandbox_processes(sandbox_id):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
