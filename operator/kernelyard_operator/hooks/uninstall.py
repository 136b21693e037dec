"""Deletes sandbox pods and removes finalizers after the operator is uninstalled. Rows, files and resources stay."""

import asyncio

from kernelyard_operator.cluster import finalizers
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import PODS, Kind, is_deleting

_DEPLOYMENTS = Kind("apps/v1", "Deployment", "deployments")


async def release_workspaces(
    kube_client: CachedClient, workspaces: list[str], binding_name: str, keep_sandboxes: bool
) -> None:
    for workspace in workspaces:
        if binding := await finalizers.find_held_binding(kube_client, workspace, binding_name):
            for pod in [] if keep_sandboxes else (await kube_client.fetch_all(PODS, workspace))[0]:
                await kube_client.delete_object(PODS, pod)
            await finalizers.release_workspace(kube_client, binding)


async def wait_for_operator_removal(
    kube_client: CachedClient, namespace: str, deployment_name: str, selector: str
) -> bool:
    """Waits until the operator's pods have exited, since they would add the finalizers again.

    Returns False at once if the operator's Deployment exists and is not being deleted.
    """
    while True:
        deployment = await kube_client.fetch_object(_DEPLOYMENTS, namespace, deployment_name)
        if deployment and not is_deleting(deployment):
            return False
        if not (await kube_client.fetch_all(PODS, namespace, selector))[0]:
            return True
        await asyncio.sleep(0.5)
