"""Runs the shell blocks of docs/playbooks.md against a Helm release."""

import sys
from pathlib import Path

from harness.docs.examples import read_examples


class Playbooks:
    """`blocks` contains (heading, code) for each block that has not run yet."""

    def __init__(self, release, session):
        # The first block defines the shell functions that the others call.
        (_, self._preamble), *self.blocks = read_examples("playbooks.md", "sh")
        self._node = node = release.node
        self._environment = {
            "NS": release.namespace,
            "WS": release.workspace,
            "SESSION": session,
            "NODE": node.name,
            "TENANT": "analyst",
            "KERNELYARD_URL": f"http://{release.address}",
            "KERNELYARD_TOKEN": release.token,
            "KERNELYARD_WORKSPACE": release.workspace,
            "PATH": f"{Path(sys.executable).parent}:{node.environment['PATH']}",
        }

    def run_next_block(self, heading_prefix):
        """Runs the first remaining block whose heading starts with `heading_prefix`, and returns its stdout."""
        heading, code = next(block for block in self.blocks if block[0].startswith(heading_prefix))
        self.blocks.remove((heading, code))
        return self._node.run_command("bash", "-ec", self._preamble + code, env=self._environment, timeout=600).stdout

    def run_section(self, heading_prefix):
        """Runs all remaining blocks whose heading starts with `heading_prefix`, and returns their stdout."""
        block_count = sum(heading.startswith(heading_prefix) for heading, _ in self.blocks)
        assert block_count, f"docs/playbooks.md has no remaining block under a heading like {heading_prefix!r}"
        return "".join(self.run_next_block(heading_prefix) for _ in range(block_count))
