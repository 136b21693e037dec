"""The benchmark and chaos programs stop every process that they started when they receive SIGTERM."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from harness.polling import wait_until
from harness.releases.source_trees import REPOSITORY


def list_descendants_once_a_kernel_runs(program):
    assert program.poll() is None, f"{program.args} exited with {program.returncode} before it started a kernel."
    descendants = psutil.Process(program.pid).children(recursive=True)
    with suppress(psutil.NoSuchProcess):
        if any("kernelyard_sidecar" in process.cmdline() and process.children() for process in descendants):
            return descendants
    return None


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("arguments", ["chaos --sessions=1", "bench.scale soak"])
def test_sigterm_leaves_no_process(arguments, tmp_path):
    command, environment = [sys.executable, "-m", *arguments.split()], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, cwd=REPOSITORY / "e2e", env=environment) as program:
        try:
            descendants = wait_until(lambda: list_descendants_once_a_kernel_runs(program), 120, "a kernel")
        finally:
            program.terminate()

    assert program.returncode == 128 + signal.SIGTERM
    assert [process for process in descendants if is_alive(process)] == []
