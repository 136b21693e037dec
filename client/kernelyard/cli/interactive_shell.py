"""Connects the local terminal to a shell in a sandbox. Requires POSIX terminal control."""

import asyncio
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
lazy import termios
lazy import tty

from kernelyard.async_client import AsyncClient
from kernelyard.cli.exit_status import SIGNAL_EXIT_CODE_BASE
from kernelyard.errors import KernelyardError
from kernelyard.resources.terminal import Terminal

_STDIN_FD = 0
_READ_SIZE = 65536
# Ctrl-D ends a program that is reading input. A shell with a line editor misses an early Ctrl-D, so `exit` follows.
_END_OF_INPUT = b"\n\x04exit\n"


@contextmanager
def _enter_raw_mode() -> Iterator[None]:
    if not os.isatty(_STDIN_FD):
        yield
        return
    original_attributes = termios.tcgetattr(_STDIN_FD)
    try:
        tty.setraw(_STDIN_FD, termios.TCSANOW)
        yield
    finally:
        termios.tcsetattr(_STDIN_FD, termios.TCSADRAIN, original_attributes)


def _forward_input(terminal: Terminal, loop: asyncio.AbstractEventLoop) -> None:
    """Runs in a thread, because an event loop cannot poll standard input that is a regular file."""
    with suppress(OSError, RuntimeError):
        while data := os.read(_STDIN_FD, _READ_SIZE):
            asyncio.run_coroutine_threadsafe(terminal.write(data), loop).result()
        asyncio.run_coroutine_threadsafe(terminal.write(_END_OF_INPUT), loop)


async def _relay_terminal(session: str) -> int:
    loop, size = asyncio.get_running_loop(), shutil.get_terminal_size()
    async with AsyncClient() as client, client.terminal(session, rows=size.lines, columns=size.columns) as terminal:

        def send_window_size() -> None:
            size = shutil.get_terminal_size()
            asyncio.run_coroutine_threadsafe(terminal.resize(size.lines, size.columns), loop)

        print(terminal.notice, file=sys.stderr)
        loop.add_signal_handler(signal.SIGWINCH, send_window_size)
        with _enter_raw_mode():
            threading.Thread(target=_forward_input, args=(terminal, loop), daemon=True).start()
            while output := await terminal.read():
                sys.stdout.buffer.write(output)
                sys.stdout.flush()
        exit_code = terminal.exit_code or 0
        # A negative exit code is the number of the signal that terminated the shell.
        return exit_code if exit_code >= 0 else SIGNAL_EXIT_CODE_BASE - exit_code


def run_shell(session: str) -> int:
    """Returns the shell's exit code."""
    if not hasattr(signal, "SIGWINCH"):
        raise KernelyardError(
            "`kernelyard shell` needs a POSIX terminal, which Windows does not have. Run it in WSL, or run one "
            'command with `kernelyard run --session NAME -c "!COMMAND"`.'
        )
    return asyncio.run(_relay_terminal(session))
