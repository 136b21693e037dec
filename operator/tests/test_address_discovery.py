"""Address discovery by an operator that has the chart's RBAC rules. No test connects to a discovered address."""

import json
from ipaddress import ip_address, ip_network

import httpx
import pytest

from harness.deployments.cluster import run_cluster
from harness.deployments.deployment import Deployment
from harness.helm import EXAMPLE_IMAGE, render_manifests
from harness.polling import wait_until
from kernelyard_dev.process import find_free_port

PLATFORM_NAMESPACE = "platform"
RBAC_KINDS = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class RestrictedDeployment(Deployment):
    def add_operator(self, wait=True, **settings):
        manifests = render_manifests(PLATFORM_NAMESPACE, workspaces={self.workspace: {}})
        self.cluster.apply(*(manifest for manifest in manifests if manifest["kind"] in RBAC_KINDS))
        config = json.loads(self.cluster.kubeconfig.read_text())
        token = self.cluster.kubectl("-n", PLATFORM_NAMESPACE, "create", "token", "kernelyard-operator")
        config["users"][0]["user"]["token"] = token.strip()
        self.kubeconfig = self.root / "operator-kubeconfig"
        self.kubeconfig.write_text(json.dumps(config))
        return super().add_operator(wait, **settings)


@pytest.fixture(scope="module")
def isolated_deployment(postgres, binaries_directory, tmp_path_factory):
    """A deployment with a separate cluster, because Nodes and ServiceCIDRs would affect other tests."""
    with run_cluster(tmp_path_factory.mktemp("cluster"), binaries_directory) as cluster:
        cluster.kubectl("create", "namespace", PLATFORM_NAMESPACE)
        settings = {
            "platform_namespace": PLATFORM_NAMESPACE,
            "proxy_host": "127.0.0.1",
            "proxy_rules_port": find_free_port(),
        }
        # Longer than the tests, so that only a watch can deliver a change.
        settings["resync_seconds"] = 600
        isolated_deployment = RestrictedDeployment(tmp_path_factory.mktemp("deployment"), postgres, cluster, **settings)
        try:
            yield isolated_deployment.start()
        finally:
            isolated_deployment.stop()


def create_object(isolated_deployment, api_version, kind, name, namespace="default", **fields):
    metadata = {"name": name, "namespace": namespace}
    isolated_deployment.cluster.apply({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})


