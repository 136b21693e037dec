"""The Kubernetes objects that publish the cluster's addresses, and how to read each kind."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_network
from typing import Literal

from kernelyard_operator.cluster.kinds import NODES, Kind, KubeObject
from kernelyard_operator.egress.ranges import Network


@dataclass(frozen=True)
class AddressSource:
    kind: Kind
    read_addresses: Callable[[KubeObject], list[str]]
    # A rule for a single address can allow a `cluster` address. No rule allows a `platform` address.
    scope: Literal["cluster", "platform"] = "cluster"
    namespace: str | None = None
    field_selector: str = ""

    def parse_networks(self, obj: KubeObject) -> frozenset[Network]:
        networks = set()
        for address in self.read_addresses(obj):
            # A Node's addresses include host names, and a headless Service's clusterIP is "None".
            with suppress(ValueError):
                networks.add(ip_network(address, strict=False))
        return frozenset(networks)


def _read_node_addresses(node: KubeObject) -> list[str]:
    addresses = [entry["address"] for entry in node.get("status", {}).get("addresses", ())]
    return [*node["spec"].get("podCIDRs", ()), *addresses]


def _read_service_cidrs(service_cidr: KubeObject) -> list[str]:
    return list(service_cidr["spec"].get("cidrs", ()))


def _read_endpoint_addresses(endpoint_slice: KubeObject) -> list[str]:
    return [address for endpoint in endpoint_slice.get("endpoints") or () for address in endpoint["addresses"]]


def _read_pod_addresses(pod: KubeObject) -> list[str]:
    """A terminated pod's address can be reused, and a host-network pod's address is its node's."""
    if pod["status"].get("phase") in ("Succeeded", "Failed") or pod["spec"].get("hostNetwork"):
        return []
    return [entry["ip"] for entry in pod["status"].get("podIPs", ())]


def _read_cluster_ips(service: KubeObject) -> list[str]:
    """Some network plugins evaluate policies before they translate a Service's address to a pod's."""
    return list(service["spec"].get("clusterIPs", ()))


def list_address_sources(platform_namespace: str | None) -> list[AddressSource]:
    endpoint_slices = Kind("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
    sources = [
        AddressSource(NODES, _read_node_addresses),
        AddressSource(endpoint_slices, _read_endpoint_addresses, "cluster", "default", "metadata.name=kubernetes"),
    ]
    # v1 is served from Kubernetes 1.33. Versions 1.31 and 1.32 serve v1beta1 if it is enabled.
    for api_version in ("networking.k8s.io/v1", "networking.k8s.io/v1beta1"):
        sources.append(AddressSource(Kind(api_version, "ServiceCIDR", "servicecidrs"), _read_service_cidrs))
    if platform_namespace:
        sources += [
            AddressSource(Kind("v1", "Pod", "pods"), _read_pod_addresses, "platform", platform_namespace),
            AddressSource(Kind("v1", "Service", "services"), _read_cluster_ips, "platform", platform_namespace),
        ]
    return sources
