"""Builds NetworkPolicies in the normalized form that Kubernetes returns, so that `!=` detects drift."""

from ipaddress import ip_network
from uuid import UUID

from kernelyard_crds.egress import CidrRule, Egress, Port, ServiceRule
from kernelyard_operator.cluster.kinds import INSTALLATION_LABEL, PROFILE_LABEL, SANDBOX_LABEL, Kind, KubeObject
from kernelyard_operator.egress import ranges
from kernelyard_operator.egress.addresses import PROXY_PORT, PlatformAddresses
from kernelyard_operator.settings import Peer, build_pod_peer
from kernelyard_operator.text import format_host_port
from kernelyard_sidecar.protocol import messages

# No label selector, because policies that Kernelyard did not create can also apply to sandboxes.
POLICIES = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
_EXCLUDE_SANDBOXES_AND_PLATFORM = [
    {"key": SANDBOX_LABEL, "operator": "DoesNotExist"},
    {"key": "app.kubernetes.io/name", "operator": "NotIn", "values": ["kernelyard"]},
]


def format_policy_name(installation_id: UUID, profile: str | None = None) -> str:
    return f"kernelyard-{installation_id.hex[:8]}" + (f"-{profile}" if profile else "")


def _build_policy(
    installation_id: UUID, workspace: str, profile: str | None, **directions: list[KubeObject]
) -> KubeObject:
    labels = {INSTALLATION_LABEL: str(installation_id)} | ({PROFILE_LABEL: profile} if profile else {})
    selector = {"matchLabels": labels, "matchExpressions": [{"key": SANDBOX_LABEL, "operator": "Exists"}]}
    spec = {"podSelector": selector, "policyTypes": ["Ingress", "Egress"], **directions}
    return POLICIES.build_object(workspace, format_policy_name(installation_id, profile), {"labels": labels}, spec=spec)


def build_default_deny_policy(installation_id: UUID, workspace: str) -> KubeObject:
    """Returns a policy that allows no traffic, so that a sandbox stays isolated if its profile's policy is deleted."""
    return _build_policy(installation_id, workspace, None)


def build_profile_policy(
    installation_id: UUID, workspace: str, profile: str, egress: Egress, addresses: PlatformAddresses
) -> KubeObject:
    ingress = [{"from": addresses.operator_peers, "ports": [{"port": messages.PORT, "protocol": "TCP"}]}]
    egress_rules = [{}] if egress.unrestricted else _build_egress_rules(workspace, egress, addresses)
    return _build_policy(installation_id, workspace, profile, ingress=ingress, egress=egress_rules)


def _build_rule(peers: list[Peer], ports: list[Port]) -> KubeObject:
    return {"to": peers} | ({"ports": [port.model_dump(exclude_none=True) for port in ports]} if ports else {})


def _build_ip_block(network: ranges.Network, addresses: PlatformAddresses) -> Peer:
    excluded_ranges = [str(excluded) for excluded in ranges.get_excluded_ranges(network, addresses.blocked_networks)]
    return {"ipBlock": {"cidr": str(network)} | ({"except": excluded_ranges} if excluded_ranges else {})}


def _build_service_peer(workspace: str, rule: ServiceRule) -> Peer:
    labels = {"matchLabels": rule.selector} if rule.selector else {}
    return build_pod_peer(rule.namespace or workspace, labels | {"matchExpressions": _EXCLUDE_SANDBOXES_AND_PLATFORM})


def _build_egress_rules(workspace: str, egress: Egress, addresses: PlatformAddresses) -> list[KubeObject]:
    settings = addresses.settings
    rules = [_build_rule(addresses.operator_peers, [Port(port=settings.canary_control_port)])]
    if egress.needs_dns:
        rules.append(_build_rule(settings.resolver_peers, settings.resolver_ports))
    # The proxy is allowed even if `egress.internet` is set, because a running kernel may have received the proxy
    # variables before it was set.
    if egress.domains and addresses.proxy:
        rules.append(_build_rule(addresses.proxy_peers, [Port(port=PROXY_PORT)]))
    if egress.internet and not _get_internet_error(addresses):
        rules.append(_build_rule([_build_ip_block(network, addresses) for network in ranges.INTERNET], []))
    valid_cidrs = [rule for rule in egress.cidrs if not _get_cidr_error(rule, addresses)]
    rules += [_build_rule([_build_ip_block(ip_network(rule.cidr), addresses)], rule.ports) for rule in valid_cidrs]
    services = [rule for rule in egress.services if not _get_service_error(workspace, rule, addresses)]
    rules += [_build_rule([_build_service_peer(workspace, rule)], rule.ports) for rule in services]
    return rules


