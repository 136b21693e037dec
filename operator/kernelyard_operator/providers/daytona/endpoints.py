"""Resolves a Daytona sandbox's id to the private preview URL through which a replica connects to its sidecar."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import SecretStr

from kernelyard_operator.errors import ProviderError
from kernelyard_operator.providers.daytona.client import DaytonaClient
from kernelyard_operator.sidecar_connector import Endpoint, EndpointResolver
from kernelyard_sidecar.protocol import messages

# A preview token is valid for an hour. Without the cache, each connection attempt would cost three API requests.
_CACHE_SECONDS = 300


@asynccontextmanager
async def open_endpoint_resolver(api_key: SecretStr) -> AsyncIterator[EndpointResolver]:
    cached_endpoints: dict[str, Endpoint] = {}

    async def resolve_endpoint(remote_id: str, should_refresh: bool) -> Endpoint:
        if not should_refresh and remote_id in cached_endpoints:
            return cached_endpoints[remote_id]
        try:
            with client.translate_errors():
                link = await (await client.sdk.get(remote_id)).ports.preview_link(messages.PORT)
        except ProviderError as error:
            raise ConnectionError(error.message) from None
        url = link.url.replace("http", "ws", 1).rstrip("/")
        cached_endpoints[remote_id] = Endpoint(url, {"X-Daytona-Preview-Token": link.token})
        asyncio.get_running_loop().call_later(_CACHE_SECONDS, cached_endpoints.pop, remote_id, None)
        return cached_endpoints[remote_id]

    async with DaytonaClient.open(api_key) as client:
        yield resolve_endpoint
