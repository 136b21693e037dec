"""Starts and stops child processes, and provides their ports and secrets."""

import errno
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


class DevError(Exception):
    """The local stack cannot run. The message is shown to the user without a traceback."""


def find_free_port() -> int:
    """Returns a port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    while True:
        try:
            with socket.create_server(("127.0.0.1", 10000 + secrets.randbelow(22000))) as probe:
                return int(probe.getsockname()[1])
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise DevError(f"Cannot listen on 127.0.0.1: {error.strerror}.") from error


def load_or_create_secret(path: Path, generate_secret: Callable[[], str] = lambda: secrets.token_hex(32)) -> str:
    if not path.exists():
        write_private_file(path, generate_secret())
    return path.read_text()


def write_private_file(path: Path, text: str) -> None:
    """Replaces `path` atomically with a file that only its owner can read."""
    temporary_path = path.with_name(f".{path.name}.new")
    temporary_path.touch(0o600)
    temporary_path.write_text(text)
    temporary_path.rename(path)


@dataclass
class ManagedProcess:
    """A restartable child process that runs in `root`, with a log file and a PID file. `is_ready` is its probe."""

    name: str
    root: Path
    command: Sequence[object]
    is_ready: Callable[[], bool]
    environment: Mapping[str, str] = field(default_factory=dict)
    # Every process runs under setpriv, whose --pdeathsig stops it if the supervisor is killed.
    setpriv_options: Sequence[str] = ()
    stop_signal: signal.Signals = signal.SIGTERM
    process: subprocess.Popen[bytes] | None = None

    @property
    def log_path(self) -> Path:
        return self.root / "logs" / f"{self.name}.log"

    @property
    def pid_file(self) -> Path:
        return self.root / "run" / f"{self.name}.pid"

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        for path in (self.log_path, self.pid_file):
            path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                ["setpriv", *self.setpriv_options, "--pdeathsig", self.stop_signal.name, "--", *map(str, self.command)],
                env={**os.environ, **self.environment},
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        write_private_file(self.pid_file, f"{self.process.pid}\n")

    def wait_until_ready(self, timeout_seconds: float = 120) -> None:
        deadline = time.monotonic() + timeout_seconds
        while not self.is_ready():
            if not self.is_running or time.monotonic() > deadline:
                log_tail = "\n".join(self.log_path.read_text(errors="replace").splitlines()[-12:])
                raise DevError(f"{self.name} did not start. The end of {self.log_path}:\n{log_tail}")
            time.sleep(0.05)

    def stop(self, timeout_seconds: float = 10) -> None:
        if self.process is None:
            return
        self.process.send_signal(self.stop_signal)
        # A process that was suspended with SIGSTOP handles the stop signal only once it continues.
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.pid_file.unlink(missing_ok=True)
