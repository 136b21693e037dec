"""Applies a profile's current egress rules to its Daytona sandboxes, including those that are already running."""

import math
import time
from uuid import UUID

from kernelyard_crds.egress import Egress
from kernelyard_operator.egress.addresses import AddressResolver
from kernelyard_operator.errors import PermanentProviderError, ProviderError, TransientProviderError
from kernelyard_operator.providers.daytona import network_policy
from kernelyard_operator.providers.daytona.remote_sandbox import RemoteSandbox
from kernelyard_operator.providers.interface import Sandbox
from kernelyard_store.compute.daytona import DaytonaSandboxState, find_daytona_state, record_daytona_rules
from kernelyard_store.compute.egress_rules import find_egress_rules
from kernelyard_store.db.database import Database


class DaytonaPolicyEnforcer:
    def __init__(self, db: Database, address_resolver: AddressResolver) -> None:
        self._db, self._address_resolver = db, address_resolver
        self._outdated_since: dict[UUID, float] = {}

    async def translate_rules(self, egress: Egress) -> tuple[network_policy.Policy, list[str]]:
        return network_policy.translate_rules(
            egress, (await self._address_resolver.resolve_addresses()).blocked_networks
        )

    async def build_policy(self, sandbox: Sandbox) -> network_policy.Policy:
        rules = await find_egress_rules(self._db, sandbox.workspace, sandbox.profile)
        return (await self.translate_rules(Egress(**rules or {})))[0]

    async def enforce_rules(self, sandbox: Sandbox, remote_sandbox: RemoteSandbox, state: DaytonaSandboxState) -> bool:
        """Applies the current rules, and returns whether they are in effect.

        It records the result, because executions are dispatched only while the recorded rules equal the profile's.
        """
        rules = await find_egress_rules(self._db, sandbox.workspace, sandbox.profile) or {}
        is_applied = await remote_sandbox.apply_policy((await self.translate_rules(Egress(**rules)))[0])
        if state.applied_rules != (rules if is_applied else None):
            await record_daytona_rules(self._db, sandbox.id, applied_rules=rules if is_applied else None)
        if is_applied:
            self.reset_timer(sandbox.id)
        return is_applied

    async def escalate_error(self, sandbox: Sandbox, error: TransientProviderError) -> ProviderError:
        """Returns `error`, or a permanent error once the sandbox has had outdated rules for `timeouts.unreachable`."""
        state = await find_daytona_state(self._db, sandbox.id)
        rules = await find_egress_rules(self._db, sandbox.workspace, sandbox.profile) or {}
        if state is None or state.applied_rules == rules:
            self.reset_timer(sandbox.id)
            return error
        await record_daytona_rules(self._db, sandbox.id, applied_rules=None)
        now, timeout_seconds = time.monotonic(), sandbox.spec.timeouts.unreachable
        if now - self._outdated_since.setdefault(sandbox.id, now) < timeout_seconds:
            return error
        return PermanentProviderError(
            "EgressNotEnforced", f"The egress rules were not applied in {timeout_seconds:g} seconds. {error.message}"
        )

    def get_outdated_seconds(self, sandbox_id: UUID) -> float:
        """Returns how long the sandbox has had outdated rules.

        If the rules are current, returns infinity, for which the caller selects its longest poll interval.
        """
        return time.monotonic() - self._outdated_since.get(sandbox_id, -math.inf)

    def reset_timer(self, sandbox_id: UUID) -> None:
        self._outdated_since.pop(sandbox_id, None)
