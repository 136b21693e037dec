"""Verifies that the cluster enforces the sandbox's NetworkPolicy, before any of the session's code runs."""

import asyncio
import time
from pathlib import Path

from kernelyard_sidecar.execution.runner import Runner
from kernelyard_sidecar.protocol import messages

# Concurrent attempts, so that a lost packet or one failed operator replica is not mistaken for enforcement.
_CONNECTION_ATTEMPTS = 3
_MIN_PROBE_SECONDS = 0.03
_RETRY_SECONDS = 0.05


async def _can_connect(host: str, port: int) -> bool:
    try:
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, host, port)
    except OSError:
        return False
    transport.close()
    return True


async def _measure_control_latency(canary: messages.Canary, timeout_seconds: float) -> float | None:
    """Returns the seconds that a connection to `canary.control_port` takes, or None if it fails."""
    started_at = time.monotonic()
    try:
        async with asyncio.timeout(timeout_seconds):
            return time.monotonic() - started_at if await _can_connect(canary.host, canary.control_port) else None
    except TimeoutError:
        return None


async def _is_canary_blocked(canary: messages.Canary, timeout_seconds: float) -> bool | None:
    """Returns None (inconclusive) unless the control port is reachable both before and after the failed attempts."""
    if (latency_seconds := await _measure_control_latency(canary, timeout_seconds)) is None:
        return None
    attempts = [asyncio.create_task(_can_connect(canary.host, canary.port)) for _ in range(_CONNECTION_ATTEMPTS)]
    try:
        await asyncio.wait(attempts, timeout=max(_MIN_PROBE_SECONDS, 4 * latency_seconds))
        is_control_reachable = await _measure_control_latency(canary, timeout_seconds) is not None
        if any(attempt.done() and attempt.result() for attempt in attempts):
            return False
        return is_control_reachable or None
    finally:
        for attempt in attempts:
            attempt.cancel()


async def _probe_enforcement(canary: messages.Canary, operator_connected: asyncio.Event) -> messages.Failure | None:
    """A network plugin applies a new pod's policy after a delay, so this retries for `canary.timeout_seconds`."""
    started_at, unblocked_seconds, inconclusive_seconds = time.monotonic(), 0.0, 0.0
    while True:
        # The operator serves the control port, so an inconclusive probe counts only once the operator is known to run.
        probed_at, is_operator_running = time.monotonic(), operator_connected.is_set()
        # A short timeout and a new connection are faster than TCP, which retransmits a dropped SYN after 1 second.
        timeout_seconds = min(_RETRY_SECONDS + (probed_at - started_at) / 10, 1)
        if is_blocked := await _is_canary_blocked(canary, timeout_seconds):
            return None
        await asyncio.sleep(probed_at + _RETRY_SECONDS - time.monotonic())
        if is_blocked is False:
            unblocked_seconds += time.monotonic() - probed_at
        elif is_operator_running:
            inconclusive_seconds += time.monotonic() - probed_at
        if unblocked_seconds > canary.timeout_seconds:
            return messages.Failure(
                "EgressNotEnforced",
                f"The sandbox reached the canary ({canary.host}, port {canary.port}), which its NetworkPolicy forbids, "
                "so the cluster does not enforce that policy. Install or enable a network plugin that does, such as "
                "Calico or Cilium. To run with no network isolation, set egress.unrestricted in the profile.",
            )
        if inconclusive_seconds > 3 * canary.timeout_seconds:
            return messages.Failure(
                "EgressNotEnforced",
                f"The sandbox cannot reach the canary's control port ({canary.host}, port {canary.control_port}), so "
                "enforcement cannot be verified. Allow traffic from sandboxes to that port of the operator's pods: "
                "check for a firewall, a service mesh or a cluster-wide policy that blocks it.",
            )


async def verify_egress_and_start_kernel(
    runner: Runner,
    canary: messages.Canary,
    files_directory: Path,
    operator_connected: asyncio.Event,
    isolation_verified: asyncio.Event,
) -> None:
    """Kernel startup can run code from the session's files, so it overlaps the probe only if there are none."""

    async def verify_isolation() -> messages.Failure | None:
        if not (failure := await _probe_enforcement(canary, operator_connected)):
            isolation_verified.set()
        return failure

    async with asyncio.TaskGroup() as tasks:
        probe_task = tasks.create_task(verify_isolation(), name="verify isolation")
        has_files = canary.shared_files or any(path.name != "lost+found" for path in files_directory.iterdir())
        if not has_files or not await probe_task:
            await runner.start_kernel()
        if failure := await probe_task:
            runner.failure = failure
            runner.reaper.kill_descendants()
