"""Sends real packets from real pods to servers on the test node, where the fake network plugin enforces policies."""

import json
import re
from contextlib import ExitStack

import pytest

from harness.deployments.deployment import make_unique_name
from harness.deployments.pod_deployment import PodDeployment
from harness.egress import targets
from harness.egress.probe_session import ProbeSession
from harness.egress.targets import PLATFORM_NAMESPACE, PRIVATE_IP, PROXY_IP, PUBLIC_IP
from harness.polling import wait_until
from kernelyard import ApiError

EPHEMERAL_STORAGE = {"mode": "ephemeral"}


@pytest.fixture(scope="module")
def deployment(node, tmp_path_factory):
    if node.network_plugin is None:
        pytest.skip("These tests need the embedded node's fake network plugin.")
    with ExitStack() as exit_stack:
        exit_stack.enter_context(targets.run_web_servers(node))
        root = tmp_path_factory.mktemp("deployment")
        egress_deployment = PodDeployment(root, node, canary_seconds=4, **targets.PROXY_SETTINGS)
        dns_server = targets.create_proxy_dns_server(node, root)
        exit_stack.callback(dns_server.stop)
        dns_server.start()
        node.create_namespace(PLATFORM_NAMESPACE)
        exit_stack.callback(node.kubectl, "delete", "namespace", PLATFORM_NAMESPACE, "--wait=false")
        node.apply(*targets.build_platform_manifests(node, egress_deployment.workspace))
        exit_stack.enter_context(egress_deployment)
        node.apply(targets.build_listener_pod(node, egress_deployment.workspace, "warehouse", app="warehouse"))
        egress_deployment.kubectl("expose", "pod", "warehouse", "--port=80", "--target-port=8081")
        yield egress_deployment


@pytest.fixture(scope="module")
def probe(deployment):
    return ProbeSession(deployment)


@pytest.fixture(scope="module")
def other_probe(deployment):
    return ProbeSession(deployment, egress={"domains": ["other.example.org"]})


@pytest.fixture(scope="module")
def endpoints(deployment, node, probe, other_probe):
    """The (host, port) of every server that a sandbox could try to reach, by name."""
    node.kubectl("-n", PLATFORM_NAMESPACE, "wait", "--for=condition=Ready", "pods", "--all", "--timeout=120s")
    platform_pods = {name: node.get_resource("-n", PLATFORM_NAMESPACE, "pod", name) for name in ("api", "operator")}
    return {
        "public": (PUBLIC_IP, 80),
        "public-8000": (PUBLIC_IP, 8000),
        "private": (PRIVATE_IP, 80),
        "private-8000": (PRIVATE_IP, 8000),
        "dns": (node.address, 53),
        "database": (node.address, node.postgres.port),
        "kubernetes": (node.address, node.port),
        "proxy": (PROXY_IP, 3128),
        "sandbox": (other_probe.pod_ip, 8700),
        "warehouse": (deployment.get_resource("service", "warehouse")["spec"]["clusterIP"], 80),
        **{name: (pod["status"]["podIP"], 8081) for name, pod in platform_pods.items()},
    }


def wait_for_reachable_endpoints(probe, endpoints, *expected_names):
    expected_endpoints = {endpoints[name] for name in expected_names}
    description = f"session {probe.name} to reach exactly {expected_names}"
    wait_until(lambda: set(probe.list_reachable(*endpoints.values())) == expected_endpoints, 60, description)


def test_default_profile_reaches_no_endpoint(probe, endpoints):
    assert probe.list_reachable(*endpoints.values()) == []


def test_chart_policies_let_only_the_api_reach_the_relay(deployment, node, endpoints):
    def can_connect(namespace, pod_name, endpoint_name):
        command = ("/busybox", "nc", "-w", "1", *endpoints[endpoint_name], "-e", "/busybox", "true")
        return (
            node.run_command("kubectl", "-n", namespace, "exec", pod_name, "--", *command, check=False).returncode == 0
        )

    workspace = deployment.workspace
    wait_until(
        lambda: can_connect(PLATFORM_NAMESPACE, "api", "operator") and can_connect(workspace, "warehouse", "api")
    )
    assert not can_connect(workspace, "warehouse", "operator")
    assert not can_connect(workspace, "warehouse", "proxy")


