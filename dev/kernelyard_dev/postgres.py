"""A Postgres server on loopback, with a password."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from kernelyard_dev.process import DevError, ManagedProcess, find_free_port, load_or_create_secret

_NOBODY_ID = 65534
# Postgres does not run as root. As the user nobody, it needs CAP_DAC_OVERRIDE to access paths under root's home.
_DROP_ROOT_OPTIONS = (
    *(f"--reuid={_NOBODY_ID}", f"--regid={_NOBODY_ID}", "--clear-groups", "--securebits=+no_setuid_fixup"),
    *("--inh-caps=+dac_override", "--ambient-caps=+dac_override"),
)


class Postgres:
    """Initializes a data directory under `root`, and defines the `server` process without starting it."""

    def __init__(self, root: Path, tools_prefix: Path, *options: str) -> None:
        self.port, self.data_directory = find_free_port(), root / "postgres"
        self._bin_directory, self._password_file = tools_prefix / "bin", root / "postgres-password"
        self._password = load_or_create_secret(self._password_file)
        self.setpriv_options = _DROP_ROOT_OPTIONS if os.geteuid() == 0 else ()
        if not self.data_directory.exists():
            self._initialize_data_directory()
        listen_options = ("-h", "127.0.0.1", "-p", str(self.port), "-k", "")
        command = (self._bin_directory / "postgres", "-D", self.data_directory, *listen_options, *options)
        self.server = ManagedProcess("postgres", root, command, self._is_ready, {}, self.setpriv_options, signal.SIGINT)

    def build_url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgresql://kernelyard:{self._password}@127.0.0.1:{port or self.port}/{database}?sslmode=disable"

    def _initialize_data_directory(self) -> None:
        temporary_directory = self.data_directory.with_suffix(".new")
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(0o700)
        if self.setpriv_options:
            os.chown(temporary_directory, _NOBODY_ID, _NOBODY_ID)
        options = ("-U", "kernelyard", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale")
        command = [
            self._bin_directory / "initdb",
            "-D",
            temporary_directory,
            f"--pwfile={self._password_file}",
            *options,
        ]
        result = subprocess.run(
            ["setpriv", *self.setpriv_options, *map(str, command)], capture_output=True, text=True, cwd="/"
        )
        if result.returncode:
            raise DevError(f"initdb failed for {self.data_directory}: {result.stderr}")
        temporary_directory.rename(self.data_directory)

    def _is_ready(self) -> bool:
        return subprocess.call([self._bin_directory / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]) == 0
