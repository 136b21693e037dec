"""Translates a profile's egress rules to a Daytona network policy. It sends no requests."""

from collections.abc import Iterable
from ipaddress import IPv4Network, collapse_addresses, ip_network
from typing import NamedTuple

from daytona import v2

from kernelyard_crds.egress import CidrRule, Egress
from kernelyard_operator.egress import ranges

_MAX_ENTRIES = 128
# Daytona accepts only public addresses, which excludes the ranges reserved for documentation and 6to4 relays.
_RESERVED_NETWORKS = [
    ip_network(text) for text in ("192.0.2.0/24", "192.88.99.0/24", "198.51.100.0/24", "203.0.113.0/24")
]
_ALL_IPV4 = IPv4Network("0.0.0.0/0")


class Policy(NamedTuple):
    """The default allows no traffic. If `domains` is None, Daytona resolves every DNS name."""

    block_all: bool = True
    cidrs: frozenset[str] = frozenset()
    domains: frozenset[str] | None = frozenset()

    @classmethod
    def from_response(cls, response: v2.NetworkPolicy | None) -> Policy:
        if response is None or not response.block_all:
            return ALLOW_ALL
        cidrs = frozenset(str(ip_network(cidr)) for cidr in response.allow_cidrs)
        return cls(True, cidrs, None if response.allow_domains is None else frozenset(response.allow_domains))

    def to_request(self) -> v2.NetworkPolicyInput:
        return {
            "block_all": self.block_all,
            "allow_cidrs": sorted(self.cidrs),
            "allow_domains": None if self.domains is None else sorted(self.domains),
            # Daytona would otherwise intercept TLS with its own certificates, which the image does not trust.
            "passthrough_domains": sorted(self.domains or ()),
        }


ALLOW_ALL = Policy(block_all=False, domains=None)


def _subtract_ranges(network: IPv4Network, blocked_networks: Iterable[ranges.Network]) -> list[IPv4Network]:
    """Returns `network` minus its excluded ranges, as a list of subnets. Daytona has no `except` field."""
    subnets = [network]
    for excluded in ranges.get_excluded_ranges(network, blocked_networks):
        assert isinstance(excluded, IPv4Network)
        subnets = [
            part
            for subnet in subnets
            for part in (subnet.address_exclude(excluded) if excluded.subnet_of(subnet) else [subnet])
        ]
    return subnets


def _get_cidr_error(rule: CidrRule, blocked_networks: list[ranges.Network]) -> str | None:
    network = ip_network(rule.cidr)
    if network.version == 6 or any(
        ranges.is_subnet(network, other) for other in (*ranges.PRIVATE, *ranges.METADATA, *_RESERVED_NETWORKS)
    ):
        return f"{network} is not a public IPv4 range. Daytona supports no other ranges."
    if any(ranges.is_subnet(network, other) for other in blocked_networks):
        return f"{network} is the platform's own address, or is inside the installation's egress.closedCidrs."
    if rule.ports:
        return f"Daytona cannot limit {network} to some ports. Remove `ports` to allow all of them."
    return None


def translate_rules(egress: Egress, blocked_networks: list[ranges.Network]) -> tuple[Policy, list[str]]:
    """Returns a policy that allows no more than `egress` does, and an error message for each omitted rule."""
    if egress.unrestricted:
        return ALLOW_ALL, []
    errors = ["Daytona cannot reach services in the cluster. Remove services."] if egress.services else []
    allowed_networks = [_ALL_IPV4] if egress.internet else []
    for rule in egress.cidrs:
        if error := _get_cidr_error(rule, blocked_networks):
            errors.append(error)
        else:
            allowed_networks.append(IPv4Network(rule.cidr))
    # Daytona accepts nested ranges, but then fails to apply the policy.
    cidrs = frozenset(
        map(
            str,
            collapse_addresses(
                subnet for network in allowed_networks for subnet in _subtract_ranges(network, blocked_networks)
            ),
        )
    )

    policy = Policy(cidrs=cidrs, domains=None)
    if egress.domains and not egress.internet:
        policy = Policy(domains=frozenset(domain for domain in egress.domains if ":" not in domain))
        errors += [
            f"Daytona allows ports 80 and 443 for every domain, and cannot apply {domain}. Remove the port."
            for domain in egress.domains
            if ":" in domain
        ]
        if egress.cidrs or egress.dns:
            errors.append(
                "When `domains` is set, Daytona blocks ports 80 and 443 for `cidrs` and resolves no other names. "
                "Use either domains, or cidrs with dns."
            )
    elif cidrs and not (egress.dns or egress.internet):
        policy = Policy()
        errors.append("Daytona cannot allow `cidrs` without allowing DNS. Set dns: true.")
    elif not cidrs:
        policy = Policy()
        if egress.dns and not egress.cidrs:
            errors.append("Daytona allows DNS only with `cidrs` or `internet`. Add one of them, or remove `dns`.")

    if (entry_count := len(policy.cidrs) + len(policy.domains or ())) > _MAX_ENTRIES:
        return Policy(), [*errors, f"The rules need {entry_count} entries, and Daytona allows {_MAX_ENTRIES}."]
    return policy, errors
