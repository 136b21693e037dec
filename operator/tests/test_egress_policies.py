"""Evaluates the generated NetworkPolicies as a network plugin would. No test opens a connection."""

from ipaddress import ip_address, ip_network
from uuid import uuid4

import pytest

from kernelyard_crds.egress import Egress
from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.egress import credential_checks, policies, policy_overlap, squid
from kernelyard_operator.egress.addresses import PlatformAddresses
from kernelyard_operator.errors import PermanentProviderError
from kernelyard_operator.settings import OperatorSettings, build_pod_peer

OPERATOR_PEER = build_pod_peer("platform", {"matchLabels": {"app": "operator"}})
DATABASE_ADDRESS, CLUSTER_CIDR = "198.51.100.7", "192.0.2.0/24"
PUBLIC_ADDRESSES = ["203.0.113.10", "2001:db8::10"]
METADATA_ADDRESSES = [
    "169.254.169.254",
    "169.254.170.2",
    "168.63.129.16",
    "100.100.100.200",
    "fd00:ec2::254",
    "fd20:ce::254",
]
PRIVATE_ADDRESSES = [
    "10.1.2.3",
    "172.31.255.1",
    "192.168.0.1",
    "100.64.0.1",
    "127.0.0.1",
    "169.254.1.1",
    "198.19.0.1",
    "0.0.0.0",
]
PRIVATE_ADDRESSES += ["::1", "fe80::1", "fd12::1", "64:ff9b::a01:203", "2002:a01:203::1", "ff02::1"]
BLOCKED_ADDRESSES = [*METADATA_ADDRESSES, *PRIVATE_ADDRESSES, DATABASE_ADDRESS, "192.0.2.9"]


def build_platform_addresses(**overrides):
    settings = {
        "database_url": "postgresql://postgres.data.svc.cluster.local/kernelyard",
        "workspaces": ["team"],
        "sandbox_key": "k" * 32,
        "operator_host": "10.244.0.5",
        "operator_peers": [OPERATOR_PEER],
        "platform_namespace": "platform",
        "canary_control_port": 8083,
        "closed_cidrs": [CLUSTER_CIDR],
    }
    return PlatformAddresses(
        OperatorSettings(**settings | overrides), "10.96.0.2", "10.96.0.3", [ip_network(DATABASE_ADDRESS)]
    )


def build_policy(platform_addresses=None, **egress):
    return policies.build_profile_policy(
        uuid4(), "team", "default", Egress(**egress), platform_addresses or build_platform_addresses()
    )


def filter_allowed_addresses(addresses, **egress):
    def is_in_block(block, address):
        return address in ip_network(block["cidr"]) and not any(
            address in ip_network(excluded) for excluded in block.get("except", ())
        )

    blocks = [
        peer["ipBlock"] for rule in build_policy(**egress)["spec"]["egress"] for peer in rule["to"] if "ipBlock" in peer
    ]
    return [address for address in addresses if any(is_in_block(block, ip_address(address)) for block in blocks)]


def build_cidr_rules(*cidrs):
    return [{"cidr": cidr} for cidr in cidrs]


def test_default_policy_allows_only_operator_ingress_and_control_port_egress():
    spec = build_policy()["spec"]
    assert spec["policyTypes"] == ["Ingress", "Egress"]
    assert spec["ingress"] == [{"from": [OPERATOR_PEER], "ports": [{"port": 8700, "protocol": "TCP"}]}]
    assert spec["egress"] == [{"to": [OPERATOR_PEER], "ports": [{"port": 8083, "protocol": "TCP"}]}]
    assert build_policy(unrestricted=True)["spec"]["ingress"] == spec["ingress"]


@pytest.mark.parametrize("egress", [{"internet": True}, {"cidrs": build_cidr_rules("0.0.0.0/0", "::/0")}])
def test_broad_rule_allows_only_public_addresses(egress):
    assert filter_allowed_addresses(PUBLIC_ADDRESSES + BLOCKED_ADDRESSES, **egress) == PUBLIC_ADDRESSES


def test_explicit_rule_allows_a_private_range_and_metadata_needs_its_exact_address():
    rules = build_cidr_rules("169.254.0.0/16", "100.64.0.0/10", "fc00::/7", "10.1.2.0/24", "198.51.100.0/24")
    assert filter_allowed_addresses(BLOCKED_ADDRESSES, cidrs=rules) == [
        "10.1.2.3",
        "100.64.0.1",
        "169.254.1.1",
        "fd12::1",
    ]
    assert filter_allowed_addresses(
        BLOCKED_ADDRESSES, cidrs=build_cidr_rules(METADATA_ADDRESSES[0], METADATA_ADDRESSES[4])
    ) == [METADATA_ADDRESSES[0], METADATA_ADDRESSES[4]]


