"""Runs `kernelyard dev` of any version, and connects to it with the variables in its `env` file."""

import os
import shlex
import signal
import subprocess
from contextlib import contextmanager

import httpx

from kernelyard import Client


class DevStack:
    def __init__(self, environment):
        self.environment = environment
        url, token, workspace = (environment[f"KERNELYARD_{name}"] for name in ("URL", "TOKEN", "WORKSPACE"))
        self.url, self.client = url, Client(url, token, workspace)
        headers = {"Authorization": f"Bearer {token}"}
        self.http = httpx.Client(base_url=f"{url}/v1/workspaces/{workspace}", headers=headers, timeout=90)

    def run_command(self, *command, stdin="", cwd=None, **variables):
        """Returns the standard output. `variables` are added to the environment."""
        environment = self.environment | variables
        result = subprocess.run(command, input=stdin, cwd=cwd, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, f"{command} exited with {result.returncode}:\n{result.stdout}{result.stderr}"
        return result.stdout

    def run_kubectl(self, *arguments, stdin=""):
        return self.run_command(self.environment["KUBECTL"], *arguments, stdin=stdin)


@contextmanager
def run_dev_stack(tree, data_directory, wheel_directory):
    """Runs the code of `tree`. In its sessions, pip uses `wheel_directory` and no package index."""
    command = [tree.python_executable, "-I", "-m", "kernelyard", "dev", "--dir", data_directory, "--port", "0"]
    environment = os.environ | {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheel_directory)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "is ready" in process.stdout.readline(), f"The stack did not start. See {data_directory}/logs."
            assignments = shlex.split((data_directory / "env").read_text())
            stack = DevStack(environment | dict(assignment.split("=", 1) for assignment in assignments))
            try:
                yield stack
            finally:
                stack.client.close()
                stack.http.close()
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=120)
    assert process.returncode == 0
