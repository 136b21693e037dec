"""Installs, upgrades, operates and uninstalls one Helm release on a real node. The tests must run in file order."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.deployments.helm_release import HelmRelease
from harness.docs.playbooks import Playbooks
from harness.egress.targets import run_web_servers
from harness.polling import wait_until
from kernelyard import ApiError

ALLOWED_ORIGIN = "https://workbench.example.com"
MAIN_SESSION, SECOND_WORKSPACE_SESSION = "main", "secondary"
MAIN_SESSION_SELECTOR = f"--selector=kernelyard.dev/session={MAIN_SESSION}"
REMAINING_ROWS_QUERY = """select from sandboxes where workspace = $1 and gone_at is null
    union all select from volumes where workspace = $1 and gone_at is null
    union all select from sessions where workspace = $1 and deleted_at is null"""


@pytest.fixture(scope="module")
def release(node):
    helm_release = HelmRelease(node)
    try:
        helm_release.install_chart()
        yield helm_release
    finally:
        node.kubectl("uncordon", node.name)
        helm_release.uninstall_chart()


@pytest.fixture(scope="module")
def client(release):
    with release.create_client() as workspace_client:
        workspace_client.create_session(MAIN_SESSION)
        yield workspace_client


@pytest.fixture(scope="module")
def playbooks(release):
    # The playbooks restart the operator, which takes half as long with one replica.
    release.node.kubectl("-n", release.namespace, "scale", "deploy/kernelyard-operator", "--replicas=1")
    wait_until(lambda: len(release.list_server_pods(["operator"])) == 1, 60)
    return Playbooks(release, MAIN_SESSION)


def run_cell(client, code, session_name=MAIN_SESSION):
    execution = client.run(session_name, code)
    assert execution.phase == "Completed", execution
    return execution.text.strip()


def test_api_and_kubectl_share_a_kernel_and_deleting_the_session_removes_its_pod_and_claim(release, client):
    def list_pods_and_claims():
        return release.list_resources("pods,pvc", "--selector=kernelyard.dev/session=answer")

    node, in_workspace = release.node, ("-n", release.workspace)
    client.create_session("answer")
    run_cell(client, "x = 21", "answer")
    metadata, spec = {"name": "double", "namespace": release.workspace}, {"session": "answer", "code": "x * 2"}
    node.apply({"apiVersion": "kernelyard.dev/v1alpha1", "kind": "Execution", "metadata": metadata, "spec": spec})
    node.kubectl(*in_workspace, "wait", "--for=condition=Ready", "execution/double", "--timeout=120s")
    assert node.get_resource(*in_workspace, "execution", "double")["status"]["output"].strip() == "42"
    wait_until(
        lambda: len(list_pods_and_claims()) == 2 and node.get_resource(*in_workspace, "runtimesession", "answer"), 60
    )
    node.kubectl(*in_workspace, "delete", "runtimesession", "answer", "--timeout=120s")
    assert list_pods_and_claims() == []


def test_upgrade_under_load_loses_no_kernel_and_no_cell(release, client):
    def list_server_pod_names():
        return {pod["metadata"]["name"] for pod in release.list_server_pods()}

    def increment_until_stopped():
        values = []
        while not stop_event.wait(0.1):
            values.append(int(run_cell(client, "counter += 1; counter")))
        return values

    profile = {"warmPool": 0, "egress": {"domains": ["example.com"]}}
    release.values["workspaces"][release.second_workspace] = {"profiles": {"default": profile}}
    release.values["egress"]["proxy"] |= {"enabled": True, "replicas": 1}
    release.values["api"] = {"allowedOrigins": [ALLOWED_ORIGIN]}
    run_cell(client, "counter = 0; open('kept', 'w').write('yes')")
    old_pod_names, stop_event = list_server_pod_names(), threading.Event()
    assert old_pod_names
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(increment_until_stopped)
        try:
            release.upgrade_chart()
            wait_until(lambda: not old_pod_names & list_server_pod_names(), 120, "the old server pods to be deleted")
        finally:
            stop_event.set()
    counter_values = future.result()
    assert counter_values and counter_values == list(range(1, len(counter_values) + 1))
    assert int(run_cell(client, "counter")) == len(counter_values)
    assert client.get_session(MAIN_SESSION).generation == 1


def test_origin_workspace_and_proxy_added_by_the_upgrade_work(release):
    preflight_headers = {"Origin": ALLOWED_ORIGIN, "Access-Control-Request-Method": "POST"}
    response = httpx.options(
        f"{release.url}/v1/workspaces/{release.second_workspace}/sessions", headers=preflight_headers
    )
    assert response.headers["Access-Control-Allow-Origin"] == ALLOWED_ORIGIN
    with release.create_client(release.second_workspace) as client:
        client.create_session(SECOND_WORKSPACE_SESSION)
        fetch_unlisted_domain = "import urllib.request; urllib.request.urlopen('http://example.org', timeout=60)"
        assert "HTTP Error 403" in client.run(SECOND_WORKSPACE_SESSION, fetch_unlisted_domain).text


def test_listed_domain_is_reachable_through_the_releases_proxy(release):
    if release.node.network_plugin is None:
        pytest.skip("This test's web server and DNS name exist only on the embedded node.")
    with run_web_servers(release.node), release.create_client(release.second_workspace) as client:
        code = "urllib.request.urlopen('http://example.com', timeout=60).read()"
        assert "tiny" in run_cell(client, code, SECOND_WORKSPACE_SESSION)


def test_doctor_and_alert_playbooks_keep_the_kernel_running(client, playbooks):
    assert "PROBLEM" not in playbooks.run_section("Playbooks")
    assert "Generation 1 became ready" in playbooks.run_section("Kernelyard")
    playbooks.run_section("A database outage")
    assert run_cell(client, "counter > 0") == "True"


def test_workspace_namespace_can_be_deleted(release, client):
    assert release.list_resources("runtimesessions", namespace=release.second_workspace)
    release.node.kubectl("delete", "namespace", release.second_workspace, "--timeout=180s")
    assert release.run_sql(REMAINING_ROWS_QUERY, release.second_workspace) == []
    findings = json.loads(release.run_admin_command("doctor", "-o", "json", check=False).stdout)
    assert [finding["check"] for finding in findings if not finding["ok"]] == [f"{release.second_workspace}: namespace"]
    assert "still serves" in release.run_admin_command("hook", "release", release.workspace, check=False).stderr
    assert run_cell(client, "counter > 0") == "True"


def test_playbooks_for_sessions_tenants_and_nodes(client, playbooks):
    playbooks.run_section("Culling now")
    playbooks.run_section("A stuck or failed session")
    assert client.run(MAIN_SESSION, "1").state_lost.reason == "Restarted"
    playbooks.run_section("Draining a node")
    assert client.get_session(MAIN_SESSION).reason == "Drained"
    assert "analyst" in playbooks.run_section("A runaway tenant")
    assert run_cell(client, "print(open('kept').read())") == "yes"


def test_restore_playbook_reruns_no_cell(release, client, playbooks, tmp_path):
    node, backup_path = release.node, tmp_path / "backup"
    client.submit(MAIN_SESSION, "import os, time\nwhile not os.path.exists('trigger'): time.sleep(0.05)")
    queued_id = client.submit(MAIN_SESSION, "with open('runs', 'a') as run_log: run_log.write('x')").id
    node.run_command("pg_dump", "--format=custom", f"--file={backup_path}", release.database_url)
    [pod] = release.list_resources("pods", MAIN_SESSION_SELECTOR)
    node.kubectl("-n", release.workspace, "exec", pod["metadata"]["name"], "--", "touch", "/home/kernel/trigger")
    assert run_cell(client, "print(open('runs').read())") == "x"

    playbooks.run_next_block("Restoring a backup")
    node.run_command("pg_restore", "--clean", "--single-transaction", f"--dbname={release.database_url}", backup_path)
    playbooks.run_section("Restoring a backup")

    with pytest.raises(ApiError, match="token"):
        client.get_execution(queued_id)
    revoked_token_ids = [row[0] for row in release.run_sql("select token_id::text from recovery_revocations")]
    release.run_admin_command("token", "reinstate", *revoked_token_ids)
    assert client.get_execution(queued_id).phase == "Lost"
    assert run_cell(client, "print(open('runs').read())") == "x"


def test_uninstall_keeps_rows_files_and_the_sandbox_key_and_leaves_no_finalizer(release, playbooks):
    assert "Bound" in playbooks.run_section("Uninstalling")
    resources = release.list_resources("runtimesessions,executions,rolebindings")
    assert resources and not [resource for resource in resources if resource["metadata"].get("finalizers")]
    wait_until(lambda: not release.list_resources("pods"), 60, "the sandbox pods to be deleted")
    [claim] = release.list_resources("pvc", MAIN_SESSION_SELECTOR)
    assert "deletionTimestamp" not in claim["metadata"]
    session_rows = release.run_sql("select name from sessions where deleted_at is null")
    assert [row["name"] for row in session_rows] == [MAIN_SESSION]
    assert release.node.get_resource("-n", release.namespace, "secret", "kernelyard-sandbox-key")
    assert playbooks.blocks == []