@pytest.mark.parametrize(
    ("egress", "needs_dns"),
    [
        ({"cidrs": build_cidr_rules("10.1.2.3")}, False),
        ({"domains": ["example.com"]}, False),
        ({"cidrs": build_cidr_rules("10.1.2.3"), "dns": True}, True),
        ({"services": [{"selector": {"app": "warehouse"}}]}, True),
        ({"internet": True}, True),
    ],
)
def test_dns_to_the_resolver_is_allowed_only_when_a_rule_needs_it(egress, needs_dns):
    resolver_rule = {"to": [{"ipBlock": {"cidr": "169.254.20.10/32"}}], "ports": [{"port": 5353, "protocol": "UDP"}]}
    platform_addresses = build_platform_addresses(
        resolver_peers=resolver_rule["to"], resolver_ports=resolver_rule["ports"]
    )
    assert (resolver_rule in build_policy(platform_addresses, **egress)["spec"]["egress"]) == needs_dns


@pytest.mark.parametrize(
    ("egress", "settings", "expected_message"),
    [
        ({"cidrs": build_cidr_rules(DATABASE_ADDRESS)}, {}, "the platform itself"),
        ({"cidrs": build_cidr_rules("10.0.0.0/8")}, {}, "includes the cluster's pods"),
        ({"cidrs": build_cidr_rules("192.0.2.0/25")}, {}, "is inside"),
        ({"internet": True}, {"operator_host": "2001:db8::5"}, "public addresses"),
        ({"services": [{"namespace": "platform", "selector": {}}]}, {}, "the platform's own"),
        ({"services": [{"namespace": "data", "selector": {}}]}, {}, "database"),
        ({"services": [{"selector": {}}]}, {"database_url": "postgresql://u:p@postgres.team:5432/db"}, "database"),
    ],
)
def test_rule_that_would_expose_the_platform_is_omitted_and_reported(egress, settings, expected_message):
    platform_addresses = build_platform_addresses(**settings)
    [error] = policies.list_rule_errors("team", Egress(**egress), platform_addresses)
    assert expected_message in error
    assert build_policy(platform_addresses, **egress)["spec"]["egress"] in [
        build_policy(platform_addresses, dns=dns)["spec"]["egress"] for dns in (0, 1)
    ]


def test_squid_denies_blocked_addresses_and_resolves_only_listed_names():
    lines = squid.build_configuration(build_platform_addresses().blocked_networks).splitlines()
    denied_networks = [ip_network(line.split()[3]) for line in lines if line.startswith("acl private dst ")]
    assert [
        address
        for address in PUBLIC_ADDRESSES + BLOCKED_ADDRESSES
        if any(ip_address(address) in network for network in denied_networks)
    ] == BLOCKED_ADDRESSES
    access_rules = [line.split()[1:3] for line in lines if line.startswith("http_access")]
    assert (access_rules[0], access_rules[-2:]) == (["deny", "!listed"], [["deny", "private"], ["allow", "all"]])


ALLOW_ALL_EGRESS = {"policyTypes": ["Egress"], "egress": [{}]}
NON_SANDBOX_SELECTOR = {"matchExpressions": [{"key": "kernelyard.dev/sandbox", "operator": "DoesNotExist"}]}


@pytest.mark.parametrize(
    ("other_spec", "grants_access"),
    [
        (ALLOW_ALL_EGRESS, True),
        (ALLOW_ALL_EGRESS | {"podSelector": {"matchLabels": {"kernelyard.dev/sandbox": "one-of-them"}}}, True),
        ({"policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {}}]}]}, True),
        (ALLOW_ALL_EGRESS | {"podSelector": {"matchLabels": {"team": "another"}}}, False),
        (ALLOW_ALL_EGRESS | {"podSelector": NON_SANDBOX_SELECTOR}, False),
        ({"policyTypes": ["Ingress", "Egress"]}, False),
    ],
)
def test_other_policy_grants_access_if_it_allows_traffic_and_can_select_a_sandbox(other_spec, grants_access):
    sandbox_labels = {"team": "research", "kernelyard.dev/sandbox": None}
    assert policy_overlap.grants_extra_access({"spec": other_spec}, build_policy(), [sandbox_labels]) == grants_access


@pytest.mark.parametrize(
    "spec_fields",
    [
        {"serviceAccountName": "kernelyard-operator"},
        {"env": [{"name": "URL", "valueFrom": {"secretKeyRef": {"name": "kernelyard-database", "key": "url"}}}]},
        {"volumes": [{"name": "key", "secret": {"secretName": "kernelyard-sandbox-key"}}]},
    ],
)
def test_profile_can_reference_credentials_except_in_the_platform_namespace(spec_fields):
    credential_checks.check_platform_access("team", ProfileSpec(**spec_fields), "platform")
    with pytest.raises(PermanentProviderError, match="another workspace"):
        credential_checks.check_platform_access("platform", ProfileSpec(**spec_fields), "platform")
