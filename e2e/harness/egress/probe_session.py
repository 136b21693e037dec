"""A session with its own profile and pod, whose kernel probes which network destinations are reachable."""

import json
from functools import cached_property

from harness.deployments.deployment import make_unique_name

_PROBE_FUNCTIONS = """
import concurrent.futures, json, os, socket, urllib.request
def can_connect(target):
    with socket.socket() as probe:
        probe.settimeout(0.3)
        return probe.connect_ex(target) == 0
def list_reachable(targets):
    with concurrent.futures.ThreadPoolExecutor(len(targets)) as executor:
        return [target for target, is_open in zip(targets, executor.map(can_connect, targets)) if is_open]
def get_http_status(url):
    try:
        return urllib.request.build_opener().open(url, timeout=20).status
    except OSError as error:
        return getattr(error, "code", str(error))
"""


class ProbeSession:
    """Code that runs in this session can call the functions in _PROBE_FUNCTIONS."""

    def __init__(self, deployment, **profile_spec):
        self.deployment, self._profile_spec = deployment, {"storage": {"mode": "ephemeral"}} | profile_spec
        self.profile = deployment.apply_profile(**self._profile_spec)
        self.name = deployment.client.create_session(make_unique_name("s"), self.profile).name
        deployment.client.submit(self.name, _PROBE_FUNCTIONS)

    def run_code(self, code):
        execution = self.deployment.client.run(self.name, code)
        assert execution.phase == "Completed", execution
        return execution.text

    def evaluate_expression(self, expression):
        """The value must be JSON-serializable."""
        return json.loads(self.run_code(f"print(json.dumps({expression}))"))

    def get_http_status(self, url):
        """Returns the status of a GET request from the kernel, or the error message if there was no response."""
        return self.evaluate_expression(f"get_http_status({url!r})")

    def set_egress(self, **egress):
        self.deployment.apply_profile(self.profile, **self._profile_spec | {"egress": egress})

    def list_reachable(self, *targets):
        """Returns those (host, port) pairs in `targets` that accept a TCP connection from the kernel."""
        return [tuple(target) for target in self.evaluate_expression(f"list_reachable({targets!r})")]

    @cached_property
    def pod_ip(self):
        self.run_code("pass")
        return self.deployment.wait_for_pod(self.name)["status"]["podIP"]

    def get_network_policy(self):
        """Returns the profile's NetworkPolicy, or None if it has none."""
        selector = f"--selector=kernelyard.dev/profile={self.profile}"
        policies = self.deployment.node.list_resources("-n", self.deployment.workspace, "netpol", selector)
        return policies[0] if policies else None
