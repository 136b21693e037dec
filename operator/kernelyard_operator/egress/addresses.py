"""Resolves the addresses of the platform's components, from which network policies are built."""

import asyncio
import re
import socket
import time
from dataclasses import dataclass
from ipaddress import ip_network
from urllib.parse import parse_qs, urlsplit

from kernelyard_operator.egress.ranges import Network
from kernelyard_operator.errors import TransientProviderError
from kernelyard_operator.settings import OperatorSettings, Peer

PROXY_PORT = 3128
_CACHE_SECONDS = 30
_SERVICE_HOST_PATTERN = re.compile(r"^[^.]+\.([^.]+)$|\.([^.]+)\.svc(?:\.|$)")


@dataclass(frozen=True)
class ClusterAddresses:
    # The published pod and Service ranges, and the addresses of nodes and of the Kubernetes API.
    ranges: frozenset[Network] = frozenset()
    # The addresses of the pods and Services in the platform's namespace.
    platform: frozenset[Network] = frozenset()


@dataclass(frozen=True)
class PlatformAddresses:
    settings: OperatorSettings
    # IP addresses instead of host names, because a sandbox may have no DNS access.
    canary: str
    proxy: str | None
    database: list[Network]
    cluster: ClusterAddresses = ClusterAddresses()

    @property
    def blocked_networks(self) -> list[Network]:
        """The networks to exclude from broad egress rules."""
        return [*self.settings.closed_cidrs, *self.database, *self.cluster.ranges, *self.cluster.platform]

    @property
    def database_namespaces(self) -> set[str]:
        """The database's namespaces, if its host is a Service name: NAME.NAMESPACE or NAME.NAMESPACE.svc[.DOMAIN]."""
        matches = (_SERVICE_HOST_PATTERN.search(host) for host in _list_database_hosts(self.settings))
        return {match[1] or match[2] for match in matches if match}

    @property
    def operator_peers(self) -> list[Peer]:
        return self.settings.operator_peers or _build_address_peers(self.canary)

    @property
    def proxy_peers(self) -> list[Peer]:
        return self.settings.proxy_peers or _build_address_peers(self.proxy or "")


def _build_address_peers(address: str) -> list[Peer]:
    return [{"ipBlock": {"cidr": str(ip_network(address))}}]


def _parse_hosts(url: str) -> list[str]:
    """Returns the hosts of a Postgres URL, which may list several in its authority or in `host` parameters."""
    parts = urlsplit(url)
    host_list = ",".join([parts.netloc.rpartition("@")[2], *parse_qs(parts.query).get("host", ())])
    return [host for entry in host_list.split(",") if "%" not in entry and (host := urlsplit(f"//{entry}").hostname)]


def _list_database_hosts(settings: OperatorSettings) -> list[str]:
    return sorted({*_parse_hosts(settings.database_url.get_secret_value()), *_parse_hosts(settings.direct_url)})


class AddressResolver:
    def __init__(self, settings: OperatorSettings) -> None:
        self._settings = settings
        self._cache: dict[str, tuple[float, list[str]]] = {}

    async def _resolve_host(self, host: str) -> list[str]:
        """Resolves `host`, with a cache. If the lookup fails, the previous result is used."""
        resolved_at, addresses = self._cache.get(host, (0.0, []))
        if not addresses or time.monotonic() - resolved_at > _CACHE_SECONDS:
            try:
                address_infos = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
                addresses = sorted({str(entry[4][0]) for entry in address_infos})
            except OSError as error:
                if not addresses:
                    raise TransientProviderError(
                        "ClusterUnavailable", f"The operator cannot resolve {host}: {error}"
                    ) from error
            self._cache[host] = time.monotonic(), addresses
        return addresses

    async def resolve_addresses(self) -> PlatformAddresses:
        settings, hosts = self._settings, _list_database_hosts(self._settings)
        return PlatformAddresses(
            settings,
            canary=(await self._resolve_host(settings.canary_host or settings.operator_host))[0],
            proxy=(await self._resolve_host(settings.proxy_host))[0] if settings.proxy_host else None,
            database=[ip_network(address) for host in hosts for address in await self._resolve_host(host)],
        )
