"""Runs the node tests on a single-node kind cluster. It needs root, to enter the node's network namespace."""

import json
import subprocess
from contextlib import contextmanager

from harness.node.base import Node
from kernelyard_dev.process import write_private_file

CONTEXT_PREFIX = "kind-kernelyard-test"


def get_context_error(context):
    """Returns an error message unless `context` names a test cluster. Tests cordon the node and stop its kubelet."""
    if context.startswith(CONTEXT_PREFIX):
        return None
    return (
        f'KERNELYARD_TEST_CONTEXT is "{context}", but it must begin with {CONTEXT_PREFIX}, because the tests disrupt '
        f"the cluster. Run `kind create cluster --name {CONTEXT_PREFIX.removeprefix('kind-')}`."
    )


class KindNode(Node):
    def __init__(self, root, context):
        super().__init__(root)
        self._context, self.name = context, f"{context.removeprefix('kind-')}-control-plane"

    def start(self):
        container = json.loads(subprocess.check_output(["docker", "inspect", self.name]))[0]
        self.pid = container["State"]["Pid"]
        self.address = container["NetworkSettings"]["Networks"]["kind"]["IPAddress"]
        arguments = ("config", "view", "--minify", "--flatten", "--output=json", f"--context={self._context}")
        config = json.loads(subprocess.check_output([self.kubectl_path, *arguments]))
        self.port, self.url = 6443, f"https://{self.address}:6443"
        config["clusters"][0]["cluster"]["server"] = self.url
        write_private_file(self.kubeconfig, json.dumps(config))
        self.install_crds()
        return self

    def _build_node_command(self, *command):
        return ["docker", "exec", "--interactive", self.name, *command]

    @contextmanager
    def stop_kubelet(self):
        subprocess.check_call(self._build_node_command("systemctl", "stop", "kubelet"))
        try:
            yield
        finally:
            subprocess.check_call(self._build_node_command("systemctl", "start", "kubelet"))
