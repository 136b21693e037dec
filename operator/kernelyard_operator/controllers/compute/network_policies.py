"""Keeps each profile's NetworkPolicy and its pods' proxy annotations consistent with its egress rules.

A policy exists while its profile uses the provider, or still has one of the provider's sandboxes.
"""

import logging
from collections.abc import Callable

from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.cluster import kinds
from kernelyard_operator.cluster.kinds import PODS, PROFILES, KubeObject, NamespacedName
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.egress.policies import POLICIES
from kernelyard_operator.egress.policy_manager import PROXY_ANNOTATION, NetworkPolicyManager
from kernelyard_operator.errors import TransientProviderError
from kernelyard_store.compute.egress_rules import (
    delete_unused_egress_rules,
    is_profile_using_provider,
    list_profiles_with_rules,
)

log = logging.getLogger(__name__)

_REQUEUE_SECONDS = 5
# Gives the profile controller time to delete the profile's row.
_PROFILE_DELETION_DELAY_SECONDS = 0.2
_DEFAULT_PROVIDER = ProfileSpec().provider


class NetworkPolicyController:
    def __init__(
        self,
        context: Context,
        provider_name: str,
        policy_manager: NetworkPolicyManager,
        enqueue_profile: Callable[[NamespacedName], None],
    ) -> None:
        """`enqueue_profile` is called with each profile whose readiness may have changed."""
        self._context, self._db, self._kube_client = context, context.db, context.kube_client
        self._provider_name, self._policy_manager = provider_name, policy_manager
        self._enqueue_profile = enqueue_profile
        self.queue: WorkQueue[NamespacedName] = WorkQueue("network_policies", self.reconcile)
        policy_manager.on_proxy_change = self.queue.add_key
        policy_manager.on_selector_change = self._enqueue_workspace
        self._kube_client.add_listener(POLICIES, self._handle_policy_change)
        self._kube_client.add_listener(PODS, self._handle_pod_change)
        self._kube_client.add_listener(PROFILES, self._handle_profile_change)

    def enqueue_address_rules(self) -> None:
        """Enqueues the profiles whose policy and readiness depend on the cluster's addresses."""
        for key in self._policy_manager.profiles_with_address_rules:
            self.queue.add_key(key)
            self._enqueue_profile(key)

    def _enqueue_workspace(self, workspace: str) -> None:
        for key in self._policy_manager.proxy_annotations:
            if key[0] == workspace:
                self.queue.add_key(key)
                self._enqueue_profile(key)

    def _handle_profile_change(self, profile: KubeObject, is_deleted: bool) -> None:
        if is_deleted:
            self.queue.add_key(kinds.get_namespaced_name(profile), _PROFILE_DELETION_DELAY_SECONDS)

    def _handle_policy_change(self, policy: KubeObject, is_deleted: bool) -> None:
        self._enqueue_workspace(policy["metadata"]["namespace"])

    def _handle_pod_change(self, pod: KubeObject, is_deleted: bool) -> None:
        key = (pod["metadata"]["namespace"], kinds.get_label(pod, kinds.PROFILE_LABEL) or "")
        if key in self._policy_manager.proxy_annotations and not is_deleted and self._has_outdated_proxy(pod, key):
            self.queue.add_key(key)

    def _has_outdated_proxy(self, pod: KubeObject, key: NamespacedName) -> bool:
        annotation = pod["metadata"].get("annotations", {}).get(PROXY_ANNOTATION)
        return bool(annotation != self._policy_manager.proxy_annotations[key])

    async def enqueue_all(self) -> None:
        for key in await list_profiles_with_rules(self._db, self._context.accessible_workspaces):
            self.queue.add_key(key)

    async def reconcile(self, key: NamespacedName) -> float | None:
        async with self._policy_manager.workspace_locks[key[0]]:
            profile = await self._kube_client.get_object(PROFILES, *key)
            is_deleted = profile is None
            has_leftover_rules = is_deleted and not await delete_unused_egress_rules(self._db, *key)
            # Check the resource as well as the rows, because a profile's row is written only after its policy.
            provider_name = None if profile is None else profile["spec"].get("provider", _DEFAULT_PROVIDER)
            if provider_name != self._provider_name and not await is_profile_using_provider(
                self._db, *key, provider=self._provider_name
            ):
                await self._policy_manager.delete_policy(key)
                return _REQUEUE_SECONDS if has_leftover_rules else None
        try:
            await self._policy_manager.ensure_policy(key)
        except TransientProviderError as error:
            log.warning("will retry: %s", error, extra={"workspace": key[0], "profile": key[1]})
            return _REQUEUE_SECONDS
        for pod in self._policy_manager.list_profile_pods(key):
            if self._has_outdated_proxy(pod, key):
                annotations = {PROXY_ANNOTATION: self._policy_manager.proxy_annotations[key]}
                await self._kube_client.patch_object(PODS, pod, {"metadata": {"annotations": annotations}})
        return _REQUEUE_SECONDS if is_deleted else None
