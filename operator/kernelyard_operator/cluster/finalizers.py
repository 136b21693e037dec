"""Removes all of Kernelyard's finalizers from a workspace."""

import asyncio

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import EXECUTIONS, SESSIONS, Kind, KubeObject, get_namespaced_name, is_deleting
from kernelyard_operator.errors import KubernetesError

_ROLE_BINDINGS = Kind("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")


async def find_held_binding(kube_client: CachedClient, workspace: str, name: str) -> KubeObject | None:
    """Returns the RoleBinding whose finalizer keeps the operator's access while the workspace is being removed.

    Returns None once it is deleted. The API then responds with 403, because this binding grants the read access.
    """
    try:
        return await kube_client.fetch_object(_ROLE_BINDINGS, workspace, name)
    except KubernetesError as error:
        if error.status != 403:
            raise
        return None


async def _remove_finalizers(kube_client: CachedClient, kind: Kind, workspace: str) -> None:
    while True:
        try:
            resources, _ = await kube_client.fetch_all(kind, workspace)
        except KubernetesError as error:
            if error.status != 404:  # the CRD has been deleted
                raise
            return
        try:
            for obj in resources:
                await kube_client.remove_finalizer(kind, obj)
            return
        except KubernetesError as error:
            if error.status not in (404, 409):
                raise
            await asyncio.sleep(0.1)


async def release_workspace(kube_client: CachedClient, binding: KubeObject) -> None:
    """Removes the finalizers of all resources, and then deletes `binding`.

    The binding is last because it grants the access. Removing its finalizer completes its deletion.
    """
    workspace, name = get_namespaced_name(binding)
    for kind in (SESSIONS, EXECUTIONS):
        await _remove_finalizers(kube_client, kind, workspace)
    if not is_deleting(binding):
        binding = await kube_client.api.send_request("DELETE", _ROLE_BINDINGS.build_path(workspace, name))
    if binding["kind"] == _ROLE_BINDINGS.kind:
        await kube_client.remove_finalizer(_ROLE_BINDINGS, binding)
