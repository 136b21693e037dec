"""Watches the cluster's own addresses. Every replica does, because every replica serves the proxy's configuration."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from http import HTTPStatus

from kernelyard_operator import metrics
from kernelyard_operator.cluster.cached_client import CachedClient, get_resource_version
from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.egress.address_sources import AddressSource, list_address_sources
from kernelyard_operator.egress.addresses import ClusterAddresses
from kernelyard_operator.egress.ranges import Network
from kernelyard_operator.error_handling import REPLICA, isolate_internal_errors
from kernelyard_operator.errors import KubernetesError, TransientProviderError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
# A resource kind that the cluster does not serve is retried at this interval, because an upgrade of Kubernetes can add
# it.
_MISSING_KIND_RETRY_SECONDS = 60


class AddressDiscovery:
    def __init__(self, api: KubernetesClient, platform_namespace: str | None) -> None:
        self._api, self._sources = api, list_address_sources(platform_namespace)
        # By source and object name. A source is absent until it has been listed, and keeps its entries in an outage.
        self._networks: dict[AddressSource, dict[str, frozenset[Network]]] = {}
        self._failures: dict[AddressSource, str] = {}
        self._subscribers: list[Callable[[], None]] = []
        self._error_counter = metrics.RECONCILE_ERRORS.labels("address_discovery")

    def get_addresses(self) -> ClusterAddresses:
        """Raises TransientProviderError until every source has been listed.

        A partial result would leave some of the cluster's addresses reachable from sandboxes.
        """
        networks: dict[str, set[Network]] = {"cluster": set(), "platform": set()}
        for source in self._sources:
            if source not in self._networks:
                message = f"The operator has not listed {source.kind.plural} yet, whose addresses must be blocked."
                raise TransientProviderError(
                    "ClusterUnavailable", f"{message} {self._failures.get(source, '')}".strip()
                )
            networks[source.scope].update(*self._networks[source].values())
        return ClusterAddresses(frozenset(networks["cluster"]), frozenset(networks["platform"]))

    @contextmanager
    def subscribe_callback(self, callback: Callable[[], None]) -> Iterator[None]:
        """Calls `callback` after each change of the addresses."""
        self._subscribers.append(callback)
        try:
            yield
        finally:
            self._subscribers.remove(callback)

    async def run_watches(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for source in self._sources:
                tasks.create_task(self._run_watch_loop(source), name=f"discover {source.kind.plural}")

    async def _run_watch_loop(self, source: AddressSource) -> None:
        while True:
            delay = _RETRY_SECONDS
            try:
                with isolate_internal_errors(REPLICA, kind=source.kind.kind):
                    await self._list_and_watch(source)
            except KubernetesError as error:
                if error.status == HTTPStatus.NOT_FOUND and source.kind.kind == "ServiceCIDR":
                    self._set_networks(source, {})
                    delay = _MISSING_KIND_RETRY_SECONDS
                elif error.status == HTTPStatus.GONE:  # the resourceVersion was compacted
                    delay = 0
                else:
                    self._record_failure(source, error)
            await asyncio.sleep(delay)

    async def _list_and_watch(self, source: AddressSource) -> None:
        items, resource_version = await CachedClient(self._api).fetch_all(
            source.kind, source.namespace, field_selector=source.field_selector
        )
        self._set_networks(source, {item["metadata"]["name"]: source.parse_networks(item) for item in items})
        self._failures.pop(source, None)
        del items
        while True:
            events = self._api.watch_events(
                source.kind.build_path(source.namespace),
                fieldSelector=source.field_selector,
                resourceVersion=resource_version,
            )
            async with aclosing(events):
                async for event in events:
                    obj, networks = event["object"], dict(self._networks[source])
                    resource_version = get_resource_version(obj)
                    if event["type"] == "DELETED":
                        networks.pop(obj["metadata"]["name"], None)
                    elif event["type"] != "BOOKMARK":
                        networks[obj["metadata"]["name"]] = source.parse_networks(obj)
                    self._set_networks(source, networks)

    def _set_networks(self, source: AddressSource, networks: dict[str, frozenset[Network]]) -> None:
        if self._networks.get(source) != networks:
            self._networks[source] = networks
            for callback in self._subscribers:
                callback()

    def _record_failure(self, source: AddressSource, error: KubernetesError) -> None:
        self._error_counter.inc()
        if self._failures.get(source) != str(error):
            self._failures[source] = str(error)
            log.warning("cannot watch the cluster's addresses: %s", error, extra={"kind": source.kind.kind})
