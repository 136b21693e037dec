"""The faults of a chaos run. A stopped server is restarted, and an outage ends, before its fault returns."""

import signal
import time
from contextlib import suppress

import psutil

from harness.deployments.fault_injection import LEASE_SECONDS, restart_server, suspend_process


class FaultInjector:
    """Injects every kind of fault once, in random order, before it repeats any, so that a short run covers them all."""

    def __init__(self, deployment, random):
        self._deployment, self._random, self._pending_fault_names = deployment, random, []

    def inject_next_fault(self):
        """Returns the name of the fault."""
        deployment = self._deployment
        operator, api = self._random.choice(deployment.operators), self._random.choice(deployment.apis)
        duration_seconds, sidecar_fraction = self._random.uniform(0.1, 0.8), self._random.random()
        faults = {
            "operator killed": lambda: _restart_and_wait(operator, signal.SIGKILL),
            "operator shut down": lambda: _restart_and_wait(operator, signal.SIGTERM),
            "operator suspended": lambda: _suspend_for(operator.process, LEASE_SECONDS + duration_seconds),
            "API killed": lambda: _restart_and_wait(api, signal.SIGKILL),
            "API suspended": lambda: _suspend_for(api.process, duration_seconds),
            # SIGQUIT is Postgres's immediate shutdown, after which it starts with crash recovery.
            "database killed": lambda: _restart_and_wait(deployment.postgres.server, signal.SIGQUIT),
            "database disconnected": lambda: _block_for(deployment.database_proxy, duration_seconds),
            "database half-open": deployment.database_proxy.stall_connections,
            "Kubernetes disconnected": lambda: _block_for(deployment.cluster_proxy, duration_seconds),
            "kernel killed": lambda: self._apply_to_sidecar(sidecar_fraction, _kill_children),
            "sidecar killed": lambda: self._apply_to_sidecar(sidecar_fraction, psutil.Process.kill),
            "sidecar suspended": lambda: self._apply_to_sidecar(
                sidecar_fraction, lambda sidecar: _suspend_for(sidecar, duration_seconds)
            ),
        }
        self._pending_fault_names = self._pending_fault_names or self._random.sample(list(faults), len(faults))
        fault_name = self._pending_fault_names.pop()
        faults[fault_name]()
        return fault_name

    def _apply_to_sidecar(self, fraction, action):
        """Calls `action` with a sidecar process of this deployment, and waits for one if none is running.

        `fraction`, from 0 to 1, selects the sandbox by its relative position among the sorted sandbox ids.
        """
        while True:
            sandbox_ids = sorted(
                path.parent.name for path in self._deployment.root.glob("local/sandboxes/*/*/launched")
            )
            if sandbox_ids:
                expected_arguments = ["kernelyard_sidecar", sandbox_ids[int(fraction * len(sandbox_ids))]]
                for process in psutil.process_iter(["cmdline"]):
                    if (process.info["cmdline"] or [])[-2:] == expected_arguments:
                        with suppress(psutil.NoSuchProcess):
                            action(process)
                            return
            time.sleep(0.1)


def _kill_children(process):
    for child in process.children():
        child.kill()


def _restart_and_wait(server, stop_signal):
    restart_server(server, stop_signal)
    server.wait_until_ready()


def _block_for(proxy, duration_seconds):
    proxy.block_connections()
    time.sleep(duration_seconds)
    proxy.unblock_connections()


def _suspend_for(process, duration_seconds):
    with suspend_process(process):
        time.sleep(duration_seconds)
