"""Runs a function in a new process, with limits on its memory and CPU time.

The process pools of anyio and the standard library cannot limit a single call, and do not report why a process died.
"""

import asyncio
import multiprocessing
import os
import resource
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import DupFd
from typing import IO, Any, NamedTuple

import psutil

_NICENESS = 5
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["__main__", "kernelyard_api.worker_preload"])
# Starting a process blocks and polls the other child processes, which is not thread-safe, so one thread does it.
_SUPERVISOR = ThreadPoolExecutor(1, "process-supervisor")


class ProcessLimits(NamedTuple):
    # The limit is in addition to the memory that the process inherits from the fork server.
    memory_bytes: int
    cpu_seconds: int | None = None


class ResourceLimitError(Exception):
    """The function exceeded its ProcessLimits. Time spent queued or descheduled never causes this."""


class _InheritedDescriptor:
    """A file descriptor that unpickles as its duplicate in the process that is being started."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def __reduce__(self) -> tuple[Any, ...]:
        return _detach_descriptor, (DupFd(self._descriptor),)


def _detach_descriptor(duplicate: Any) -> int:
    return int(duplicate.detach())


def _run_child(
    result_pipe: Connection, descriptor: int, limits: ProcessLimits, function: Callable[..., object]
) -> None:
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    max_data_bytes = psutil.Process().memory_info().data + limits.memory_bytes
    resource.setrlimit(resource.RLIMIT_DATA, (max_data_bytes, max_data_bytes))
    if limits.cpu_seconds:
        resource.setrlimit(resource.RLIMIT_CPU, (limits.cpu_seconds, limits.cpu_seconds + 5))
    try:
        with open(descriptor, "r+b") as file:
            file.seek(0)
            result = function(file)
    except MemoryError:
        # Pickling the error could also run out of memory. Native code aborts too, so SIGABRT covers both cases.
        os.abort()
    except Exception as error:
        error.add_note(f"In the worker process:\n{traceback.format_exc()}")
        result_pipe.send((None, error))
    else:
        result_pipe.send((result, None))


def _start_process(process: BaseProcess, child_pipe: Connection, descriptor: int) -> None:
    try:
        process.start()
    finally:
        child_pipe.close()
        os.close(descriptor)


def _kill_process(process: BaseProcess) -> None:
    if process.is_alive():
        process.kill()


def _build_exit_error(process: BaseProcess, limits: ProcessLimits) -> Exception:
    process.join()
    if process.exitcode == -signal.SIGXCPU:
        return ResourceLimitError(f"it needs more than {limits.cpu_seconds} seconds of CPU time")
    if process.exitcode == -signal.SIGABRT:
        return ResourceLimitError(f"it needs more than {limits.memory_bytes >> 20} MiB of memory")
    return RuntimeError(f"A worker process exited with code {process.exitcode} and no result.")


async def run_in_process[Result](
    function: Callable[[IO[bytes]], Result], file: IO[bytes], limits: ProcessLimits
) -> Result:
    """Calls `function(file)` with `file` at offset 0. Cancellation kills the process.

    Pass large input and output through `file`, because the arguments and the result are pickled.
    """
    loop, result_ready = asyncio.get_running_loop(), asyncio.Event()
    file.flush()
    descriptor = os.dup(file.fileno())
    result_pipe, child_pipe = _CONTEXT.Pipe(duplex=False)
    arguments = (child_pipe, _InheritedDescriptor(descriptor), limits, function)
    process = _CONTEXT.Process(target=_run_child, args=arguments, daemon=True)
    loop.add_reader(result_pipe.fileno(), result_ready.set)
    try:
        await asyncio.shield(loop.run_in_executor(_SUPERVISOR, _start_process, process, child_pipe, descriptor))
        await result_ready.wait()
        loop.remove_reader(result_pipe.fileno())
        result: Result
        try:
            result, error = result_pipe.recv()
        except EOFError:
            raise await loop.run_in_executor(_SUPERVISOR, _build_exit_error, process, limits) from None
    finally:
        loop.remove_reader(result_pipe.fileno())
        result_pipe.close()
        _SUPERVISOR.submit(_kill_process, process)
    if error:
        raise error
    return result