def test_rule_changes_apply_to_a_running_session_and_allow_only_their_endpoints(probe, deployment, endpoints):
    probe.set_egress(internet=True)
    wait_for_reachable_endpoints(probe, endpoints, "public", "public-8000", "dns")

    probe.set_egress(
        cidrs=[{"cidr": "0.0.0.0/0", "ports": [{"port": 80}]}, {"cidr": PRIVATE_IP, "ports": [{"port": 8000}]}]
    )
    wait_for_reachable_endpoints(probe, endpoints, "public", "private-8000")

    probe.set_egress(services=[{"selector": {}}, {"namespace": PLATFORM_NAMESPACE, "selector": {}}])
    wait_for_reachable_endpoints(probe, endpoints, "warehouse", "dns")
    assert probe.get_http_status(f"http://warehouse.{deployment.workspace}.svc.cluster.local/") == 404

    probe.set_egress()
    wait_for_reachable_endpoints(probe, endpoints)
    assert deployment.client.get_session(probe.name).generation == 1


def test_proxy_allows_listed_domains_and_logs_denied_requests(probe, other_probe, deployment, node, endpoints):
    probe.set_egress(domains=["*.example.com"])
    wait_for_reachable_endpoints(probe, endpoints, "proxy")
    wait_until(lambda: probe.evaluate_expression("'HTTP_PROXY' in os.environ"), 120)
    probe.run_code("%pip install --index-url http://index.example.com/simple --trusted-host index.example.com tiny")
    assert probe.evaluate_expression("__import__('tiny').version") == 1
    probe.run_code(
        "import http.client\n"
        "connection = http.client.HTTPConnection(os.environ['HTTPS_PROXY'].removeprefix('http://'))\n"
        "connection.set_tunnel('index.example.com', 443)\n"
        "connection.request('GET', '/')\n"
        "assert connection.getresponse().status == 200"
    )

    for host in ("example.com", "other.example.org", "inside.example.com", "index.example.com:8000", PUBLIC_IP):
        assert probe.get_http_status(f"http://{host}/payload?payload") == 403, host
    for host in ("other.example.org", "inside.example.com"):
        assert "403" in probe.get_http_status(f"https://{host}/"), host
    assert other_probe.get_http_status("http://other.example.org/") == 200
    assert other_probe.get_http_status("http://index.example.com/") == 403

    def read_complete_proxy_log():
        log_text = node.kubectl("-n", PLATFORM_NAMESPACE, "logs", "deployment/kernelyard-proxy")
        return log_text if other_probe.name in log_text else None

    proxy_log = wait_until(read_complete_proxy_log)
    assert "payload" not in proxy_log
    resolved_names = set(re.findall(r'"A+ IN (\S+)\. ', (deployment.root / "logs" / "proxy-dns.log").read_text()))
    assert resolved_names == {"index.example.com", "inside.example.com", "other.example.org"}
    denials = [json.loads(line) for line in proxy_log.splitlines() if probe.name in line]
    assert sorted((denial["session"], denial["host"], denial["port"], denial["reason"]) for denial in denials) == [
        (probe.name, PUBLIC_IP, "80", "NotListed"),
        (probe.name, "example.com", "80", "NotListed"),
        (probe.name, "index.example.com", "8000", "NotListed"),
        (probe.name, "inside.example.com", "443", "PrivateAddress"),
        (probe.name, "inside.example.com", "80", "PrivateAddress"),
        (probe.name, "other.example.org", "443", "NotListed"),
        (probe.name, "other.example.org", "80", "NotListed"),
    ]

    probe.set_egress(domains=["example.com"])
    urls = ("http://index.example.com/", "http://example.com/")
    wait_until(lambda: [probe.get_http_status(url) for url in urls] == [403, 200])


