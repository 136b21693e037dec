"""Sends requests to the Kubernetes API as plain JSON, each with a timeout."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Self

import aiohttp
import msgspec
import yaml
from kubernetes.aio import client, config

from kernelyard_operator.cluster.kinds import KubeObject
from kernelyard_operator.errors import KubernetesError

_TIMEOUT = aiohttp.ClientTimeout(total=15, connect=3)
_WATCH_SECONDS = 25
_WATCH_TIMEOUT = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 10, connect=3)
_CONTENT_TYPES = {"PATCH": "application/merge-patch+json", "APPLY": "application/apply-patch+yaml"}


class KubernetesClient:
    def __init__(self, api_client: Any) -> None:
        self._client = api_client

    @classmethod
    @asynccontextmanager
    async def open(cls) -> AsyncIterator[Self]:
        configuration = client.Configuration()
        try:
            if "KUBECONFIG" in os.environ or "KUBERNETES_SERVICE_HOST" not in os.environ:
                await config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=configuration)
            else:
                config.load_incluster_config(configuration)
        except (config.ConfigException, yaml.YAMLError) as error:
            advice = "Set KUBECONFIG, or run it in a pod that has a service account"
            raise KubernetesError(0, f"Cannot read a Kubernetes configuration. {advice}. {error}") from error
        async with client.ApiClient(configuration) as api_client:
            yield cls(api_client)

    async def send_request(
        self, method: str, path: str, body: KubeObject | None = None, **query: str | int
    ) -> KubeObject:
        """Returns the decoded response. The pseudo-method APPLY is a server-side apply."""
        with _translate_connection_errors():
            return await _read_reply(await self._start_request(method, path, body, query, _TIMEOUT))

    async def watch_events(self, path: str, **query: str | int) -> AsyncGenerator[KubeObject]:
        """Yields watch events until the server ends the watch. An ERROR event raises KubeError."""
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": _WATCH_SECONDS}
        with _translate_connection_errors():
            response = await self._start_request("GET", path, None, query, _WATCH_TIMEOUT)
            async with response.response as stream:
                if response.status >= 400:
                    await _read_reply(response)
                partial_line = b""
                # Not readline(), whose limit a large Node exceeds.
                async for chunk in stream.content.iter_any():
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    for event in map(msgspec.json.decode, lines):
                        if event["type"] == "ERROR":
                            raise KubernetesError(event["object"]["code"], event["object"]["message"])
                        yield event

    async def _start_request(
        self,
        method: str,
        path: str,
        body: KubeObject | None,
        query: dict[str, str | int],
        timeout: aiohttp.ClientTimeout,
    ) -> Any:
        headers = {"Accept": "application/json", "Content-Type": _CONTENT_TYPES.get(method, "application/json")}
        if method == "APPLY":
            method, query = "PATCH", {"fieldManager": "kernelyard", "force": "true"} | query
        _, url, headers, _, _ = await self._client.param_serialize(
            method, path, query_params=list(query.items()), header_params=headers, auth_settings=["BearerToken"]
        )
        return await self._client.call_api(method, url, headers, body, _request_timeout=timeout)


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientError, OSError) as error:
        raise KubernetesError(0, f"The Kubernetes API is unreachable: {str(error) or 'timed out'}") from error


async def _read_reply(response: Any) -> KubeObject:
    content = await response.read()
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    reply: KubeObject = msgspec.json.decode(content) if is_json else {"message": content.decode(errors="replace")}
    if response.status >= 400:
        raise KubernetesError(response.status, reply.get("message", response.reason))
    return reply
