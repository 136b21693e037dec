"""Checks the metrics and logs of real processes, and that the chart's alerts and dashboard match those metrics."""

import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from harness.deployments.deployment import Deployment
from harness.helm import find_manifest, get_literal_env, get_pod_spec, render_manifests
from harness.polling import wait_until
from harness.releases.source_trees import REPOSITORY
from kernelyard_dev.process import find_free_port
from kernelyard_operator.controllers.maintenance.metrics_collector import build_gauges
from kernelyard_store.maintenance.statistics import ObjectCount

USER_TEXT = "marker-of-users-text"
MONITORING_VALUES = {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}}
# For each alert: (metric, labels, healthy values, firing values), in promtool's notation, one a minute.
ALERT_CASES = {
    "KernelyardNoLeader": [("leader", "", "1x30", "0x30")],
    "KernelyardDatabaseUnavailable": [("database_up", "", "1x30", "0x30")],
    "KernelyardApiErrors": [
        ("api_requests_total", 'operation="get_session",status="503"', "0+1x30", "0+20x30"),
        ("api_requests_total", 'operation="get_session",status="200"', "0+100x30", "0+100x30"),
        ("api_requests_total", 'operation="health",status="200"', "0+999x30", "0+999x30"),
    ],
    "KernelyardSessionsStuckStarting": [("oldest_starting_seconds", 'workspace="w"', "20x30", "0+60x30")],
    "KernelyardSessionsUnreachable": [("sessions", 'workspace="w",phase="Unreachable"', "0x30", "2x30")],
    "KernelyardGenerationsFailing": [
        ("recent_generation_failures", 'workspace="w",reason="ImagePullFailed"', "1x30", "3x30"),
        ("recent_generation_failures", 'workspace="w",reason="OutOfMemory"', "50x30", "50x30"),
    ],
    "KernelyardSandboxesNotDeleted": [("oldest_released_sandbox_seconds", 'workspace="w"', "5x30", "0+60x30")],
    "KernelyardReconcileErrors": [("reconcile_errors_total", 'controller="sandboxes"', "0x24 3x5", "0+7x30")],
    "KernelyardQueueBacklog": [("executions", 'workspace="w",phase="Queued"', "0x24 900x5", "900x30")],
    "KernelyardInternalErrors": [("internal_errors_total", 'component="api"', "0 3x29", "3x24 4x5")],
}
# The series does not exist before its first error.
FIRST_INTERNAL_ERROR = [("internal_errors_total", 'component="api"', "_x4 1x26", "_x29 1x1")]


@pytest.fixture(scope="module")
def manifests():
    return render_manifests(monitoring=MONITORING_VALUES)


@pytest.fixture(scope="module")
def alert_rules(manifests):
    return find_manifest(manifests, "PrometheusRule")["spec"]


@pytest.fixture(scope="module")
def dashboard_queries(manifests):
    dashboard = json.loads(find_manifest(manifests, "ConfigMap", "dashboard")["data"]["kernelyard.json"])
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    return [query.replace("$__rate_interval", "5m") for query in expressions]


