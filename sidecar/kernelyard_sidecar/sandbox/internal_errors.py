"""Describes an unexpected exception in the sidecar or the kernel, for the sandbox's log and the operator's."""

import sys
import traceback

_MAX_TRACEBACK_CHARACTERS = 8000


class KernelError(Exception):
    """The built-in kernel raised an exception outside a cell's code. The argument is the kernel's traceback."""


def log_traceback(error: BaseException) -> str:
    """Prints the traceback, and returns its end for the operator, because the sandbox's log is deleted with it."""
    text = "".join(traceback.format_exception(error)).encode(errors="replace").decode()
    print(text, file=sys.stderr, flush=True)
    return text[-_MAX_TRACEBACK_CHARACTERS:]


def describe_internal_error(error: BaseException) -> str:
    return f"Kernelyard's sidecar had an internal error ({type(error).__name__}). The server log has the traceback."
