"""Simulates a client-only installation on Windows: no server packages, and no POSIX-only modules or attributes.

Without arguments, imports every module of the client. With arguments, runs them as a `kernelyard` command.
"""

import asyncio
import functools
import importlib
import importlib.metadata
import os
import pkgutil
import select
import signal
import socket
import sys

POSIX_MODULES = "fcntl grp pty pwd readline resource syslog termios tty uvloop".split()  # noqa: SIM905
SERVER_PACKAGES = [f"kernelyard_{name}" for name in ("admin", "api", "crds", "dev", "operator", "sidecar", "store")]
WINDOWS_SIGNALS = {"SIGABRT", "SIGFPE", "SIGILL", "SIGINT", "SIGSEGV", "SIGTERM", "SIG_DFL", "SIG_IGN"}
POSIX_ATTRIBUTES = {
    os: "chown fork getegid geteuid getgid getpgid getuid killpg mkfifo nice openpty register_at_fork setsid uname "
    "O_NOFOLLOW O_NONBLOCK WNOHANG",
    signal: "alarm pause pthread_sigmask setitimer siginterrupt",
    select: "epoll poll",
    socket: "AF_UNIX",
}
# These libraries support Windows, but select their POSIX code on Linux, so they are imported first.
LIBRARIES = ("aiohttp", "mcp.server.mcpserver", "mcp.server.stdio", "msgspec", "rich.progress", "typer", "uuid")


def remove_posix_features():
    for name in LIBRARIES:
        importlib.import_module(name)
    # asyncio needs socketpair, which Windows emulates without AF_UNIX.
    socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
    sys.modules.update(dict.fromkeys([*POSIX_MODULES, *SERVER_PACKAGES]))
    for module, names in POSIX_ATTRIBUTES.items():
        for name in names.split():
            delattr(module, name)
    for name in {name for name in dir(signal) if name.startswith("SIG")} - WINDOWS_SIGNALS:
        delattr(signal, name)
    asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
    importlib.metadata.entry_points = lambda group: []


if __name__ == "__main__":
    remove_posix_features()
    import kernelyard.cli

    if sys.argv[1:]:
        kernelyard.cli.main()
    for module in pkgutil.walk_packages(kernelyard.__path__, "kernelyard."):
        print(importlib.import_module(module.name).__name__)