def scrape_metrics(port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", timeout=30).text
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def sum_metric(samples, name, **labels):
    return sum(
        sample.value
        for sample in samples
        if sample.name == f"kernelyard_{name}" and labels.items() <= sample.labels.items()
    )


@pytest.fixture(scope="module")
def scenario(postgres, cluster, tmp_path_factory):
    """A deployment and its metrics, after a successful cell, a failed cell, a kernel crash and invalid requests."""
    api_port, leader_port = find_free_port(), find_free_port()
    settings = {"api_metrics_port": api_port, "operator_port": leader_port, "report_seconds": 0.1, "log_level": "DEBUG"}
    with Deployment(tmp_path_factory.mktemp("deployment"), postgres, cluster, **settings) as deployment:
        session = deployment.http.post("/sessions", json={"name": "watched"}).json()
        cells = (f"print('{USER_TEXT}')", f"raise ValueError('{USER_TEXT}')", "import os; os._exit(1)")
        executions = [
            deployment.http.post("/sessions/watched/executions?wait=60", json={"code": code}).json() for code in cells
        ]
        deployment.apply("Execution", "by-kubectl", session="watched", code=f"'{USER_TEXT}'")
        deployment.wait_for_status("execution", "by-kubectl", 60, phase="Completed")
        deployment.http.get(f"/sessions/{USER_TEXT}")
        deployment.http.request("PURGE", f"/{USER_TEXT}?token={deployment.token}")
        deployment.create_http_client(f"ky_{USER_TEXT}").get("/sessions")
        wait_until(lambda: sum_metric(scrape_metrics(leader_port), "generation_start_seconds_count") == 2)
        wait_until(lambda: sum_metric(scrape_metrics(leader_port), "sessions", phase="Idle") == 1)
        samples = scrape_metrics(api_port) + scrape_metrics(leader_port)
        yield SimpleNamespace(deployment=deployment, session=session, executions=executions, samples=samples)


def test_metrics_count_sessions_executions_and_requests(scenario):
    samples, workspace_label = scenario.samples, {"workspace": scenario.deployment.workspace}
    assert [sum_metric(samples, name) for name in ("leader", "database_up", "worker_sessions")] == [1, 1, 1]
    assert sum_metric(samples, "sessions", **workspace_label) == 1
    assert sum_metric(samples, "sandboxes", state="claimed", **workspace_label) == 1
    assert sum_metric(samples, "executions_ended_total", phase="Completed", **workspace_label) == 2
    assert sum_metric(samples, "executions_ended_total", phase="Failed", **workspace_label) == 1
    assert sum_metric(samples, "recent_generation_failures", reason="KernelExited", **workspace_label) == 1
    assert sum_metric(samples, "internal_errors_total") == 0
    assert sum_metric(samples, "output_bytes_total", **workspace_label) > len(USER_TEXT)
    assert sum_metric(samples, "api_requests_total", operation="submit_execution", status="201") == 3
    assert sum_metric(samples, "api_requests_total", operation="get_session", status="404") == 1


def test_no_label_contains_text_from_a_caller_or_a_sandbox(scenario):
    labels = json.dumps([sample.labels for sample in scenario.samples])
    for user_value in (USER_TEXT, "PURGE", "watched", scenario.session["id"]):
        assert user_value not in labels
    unknown_reason_counts = [ObjectCount("failures", "w", f"Invented{index}", 1, None) for index in range(3)]
    samples = [sample for gauge in build_gauges(unknown_reason_counts, ["w"]) for sample in gauge.samples]
    assert [(sample.labels["reason"], sample.value) for sample in samples if sample.value] == [("Other", 3)]


def test_follower_does_not_duplicate_the_leaders_gauges(scenario):
    scenario.deployment.add_operator(operator_port=str(port := find_free_port()))
    samples = scrape_metrics(port)
    assert [sum_metric(samples, name) for name in ("database_up", "leader", "sessions")] == [1, 0, 0]


def test_public_port_serves_no_metrics(scenario, manifests):
    assert httpx.get(f"{scenario.deployment.url}/metrics").status_code == 404
    assert [port["targetPort"] for port in find_manifest(manifests, "Service", "api")["spec"]["ports"]] == ["http"]


def test_service_monitor_selects_the_metrics_ports(manifests):
    monitor = find_manifest(manifests, "ServiceMonitor")
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    for component, setting in (("api", "KERNELYARD_API_METRICS_PORT"), ("operator", "KERNELYARD_OPERATOR_PORT")):
        service = find_manifest(manifests, "Service", f"{component}-metrics")
        workload = find_manifest(manifests, "Deployment", component)
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert service["spec"]["selector"] == workload["spec"]["selector"]["matchLabels"]
        [port], [container] = service["spec"]["ports"], get_pod_spec(workload)["containers"]
        assert port["name"] == monitor["spec"]["endpoints"][0]["port"]
        expected_port = {"name": port["targetPort"], "containerPort": int(get_literal_env(container)[setting])}
        assert expected_port in container["ports"]


def test_every_metric_and_label_in_the_charts_queries_is_exported(scenario, alert_rules, dashboard_queries):
    for query in dashboard_queries + [rule["expr"] for rule in alert_rules["groups"][0]["rules"]]:
        selectors = re.findall(r"(kernelyard_\w+)\{(.*?)\}", query)
        assert 0 < len(selectors) == query.count("kernelyard_")
        grouping_labels = {name for names in re.findall(r"by \((.*?)\)", query) for name in names.split(", ")}
        for metric, matchers in selectors:
            label_sets = [sample.labels for sample in scenario.samples if sample.name == metric]
            assert label_sets, metric
            # Prometheus adds the namespace and pod labels when it scrapes.
            query_labels = (grouping_labels | set(re.findall(r'(\w+)[=!~]+"', matchers))) - {"namespace", "pod"}
            assert query_labels <= label_sets[0].keys(), query
            for label, values in re.findall(r'(phase|reason|operation)[=!~]+"(.*?)"', matchers):
                assert set(values.split("|")) - {"health"} <= {labels[label] for labels in label_sets}, query


def test_manual_lists_every_metric(scenario):
    manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
    metric_names = {re.sub("_(bucket|count|sum|created|total)$", "", sample.name) for sample in scenario.samples}
    project_metric_names = [name for name in metric_names if name.startswith("kernelyard_")]
    assert project_metric_names
    assert [name for name in project_metric_names if name not in manual] == []


def test_logs_are_json_with_ids_and_contain_no_user_text_or_secrets(scenario):
    text = "".join(server.log_path.read_text() for server in scenario.deployment.servers)
    for sensitive_text in (
        USER_TEXT,
        scenario.deployment.token,
        "Bearer",
        (scenario.deployment.root / "sandbox-key").read_text(),
    ):
        assert sensitive_text not in text
    lines = [line for line in map(json.loads, text.splitlines()) if line.get("session") == scenario.session["id"]]
    generation_events = [
        (line["generation"], line["message"], line.get("reason")) for line in lines if "sandbox" in line
    ]
    assert generation_events == [
        *((1, "generation opened", None), (1, "generation ready", None), (1, "generation ended", "KernelExited")),
        *((2, "generation opened", None), (2, "generation ready", None)),
    ]
    execution_results = [(line["execution"], line["generation"], line["phase"]) for line in lines if "phase" in line]
    assert execution_results[:2] == [
        (scenario.executions[0]["id"], 1, "Completed"),
        (scenario.executions[1]["id"], 1, "Failed"),
    ]


def test_each_alert_links_to_its_playbook():
    alert_rules = find_manifest(
        render_manifests(monitoring=MONITORING_VALUES | {"docsUrl": "https://example.com/"}), "PrometheusRule"
    )["spec"]
    links = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in alert_rules["groups"][0]["rules"]}
    assert links == {name: f"https://example.com/docs/playbooks.md#{name.lower()}" for name in ALERT_CASES}
    assert re.findall(r"^### (\w+)", (REPOSITORY / "docs" / "playbooks.md").read_text(), re.M) == list(links)


