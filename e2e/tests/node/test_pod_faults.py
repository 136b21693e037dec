"""What a session reports when its pod or its node fails."""

import json

import pytest

from harness.helm import CHART_DIRECTORY
from harness.polling import wait_until
from kernelyard_dev.process import DevError

SLEEPING_CELL = "import time; open('note', 'w').write('kept'); print('started', flush=True); time.sleep(600)"
READ_NOTE = "print(open('note').read())"


def start_sleeping_cell(deployment, session_name):
    execution = deployment.client.submit(session_name, SLEEPING_CELL)
    wait_until(lambda: deployment.client.get_execution(execution.id).text, 90)
    return execution


def assert_lost(deployment, execution, expected_reason):
    execution = deployment.client.wait(execution.id)
    assert (execution.phase, execution.reason, execution.text) == ("Lost", expected_reason, "started\n")


def list_warning_reasons(deployment, session_name):
    query = """select data from events e join sessions s on s.id = session_id
        where name = $1 and kind = 'warning' order by e.id"""
    return [json.loads(row["data"])["reason"] for row in deployment.run_sql(query, session_name)]


def get_pod_name(deployment, session_name):
    return deployment.wait_for_pod(session_name)["metadata"]["name"]


def test_only_an_oom_kill_is_reported_as_out_of_memory(pod_deployment, pod_session):
    spec = {"resources": {"limits": {"memory": "200Mi"}}, "storage": {"mode": "ephemeral"}}
    client, oom_session, killed_session = pod_deployment.client, pod_session(**spec), pod_session(**spec)
    oom_execution = client.submit(oom_session, "print('started', flush=True); x = b'x' * (1 << 30)")
    killed_execution = client.submit(killed_session, "import os; print('started', flush=True); os.kill(os.getpid(), 9)")
    assert_lost(pod_deployment, oom_execution, "OutOfMemory")
    assert_lost(pod_deployment, killed_execution, "KernelExited")


def test_evicted_or_deleted_pod_loses_its_cell_and_keeps_its_files(pod_deployment, pod_session):
    deployment, session_name = pod_deployment, pod_session()
    running_execution = start_sleeping_cell(deployment, session_name)
    queued_execution = deployment.client.submit(session_name, "1")
    deployment.evict_pod(deployment.wait_for_pod(session_name))
    assert_lost(deployment, running_execution, "Evicted")
    assert deployment.client.wait(queued_execution.id).phase in ("Cancelled", "Lost")

    execution = deployment.client.run(session_name, READ_NOTE)
    assert (execution.text, execution.state_lost.reason) == ("kept\n", "Evicted")
    running_execution = start_sleeping_cell(deployment, session_name)
    deployment.kubectl("delete", "pod", get_pod_name(deployment, session_name))
    assert_lost(deployment, running_execution, "SandboxLost")

    deployment.kubectl("delete", "pvc", deployment.list_resources("pvc", session_name)[0]["metadata"]["name"])
    assert deployment.client.run(session_name, READ_NOTE).reason == "VolumeLost"
    assert not deployment.list_resources("pvc", session_name)


def test_cordon_warns_and_ends_the_kernel_at_the_drain_timeout_unless_uncordoned(node, pod_deployment, pod_session):
    deployment = pod_deployment
    default_session = pod_session()
    short_timeout_session = pod_session(timeouts={"drain": "1s"})
    deployment.client.run(default_session, "x = 21")
    running_execution = start_sleeping_cell(deployment, short_timeout_session)
    node.kubectl("cordon", node.name)
    try:
        assert_lost(deployment, running_execution, "Drained")
        assert list_warning_reasons(deployment, short_timeout_session) == ["Draining"]
        assert wait_until(lambda: list_warning_reasons(deployment, default_session)) == ["Draining"]
        assert deployment.client.run(default_session, "x").text == "21\n"
        wait_until(lambda: deployment.kubectl("get", "events", "--field-selector=reason=Draining", "--output=name"))
    finally:
        node.kubectl("uncordon", node.name)
    wait_until(lambda: list_warning_reasons(deployment, default_session) == ["Draining", "DrainCancelled"])
    assert deployment.client.run(default_session, "x * 2").text == "42\n"


def test_charts_disruption_budget_blocks_eviction_of_a_claimed_pod(node, pod_deployment, pod_session):
    deployment, session_name = pod_deployment, pod_session(storage={"mode": "ephemeral"})
    values = json.dumps({"workspaces": {deployment.workspace: {}}})
    options = ("--show-only=templates/sandbox-budgets.yaml", "--values=-")
    budget_yaml = node.run_helm("template", CHART_DIRECTORY, *options, stdin=values)
    deployment.wait_for_phase(session_name, "Idle", 90)
    deployment.kubectl("apply", "-f", "-", stdin=budget_yaml)
    try:
        wait_until(lambda: deployment.list_resources("pdb")[0]["status"].get("currentHealthy"))
        with pytest.raises(DevError, match="disruption budget"):
            deployment.evict_pod(deployment.wait_for_pod(session_name))
    finally:
        deployment.kubectl("delete", "-f", "-", stdin=budget_yaml)


def test_session_with_a_volume_on_a_lost_node_waits_until_the_node_is_deleted(node, pod_deployment, pod_session):
    deployment, client = pod_deployment, pod_deployment.client
    volume_session, ephemeral_session = pod_session(), pod_session(storage={"mode": "ephemeral"})
    running_executions = [start_sleeping_cell(deployment, name) for name in (volume_session, ephemeral_session)]
    original_node = node.get_resource("node", node.name)
    with node.stop_kubelet():
        # Kubernetes would mark the node after a minute and delete its pods minutes later. The test does both now.
        unknown_status = json.dumps({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
        node.kubectl("patch", "node", node.name, "--subresource=status", "--patch", unknown_status)
        for session_name in (volume_session, ephemeral_session):
            deployment.kubectl("delete", "pod", get_pod_name(deployment, session_name), "--wait=false")
        for execution in running_executions:
            assert_lost(deployment, execution, "NodeLost")
        wait_until(lambda: not deployment.list_resources("pods", ephemeral_session))

        queued_execution = client.submit(volume_session, READ_NOTE)
        terminating_pod_name = get_pod_name(deployment, volume_session)
        wait_until(lambda: f"`kubectl delete node {node.name}`" in (client.get_session(volume_session).message or ""))
        assert get_pod_name(deployment, volume_session) == terminating_pod_name
        node.kubectl("delete", "node", node.name)
        try:
            wait_until(lambda: not deployment.get_resource("pod", terminating_pod_name))
        finally:
            metadata = {"name": node.name, "labels": original_node["metadata"]["labels"]}
            node.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": original_node["spec"]})
    assert client.wait(queued_execution.id).text == "kept\n"
