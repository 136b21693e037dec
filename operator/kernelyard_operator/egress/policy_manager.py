"""Writes each profile's NetworkPolicy from its stored egress rules, and validates a profile's rules."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from uuid import UUID

from kernelyard_crds.egress import Egress
from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.cluster import kinds
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import PODS, KubeObject, NamespacedName
from kernelyard_operator.egress import policies, policy_overlap
from kernelyard_operator.egress.addresses import AddressResolver, PlatformAddresses
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.egress.policies import POLICIES
from kernelyard_operator.errors import PermanentProviderError
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.compute.egress_rules import find_egress_rules, upsert_egress_rules
from kernelyard_store.db.database import Database

# The proxy variables, as JSON. A pod mounts this annotation as a file, so that a running kernel sees changes.
PROXY_ANNOTATION = "egress.kernelyard.dev/proxy"
_PER_SANDBOX_LABELS = (kinds.SANDBOX_LABEL, kinds.SESSION_LABEL, kinds.SESSION_ID_LABEL)


class NetworkPolicyManager:
    """Each `key` is a profile's workspace and name."""

    def __init__(
        self,
        settings: OperatorSettings,
        db: Database,
        kube_client: CachedClient,
        installation_id: UUID,
        discovery: AddressDiscovery,
    ) -> None:
        self._db, self._kube_client, self._installation_id = db, kube_client, installation_id
        self._address_resolver, self._discovery = AddressResolver(settings), discovery
        # Rules are read and applied under the workspace's lock, so that older rules never overwrite newer ones.
        self.workspace_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        # The current value of PROXY_ANNOTATION for each profile that has a policy.
        self.proxy_annotations: dict[NamespacedName, str] = {}
        # The profiles whose policies depend on the cluster's addresses.
        self.profiles_with_address_rules: set[NamespacedName] = set()
        # NetworkPolicyController sets both callbacks. `on_selector_change` is called with a workspace's name.
        self.on_proxy_change: Callable[[NamespacedName], None] = lambda key: None
        self.on_selector_change: Callable[[str], None] = lambda workspace: None

    async def ensure_policy(self, key: NamespacedName) -> tuple[PlatformAddresses, str]:
        """Creates or updates the profile's policy. Returns the addresses that it uses, and the proxy annotation."""
        workspace, profile = key
        addresses = await self._address_resolver.resolve_addresses()
        async with self.workspace_locks[workspace]:
            egress = Egress(**await find_egress_rules(self._db, workspace, profile) or {})
            await self._write_policy(policies.build_default_deny_policy(self._installation_id, workspace))
            if egress.cidrs or egress.internet:
                self.profiles_with_address_rules.add(key)
                addresses = replace(addresses, cluster=self._discovery.get_addresses())
            else:
                self.profiles_with_address_rules.discard(key)
            await self._write_policy(policies.build_profile_policy(self._installation_id, *key, egress, addresses))
            self.proxy_annotations[key] = json.dumps(policies.build_proxy_variables(egress, addresses))
            return addresses, self.proxy_annotations[key]

    async def admit_profile(self, key: NamespacedName, spec: ProfileSpec) -> None:
        """Stores and applies the valid rules of `spec`, and then raises PermanentProviderError for any problem.

        In this order, an edit that removes access takes effect even if the profile is rejected.
        """
        workspace, profile = key
        previous_proxy_json = self.proxy_annotations.get(key)
        async with self.workspace_locks[workspace]:
            await upsert_egress_rules(self._db, workspace, profile, rules=spec.egress.model_dump(mode="json"))
        addresses, proxy_json = await self.ensure_policy(key)
        if proxy_json != previous_proxy_json:
            self.on_proxy_change(key)
        if rule_errors := policies.list_rule_errors(workspace, spec.egress, addresses):
            raise PermanentProviderError("EgressRefused", " ".join(rule_errors))
        policy = policies.build_profile_policy(self._installation_id, workspace, profile, spec.egress, addresses)
        if names := self._list_overlapping_policies(key, spec, policy):
            raise PermanentProviderError(
                "EgressWidened",
                f"Another NetworkPolicy gives this profile's sandboxes more access: {', '.join(names)}. Add "
                f"{{key: {kinds.SANDBOX_LABEL}, operator: DoesNotExist}} to its podSelector's matchExpressions.",
            )

    async def delete_policy(self, key: NamespacedName) -> None:
        """The caller must hold the workspace's lock."""
        workspace, profile = key
        self.proxy_annotations.pop(key, None)
        self.profiles_with_address_rules.discard(key)
        policy_name = policies.format_policy_name(self._installation_id, profile)
        if policy := await self._kube_client.get_object(POLICIES, workspace, policy_name):
            await self._kube_client.delete_object(POLICIES, policy)

    def list_profile_pods(self, key: NamespacedName) -> list[KubeObject]:
        workspace, profile = key
        labels = self._build_labels(profile)
        return [
            pod
            for pod in self._kube_client.list_cached(PODS)
            if pod["metadata"]["namespace"] == workspace and labels.items() <= pod["metadata"]["labels"].items()
        ]

    def _build_labels(self, profile: str) -> dict[str, str]:
        return {kinds.INSTALLATION_LABEL: str(self._installation_id), kinds.PROFILE_LABEL: profile}

    async def _write_policy(self, desired: KubeObject) -> None:
        workspace, name = kinds.get_namespaced_name(desired)
        current = await self._kube_client.get_object(POLICIES, workspace, name)
        if current is None:
            await self._kube_client.create_object(POLICIES, desired)
        elif current["spec"] != desired["spec"]:
            await self._kube_client.replace_object(POLICIES, desired | {"metadata": current["metadata"]})
            # The old selector may have matched other profiles' pods, and this client's writes call no listener.
            if current["spec"].get("podSelector") != desired["spec"]["podSelector"]:
                self.on_selector_change(workspace)

    def _list_overlapping_policies(self, key: NamespacedName, spec: ProfileSpec, own_policy: KubeObject) -> list[str]:
        workspace, profile = key
        labels = {**spec.labels, **self._build_labels(profile)}
        # The labels of a future claimed sandbox, of a future warm sandbox, and of each existing pod.
        sandbox_labels: list[policy_overlap.Labels] = [
            {**labels, **dict.fromkeys(_PER_SANDBOX_LABELS)},
            {**labels, kinds.SANDBOX_LABEL: None},
            *(pod["metadata"]["labels"] for pod in self.list_profile_pods(key)),
        ]
        return sorted(
            policy["metadata"]["name"]
            for policy in self._kube_client.list_cached(POLICIES)
            if policy["metadata"]["namespace"] == workspace
            and policy_overlap.grants_extra_access(policy, own_policy, sandbox_labels)
        )