def build_alert_test(name, series, is_firing):
    inputs = [
        {"series": f'kernelyard_{metric}{{namespace="kernelyard",{labels}}}', "values": values[is_firing]}
        for metric, labels, *values in series
    ]
    expected = [{"labels": "{}", "value": 1}] if is_firing else []
    query = {"expr": f'count(ALERTS{{alertname="{name}", alertstate="firing"}})', "eval_time": "30m"}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [query | {"exp_samples": expected}]}


@pytest.mark.skipif(
    not shutil.which("promtool") and os.environ.get("KERNELYARD_REQUIRE_NODE") != "1",
    reason="promtool is not installed. Debian's prometheus package has it.",
)
def test_promtool_accepts_every_query_and_each_alert_fires_only_when_it_should(
    alert_rules, dashboard_queries, tmp_path
):
    recording_rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(dashboard_queries)]
    scenarios = [*ALERT_CASES.items(), ("KernelyardInternalErrors", FIRST_INTERNAL_ERROR)]
    cases = [build_alert_test(name, series, is_firing) for name, series in scenarios for is_firing in (False, True)]
    (tmp_path / "rules").write_text(yaml.safe_dump(alert_rules))
    (tmp_path / "panels").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": recording_rules}]}))
    (tmp_path / "cases").write_text(yaml.safe_dump({"rule_files": ["rules"], "tests": cases}))
    for arguments in (("check", "rules", "rules", "panels"), ("test", "rules", "cases")):
        result = subprocess.run(["promtool", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