def _includes_cluster_pods(network: ranges.Network, addresses: PlatformAddresses) -> bool:
    """Returns whether a rule for `network` would allow the cluster's pods, using the operator's address as a sample."""
    operator_address = ip_network(addresses.settings.operator_host)
    # Ignore the exclusions for the platform's pods. They would hide that the rest of an unpublished pod range is
    # allowed.
    excluded_ranges = ranges.get_excluded_ranges(network, set(addresses.blocked_networks) - addresses.cluster.platform)
    return ranges.is_subnet(operator_address, network) and not any(
        ranges.is_subnet(operator_address, excluded) for excluded in excluded_ranges
    )


def _get_internet_error(addresses: PlatformAddresses) -> str | None:
    if any(_includes_cluster_pods(network, addresses) for network in ranges.INTERNET):
        return "The cluster's pods have public addresses. List their range in the chart's egress.closedCidrs."
    return None


def _get_cidr_error(rule: CidrRule, addresses: PlatformAddresses) -> str | None:
    network = ip_network(rule.cidr)
    if network in (*addresses.database, *addresses.cluster.platform, ip_network(addresses.settings.operator_host)):
        return f"{network} is the address of the platform itself."
    if network.num_addresses > 1 and (
        blocked := next((other for other in addresses.blocked_networks if ranges.is_subnet(network, other)), None)
    ):
        origin = (
            "a pod or Service range of the cluster" if blocked in addresses.cluster.ranges else "in egress.closedCidrs"
        )
        return f"{network} is inside {blocked}, which is {origin}. List single addresses, or use `services`."
    if _includes_cluster_pods(network, addresses):
        return (
            f"{network} includes the cluster's pods. Narrow it, or list their range in the chart's egress.closedCidrs."
        )
    return None


def _get_service_error(workspace: str, rule: ServiceRule, addresses: PlatformAddresses) -> str | None:
    if rule.namespace and rule.namespace == addresses.settings.platform_namespace:
        return f'The namespace "{rule.namespace}" is the platform\'s own. Run the service in another namespace.'
    if not rule.selector and (namespace := rule.namespace or workspace) in addresses.database_namespaces:
        return f'The platform\'s database is in the namespace "{namespace}". Set a selector that excludes its pods.'
    return None


def list_rule_errors(workspace: str, egress: Egress, addresses: PlatformAddresses) -> list[str]:
    """Returns an error message for each rule that is omitted from the policy."""
    errors = [_get_internet_error(addresses)] if egress.internet else []
    errors += [_get_cidr_error(rule, addresses) for rule in egress.cidrs]
    errors += [_get_service_error(workspace, rule, addresses) for rule in egress.services]
    if egress.needs_proxy and not addresses.proxy:
        errors.append("Domain rules need the proxy. Set egress.proxy.enabled in the chart's values.")
    return [error for error in errors if error]


def build_proxy_variables(egress: Egress, addresses: PlatformAddresses) -> dict[str, str]:
    if not (egress.needs_proxy and addresses.proxy):
        return {}
    url = f"http://{format_host_port(addresses.proxy, PROXY_PORT)}"
    # More HTTP clients support a plain address in NO_PROXY than CIDR notation.
    networks = [ip_network(rule.cidr) for rule in egress.cidrs]
    direct_hosts = [str(network if network.num_addresses > 1 else network.network_address) for network in networks]
    no_proxy = ",".join(["localhost", "127.0.0.1", "::1", ".svc", ".cluster.local", *direct_hosts])
    variables = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": no_proxy}
    return variables | {variable.lower(): value for variable, value in variables.items()}