def test_modified_or_deleted_network_policy_is_restored(probe, deployment):
    original_policy = probe.get_network_policy()
    policy_name, expected_spec = original_policy["metadata"]["name"], original_policy["spec"]
    patch = {"spec": {"egress": [{}], "podSelector": {"matchLabels": {"a": "b"}}}}
    deployment.kubectl("patch", "networkpolicy", policy_name, "--type=merge", "-p", json.dumps(patch))
    wait_until(lambda: probe.get_network_policy()["spec"] == expected_spec)
    deployment.kubectl("delete", "networkpolicy", policy_name, "--wait=false")
    wait_until(lambda: (probe.get_network_policy() or {}).get("spec") == expected_spec)


def test_overlapping_network_policy_makes_the_profile_not_ready(probe, deployment):
    def get_ready_reason():
        return deployment.get_resource("runtimeprofile", probe.profile)["status"]["conditions"][0]["reason"]

    spec = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 8000}]}]}
    manifest = deployment.build_manifest("NetworkPolicy", "wide", **spec) | {"apiVersion": "networking.k8s.io/v1"}
    deployment.node.apply(manifest)
    try:
        wait_until(lambda: get_ready_reason() == "EgressWidened")
        with pytest.raises(ApiError, match="access: wide"):
            deployment.client.run(deployment.client.create_session(make_unique_name("s"), probe.profile).name, "1")
    finally:
        deployment.kubectl("delete", "networkpolicy", "wide")
    wait_until(lambda: get_ready_reason() == "Ready")


def test_deleted_profile_keeps_its_network_policy_until_its_last_sandbox_ends(other_probe, deployment, endpoints):
    deployment.kubectl("delete", "runtimeprofile", other_probe.profile)
    wait_until(lambda: not deployment.run_sql("select from profiles where name = $1", other_probe.profile))
    deployment.kubectl("delete", "networkpolicy", other_probe.get_network_policy()["metadata"]["name"], "--wait=false")
    wait_until(lambda: other_probe.list_reachable(endpoints["proxy"]) and other_probe.get_network_policy())
    assert other_probe.get_http_status("http://other.example.org/") == 200
    deployment.client.delete_session(other_probe.name)
    wait_until(lambda: not other_probe.get_network_policy(), 60)


def test_without_enforcement_only_an_unrestricted_profile_runs_code_or_gets_warm(deployment, node):
    client = deployment.client
    with node.network_plugin.disable_enforcement():
        pooled_profile = deployment.apply_profile(storage=EPHEMERAL_STORAGE, warmPool=1)
        restricted_profile = deployment.apply_profile(storage=EPHEMERAL_STORAGE)
        session_name = client.create_session(make_unique_name("s"), restricted_profile).name
        execution_id = client.submit(session_name, "print('ran')").id
        unrestricted_probe = ProbeSession(deployment, egress={"unrestricted": True})
        assert unrestricted_probe.list_reachable((PRIVATE_IP, 80))
        unrestricted_probe.set_egress(internet=True)
        assert deployment.wait_for_phase(unrestricted_probe.name, "Failed").reason == "EgressTightened"
        session, execution = deployment.wait_for_phase(session_name, "Failed", 90), client.wait(execution_id)
        failure_query = "select from sandboxes where profile = $1 and failure_reason = $2"
        wait_until(lambda: deployment.run_sql(failure_query, pooled_profile, session.reason))
        assert not deployment.run_sql("select from sandboxes where warm_at is not null")
        deployment.kubectl("delete", "runtimeprofile", pooled_profile)
    assert session.reason == "EgressNotEnforced" and "network plugin" in session.message
    assert (execution.phase, execution.reason, execution.outputs) == ("Cancelled", "EgressNotEnforced", [])
