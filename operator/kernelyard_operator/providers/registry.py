"""Creates the providers that the settings enable. Other code uses them only through the Provider interface."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NoReturn
from uuid import UUID

from pydantic import SecretStr

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.egress.policy_manager import NetworkPolicyManager
from kernelyard_operator.providers import daytona
from kernelyard_operator.providers.interface import Provider
from kernelyard_operator.providers.local.provider import LocalProvider
from kernelyard_operator.providers.pod.egress import EgressRestrictedPodProvider
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.sidecar_connector import SidecarConnector
from kernelyard_store.db.database import Database


def _get_daytona_key(settings: OperatorSettings) -> SecretStr | None:
    """Returns None also if the key is not a valid header value. The SDK's error would stop the other providers."""
    api_key = settings.daytona_api_key.get_secret_value().strip() if settings.daytona_api_key else ""
    return SecretStr(api_key) if api_key and api_key.isascii() and api_key.isprintable() else None


async def _raise_missing_daytona_key(remote_id: str, should_refresh: bool) -> NoReturn:
    raise ConnectionError("This replica has no Daytona API key.")


def describe_missing_provider(name: str, enabled_names: Iterable[str], settings: OperatorSettings) -> str:
    """Returns the error message for a profile whose provider is not enabled."""
    if name == "daytona" and settings.daytona_api_key is not None:
        return (
            "The Daytona API key is blank, or is not one line of printable ASCII. "
            "Correct the Secret in the chart's daytona.existingSecret, and restart the operator."
        )
    if name == "daytona":
        return "The operator has no Daytona API key. Set the chart's daytona.existingSecret to a Secret that has one."
    return f'This installation has no provider "{name}". Its providers are: {", ".join(sorted(enabled_names))}.'


@asynccontextmanager
async def open_sidecar_connector(settings: OperatorSettings) -> AsyncIterator[SidecarConnector]:
    if (api_key := _get_daytona_key(settings)) is None:
        yield SidecarConnector(settings, {daytona.ADDRESS_SCHEME: _raise_missing_daytona_key})
        return
    from kernelyard_operator.providers.daytona.endpoints import open_endpoint_resolver

    async with open_endpoint_resolver(api_key) as resolve_endpoint:
        yield SidecarConnector(settings, {daytona.ADDRESS_SCHEME: resolve_endpoint})


@asynccontextmanager
async def open_providers(
    settings: OperatorSettings,
    db: Database,
    kube_client: CachedClient,
    installation_id: UUID,
    discovery: AddressDiscovery,
    on_sandbox_change: Callable[[UUID], None],
) -> AsyncIterator[dict[str, Provider]]:
    """Yields the providers by name. They call `on_sandbox_change` with the id of a sandbox to observe again."""
    policy_manager = NetworkPolicyManager(settings, db, kube_client, installation_id, discovery)
    pod_provider = EgressRestrictedPodProvider(
        settings, kube_client, installation_id, policy_manager, on_sandbox_change
    )
    providers: dict[str, Provider] = {"pod": pod_provider}
    if settings.local_dir is not None:
        providers["local"] = LocalProvider(settings.local_dir, installation_id, on_sandbox_change)
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
        if (api_key := _get_daytona_key(settings)) is not None:
            from kernelyard_operator.providers.daytona.client import DaytonaClient
            from kernelyard_operator.providers.daytona.provider import DaytonaProvider

            client = await stack.enter_async_context(DaytonaClient.open(api_key))
            providers["daytona"] = DaytonaProvider(client, settings, db, installation_id, on_sandbox_change)
        poll_task = tasks.create_task(pod_provider.nodes.run_poll_loop(), name="nodes")
        yield providers
        poll_task.cancel()
