"""Creates the objects that the chart cannot render: a random sandbox key, and profiles, which need the CRDs first."""

import asyncio
import secrets
import time
from base64 import b64encode

from kernelyard_crds.common import GROUP
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import PROFILES, Kind, KubeObject
from kernelyard_operator.errors import KubernetesError

_SECRETS = Kind("v1", "Secret", "secrets")
_DECLARED_BY_LABEL = f"{GROUP}/declared-by"
_APPLY_TIMEOUT_SECONDS = 60


async def ensure_key(kube_client: CachedClient, namespace: str, name: str, field: str) -> None:
    """Creates a Secret with a random key. It is immutable, so concurrent and later calls keep the first key."""
    key = b64encode(secrets.token_hex(32).encode()).decode()
    secret = _SECRETS.build_object(namespace, name, immutable=True, data={field: key})
    try:
        await kube_client.api.send_request("APPLY", _SECRETS.build_path(namespace, name), secret)
    except KubernetesError as error:
        if not (error.status == 422 and "immutable" in str(error)):
            raise


async def apply_profiles(kube_client: CachedClient, specs_by_workspace: dict[str, dict[str, KubeObject]]) -> None:
    """Applies the profiles in `specs_by_workspace`, and deletes the chart's other profiles in those workspaces."""
    deadline = time.monotonic() + _APPLY_TIMEOUT_SECONDS
    for workspace, specs_by_name in specs_by_workspace.items():
        while True:
            try:
                await _apply_workspace_profiles(kube_client, workspace, specs_by_name)
                break
            except KubernetesError as error:
                # The CRD and this account's RBAC rules may have been created too recently to be in effect.
                if error.status not in (0, 403, 404) or time.monotonic() > deadline:
                    raise KubernetesError(error.status, f'In the workspace "{workspace}": {error}') from error
                await asyncio.sleep(0.5)


async def _apply_workspace_profiles(
    kube_client: CachedClient, workspace: str, specs_by_name: dict[str, KubeObject]
) -> None:
    for name, spec in specs_by_name.items():
        profile = PROFILES.build_object(workspace, name, {"labels": {_DECLARED_BY_LABEL: "chart"}}, spec=spec)
        await kube_client.api.send_request("APPLY", PROFILES.build_path(workspace, name), profile)
    chart_profiles, _ = await kube_client.fetch_all(PROFILES, workspace, _DECLARED_BY_LABEL)
    for profile in chart_profiles:
        if profile["metadata"]["name"] not in specs_by_name:
            await kube_client.delete_object(PROFILES, profile)