def set_pod_status(isolated_deployment, name, **status):
    arguments = ("--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
    isolated_deployment.cluster.kubectl("-n", PLATFORM_NAMESPACE, "patch", "pod", name, *arguments)


def create_profile(isolated_deployment, *cidrs, **egress):
    egress["cidrs"] = [{"cidr": cidr} for cidr in cidrs]
    return isolated_deployment.apply_profile(provider="pod", image=EXAMPLE_IMAGE, egress=egress)


def get_ready_condition(isolated_deployment, profile):
    return isolated_deployment.get_resource("runtimeprofile", profile)["status"]["conditions"][0]


def filter_allowed_addresses(isolated_deployment, profile, addresses):
    selector = f"kernelyard.dev/profile={profile}"
    [policy] = json.loads(isolated_deployment.kubectl("get", "networkpolicies", "-l", selector, "-o", "json"))["items"]
    blocks = [peer["ipBlock"] for rule in policy["spec"]["egress"] for peer in rule["to"] if "ipBlock" in peer]
    return [
        address
        for address in addresses
        if any(
            is_within(address, [block["cidr"]]) and not is_within(address, block.get("except", ())) for block in blocks
        )
    ]


def is_within(address, cidrs):
    return any(ip_address(address) in ip_network(cidr) for cidr in cidrs)


def get_squid_config(port):
    return httpx.get(f"http://127.0.0.1:{port}/squid.conf", trust_env=False, timeout=30)


def filter_proxied_addresses(isolated_deployment, addresses):
    lines = get_squid_config(isolated_deployment.settings["proxy_rules_port"]).raise_for_status().text.splitlines()
    blocked_cidrs = [line.split()[3] for line in lines if line.startswith("acl private dst ")]
    return [address for address in addresses if not is_within(address, blocked_cidrs)]


def test_published_addresses_are_blocked_in_policies_and_in_the_proxy(isolated_deployment):
    profile = create_profile(isolated_deployment, internet=True)
    node_addresses = ["203.0.113.5", "2001:db8:1::5", "203.0.113.130"]
    other_addresses, unrelated_address = ["192.0.2.9", "198.51.100.1"], "203.0.113.200"
    addresses = [*node_addresses, *other_addresses, unrelated_address]

    def wait_until_allowed(expected):
        wait_until(lambda: filter_allowed_addresses(isolated_deployment, profile, addresses) == expected)
        wait_until(lambda: filter_proxied_addresses(isolated_deployment, addresses) == expected)

    wait_until_allowed(addresses)
    status = {"addresses": [{"type": "ExternalIP", "address": "203.0.113.130"}, {"type": "Hostname", "address": "a"}]}
    create_object(
        isolated_deployment, "v1", "Node", "a", spec={"podCIDRs": ["203.0.113.0/25", "2001:db8:1::/64"]}, status=status
    )
    create_object(isolated_deployment, "networking.k8s.io/v1", "ServiceCIDR", "extra", spec={"cidrs": ["192.0.2.0/24"]})
    endpoints = {"addressType": "IPv4", "endpoints": [{"addresses": ["198.51.100.1"]}]}
    create_object(isolated_deployment, "discovery.k8s.io/v1", "EndpointSlice", "kubernetes", **endpoints)
    wait_until_allowed([unrelated_address])

    isolated_deployment.cluster.kubectl("delete", "node", "a")
    wait_until_allowed([*node_addresses, unrelated_address])


def test_rule_inside_a_pod_range_is_rejected_once_the_range_is_published(isolated_deployment):
    profile, addresses = (
        create_profile(isolated_deployment, "10.244.1.0/25", "10.244.1.200"),
        ["10.244.1.7", "10.244.1.200"],
    )
    assert filter_allowed_addresses(isolated_deployment, profile, addresses) == addresses

    create_object(isolated_deployment, "v1", "Node", "b", spec={"podCIDRs": ["10.244.1.0/24"]})
    wait_until(lambda: get_ready_condition(isolated_deployment, profile)["reason"] == "EgressRefused")
    assert (
        "10.244.1.0/24, which is a pod or Service range" in get_ready_condition(isolated_deployment, profile)["message"]
    )
    assert filter_allowed_addresses(isolated_deployment, profile, addresses) == ["10.244.1.200"]


def test_no_rule_allows_a_platform_pod_or_service_in_an_unpublished_range(isolated_deployment):
    addresses = pod_address, service_address, _ = ["10.50.0.7", "10.96.0.77", "10.50.0.8"]
    range_profile = create_profile(isolated_deployment, "10.50.0.0/24")
    address_profile = create_profile(isolated_deployment, pod_address, service_address)
    assert filter_allowed_addresses(isolated_deployment, address_profile, addresses) == [pod_address, service_address]

    pod_spec = {"containers": [{"name": "api", "image": EXAMPLE_IMAGE}]}
    create_object(isolated_deployment, "v1", "Pod", "api", PLATFORM_NAMESPACE, spec=pod_spec)
    set_pod_status(isolated_deployment, "api", podIP=pod_address, podIPs=[{"ip": pod_address}])
    service_spec = {"clusterIP": service_address, "ports": [{"port": 80}]}
    create_object(isolated_deployment, "v1", "Service", "api", PLATFORM_NAMESPACE, spec=service_spec)
    wait_until(lambda: filter_allowed_addresses(isolated_deployment, range_profile, addresses) == ["10.50.0.8"])
    wait_until(lambda: filter_allowed_addresses(isolated_deployment, address_profile, addresses) == [])
    wait_until(lambda: "the platform itself" in get_ready_condition(isolated_deployment, address_profile)["message"])

    set_pod_status(isolated_deployment, "api", phase="Failed")
    wait_until(lambda: pod_address in filter_allowed_addresses(isolated_deployment, range_profile, addresses))


def test_operator_that_cannot_list_a_source_allows_no_range(isolated_deployment):
    operator, role_name = isolated_deployment.operators[0], f"kernelyard.{PLATFORM_NAMESPACE}-operator"
    role_binding = json.loads(
        isolated_deployment.cluster.kubectl("-n", PLATFORM_NAMESPACE, "get", "rolebinding", role_name, "-ojson")
    )
    operator.stop()
    isolated_deployment.cluster.kubectl("-n", PLATFORM_NAMESPACE, "delete", "rolebinding", role_name)
    operator.start()
    operator.wait_until_ready()

    egress = {"cidrs": [{"cidr": "10.60.0.0/24"}]}
    profile = isolated_deployment.apply("RuntimeProfile", "pending", image=EXAMPLE_IMAGE, egress=egress)
    wait_until(lambda: "has not listed pods yet" in operator.log_path.read_text())
    assert get_ready_condition(isolated_deployment, create_profile(isolated_deployment))["reason"] == "Ready"
    assert (
        isolated_deployment.kubectl("get", "networkpolicies", "-l", f"kernelyard.dev/profile={profile}", "-o", "name")
        == ""
    )
    assert get_squid_config(isolated_deployment.settings["proxy_rules_port"]).status_code == 503

    del role_binding["metadata"]["resourceVersion"]
    isolated_deployment.cluster.apply(role_binding)
    isolated_deployment.wait_for_status("runtimeprofile", profile, observedGeneration=1)
    assert filter_allowed_addresses(isolated_deployment, profile, ["10.60.0.1"]) == ["10.60.0.1"]
    assert '"internal error"' not in operator.log_path.read_text()
