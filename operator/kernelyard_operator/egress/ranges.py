"""The address ranges that broad egress rules exclude."""

from collections.abc import Iterable
from ipaddress import IPv4Network, IPv6Network, ip_network

Network = IPv4Network | IPv6Network


def _parse_networks(text: str) -> list[Network]:
    return [ip_network(cidr) for cidr in text.split()]


INTERNET = _parse_networks("0.0.0.0/0 2000::/3")
# Private, shared, loopback, link-local, multicast and reserved ranges, and those that carry IPv4 inside IPv6.
PRIVATE = _parse_networks(
    """0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16
    198.18.0.0/15 224.0.0.0/4 240.0.0.0/4
    ::/96 64:ff9b::/96 64:ff9b:1::/48 2001::/32 2002::/16 fc00::/7 fe80::/10 fec0::/10 ff00::/8"""
)
# The metadata services that issue cloud credentials: AWS, Google, Azure (168.63.129.16 is in a public range), Alibaba
# and Oracle.
METADATA = _parse_networks(
    """169.254.169.254 169.254.169.252 169.254.170.2 169.254.170.23 168.63.129.16 100.100.100.200 192.0.0.192
    fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe"""
)


def is_subnet(inner: Network, outer: Network) -> bool:
    return inner.network_address in outer and inner.prefixlen >= outer.prefixlen


def drop_nested_networks(networks: Iterable[Network]) -> list[Network]:
    """Returns `networks` without those that are inside another."""
    supernets: list[Network] = []
    # In this order, a network's subnets directly follow it.
    for network in sorted(networks, key=lambda item: (item.version, int(item.network_address), item.prefixlen)):
        if not (supernets and is_subnet(network, supernets[-1])):
            supernets.append(network)
    return supernets


def get_excluded_ranges(allowed_network: Network, blocked_networks: Iterable[Network]) -> list[Network]:
    """Returns the private, metadata and `blocked_networks` ranges that are proper subnets of `allowed_network`."""
    return drop_nested_networks(
        network
        for network in (*PRIVATE, *METADATA, *blocked_networks)
        if network != allowed_network and is_subnet(network, allowed_network)
    )
