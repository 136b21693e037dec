"""Checks whether Kernelyard's CustomResourceDefinitions are installed."""

from kernelyard_crds.common import GROUP
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import DEFINITIONS, EXECUTIONS, PROFILES, SESSIONS, Kind, is_deleting


def _format_crd_name(kind: Kind) -> str:
    return f"{kind.plural}.{GROUP}"


async def list_missing_crds(kube_client: CachedClient) -> list[str]:
    names = map(_format_crd_name, (PROFILES, SESSIONS, EXECUTIONS))
    return [name for name in names if await kube_client.fetch_object(DEFINITIONS, None, name) is None]


async def is_uninstalling(kube_client: CachedClient, kind: Kind) -> bool:
    """Returns whether the CRD of `kind` is deleted or being deleted.

    Kubernetes then deletes all its resources. That must not delete their sessions or cancel their executions.
    """
    definition = await kube_client.fetch_object(DEFINITIONS, None, _format_crd_name(kind))
    return definition is None or is_deleting(definition)
