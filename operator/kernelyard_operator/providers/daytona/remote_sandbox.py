"""A handle of one Daytona sandbox, which keeps its auto-stop timer, labels and network policy current."""

import math
import time

from daytona import v2

from kernelyard_operator.errors import PermanentProviderError, TransientProviderError
from kernelyard_operator.providers.daytona.network_policy import ALLOW_ALL, Policy

# The auto-stop timer is renewed this many times per period, so that most of the period remains during an outage.
RENEWALS_PER_TIMER = 10
_ERROR_REASONS = {"queue_timed_out": "Unschedulable", "boot_timed_out": "StartTimeout"}


class RemoteSandbox:
    def __init__(self, handle: v2.AsyncSandbox, profile_key: tuple[str, str]) -> None:
        """`handle` is kept between polls, because it caches the token for the sandbox's process API."""
        self.handle, self.profile_key, self.first_seen_at = handle, profile_key, time.monotonic()
        self._renewed_at = -math.inf
        self._applied_policy: Policy | None = None

    def check_state(self) -> None:
        """Raises a ProviderError unless the sandbox's state is `started`."""
        handle = self.handle
        match handle.state:
            case "started":
                return
            case "queued":
                raise TransientProviderError("Unschedulable", "Daytona has no capacity for the sandbox yet.")
            case "error":
                reason = _ERROR_REASONS.get(handle.error or "", "SandboxLost")
                raise PermanentProviderError(
                    reason, f"Daytona reports that the sandbox failed: {handle.error or handle.raw_state}."
                )
            case "stopping" | "stopped" | "pausing" | "paused":
                message = "The sandbox was stopped at Daytona, manually or by its timer while no operator renewed it."
                raise PermanentProviderError("SandboxLost", message)
            case "destroying" | "destroyed":
                raise PermanentProviderError("SandboxLost", "The sandbox was deleted at Daytona.")
        raise TransientProviderError("SandboxCreating", f"Daytona reports that the sandbox is {handle.state}.")

    async def renew_timer(self, timer_seconds: int) -> None:
        now = time.monotonic()
        if now - self._renewed_at >= timer_seconds / RENEWALS_PER_TIMER:
            await self.handle.update_lifecycle_policy(timeout_seconds=timer_seconds)
            # Clear the cached policy too, so that it is read again and an edit made at Daytona is reverted.
            self._renewed_at, self._applied_policy = now, None

    async def update_labels(self, labels: dict[str, str]) -> None:
        if not labels.items() <= (self.handle.labels or {}).items():
            await self.handle.set_labels(labels)

    async def apply_policy(self, policy: Policy) -> bool:
        """Updates the network policy if it differs, and returns whether Daytona reports `policy` as applied."""
        if self._applied_policy == policy:
            return True
        self._applied_policy = None
        response = await self.handle.get_network_policy()
        if Policy.from_response(response.desired) != policy:
            response = await self.handle.update_network_policy(
                network_policy=policy.to_request(), if_match=response.etag
            )
        if response.status == "failed":
            raise PermanentProviderError(
                "EgressNotEnforced", f"Daytona could not apply the network policy: {response.error}"
            )
        # A policy that allows everything needs no confirmation, and may have no status.
        if Policy.from_response(response.applied) == policy and (response.status == "applied" or policy == ALLOW_ALL):
            self._applied_policy = policy
        return self._applied_policy is not None
