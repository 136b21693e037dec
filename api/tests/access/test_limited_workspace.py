"""Quotas and rate limits, in a deployment with low limits and two API replicas."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deployments.deployment import Deployment, make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError

RATE, BURST_SECONDS = 20, 5
LIMITS = {
    "workspace": {"liveSessions": 2, "queuedExecutions": 1},
    "user": {"requestsPerSecond": RATE, "storedOutput": "1Mi"},
}


@pytest.fixture(scope="module")
def limited_deployment(postgres, cluster, tmp_path_factory):
    root = tmp_path_factory.mktemp("deployment")
    deployment = Deployment(root, postgres, cluster, limits=json.dumps(LIMITS), denial_period_seconds=3600)
    try:
        yield deployment.start()
    finally:
        deployment.stop()


def list_denials(deployment, actor):
    return deployment.client.list_audit_entries(actor=actor, action="request.deny", limit=None)


def test_rate_limit_applies_across_replicas_and_repeated_denials_are_aggregated(limited_deployment):
    token, apis = limited_deployment.create_token("flood"), [limited_deployment.add_api(), limited_deployment.apis[0]]
    clients, started_at = [limited_deployment.create_http_client(token, api.url) for api in apis], time.monotonic()
    replies = []
    with ThreadPoolExecutor(4) as threads:
        while sum(reply.status_code == 429 for reply in replies[::2]) < 60:
            replies += threads.map(lambda http: http.get("/me"), clients * 20)
    success_count = sum(reply.is_success for reply in replies)
    assert RATE * (BURST_SECONDS - 1) <= success_count <= RATE * (BURST_SECONDS + time.monotonic() - started_at)
    rejected_reply = next(reply for reply in replies if reply.status_code == 429)
    assert (rejected_reply.json()["reason"], rejected_reply.headers["retry-after"]) == ("RateLimited", "1")
    assert limited_deployment.http.get("/me").is_success
    assert len(list_denials(limited_deployment, "flood")) <= 2 * 20

    apis[0].stop()
    [summary] = [entry for entry in list_denials(limited_deployment, "flood") if entry.target is None]
    assert summary.detail["count"] == sum(reply.status_code == 429 for reply in replies[::2]) - 20


def test_kernel_that_far_exceeds_the_output_quota_is_stopped(limited_deployment):
    client = limited_deployment.create_client(limited_deployment.create_token("writer"))
    name = client.create_session().name
    execution = client.run(name, "import time\nfor _ in range(40): print('x' * 50_000)\ntime.sleep(600)")
    assert (execution.phase, execution.reason) == ("Lost", "QuotaExceeded")
    with pytest.raises(ApiError, match="bytes of stored output") as caught:
        client.run(name, "1")
    assert (caught.value.status, caught.value.reason) == (429, "QuotaExceeded")
    client.delete_session(name)


def submit_concurrently(deployment, kind, spec, path, body):
    """Sends requests while the operator admits resources. Returns the resources' names and the total accepted."""
    names, http = (
        [make_unique_name() for _ in range(5)],
        deployment.create_http_client(deployment.create_token(make_unique_name(), "admin")),
    )
    # The operator is stopped while the resources are created, so that it receives them all at once.
    deployment.operators[0].process.send_signal(signal.SIGSTOP)
    deployment.cluster.apply(*(deployment.build_manifest(kind, name, **spec) for name in names))
    deployment.operators[0].process.send_signal(signal.SIGCONT)
    with ThreadPoolExecutor(5) as threads:
        replies = list(threads.map(lambda _: http.post(path, json=body), range(10)))
    assert {reply.json()["reason"] for reply in replies if reply.status_code != 201} == {"QuotaExceeded"}

    def get_status_reasons():
        resources = json.loads(deployment.kubectl("get", kind, *names, "-o", "json"))["items"]
        return all("status" in resource for resource in resources) and [
            resource["status"].get("reason") for resource in resources
        ]

    return names, sum(reply.is_success for reply in replies) + 5 - wait_until(get_status_reasons).count("QuotaExceeded")


def test_concurrent_requests_and_resources_are_admitted_exactly_up_to_the_limit(limited_deployment):
    busy_session = limited_deployment.client.create_session().name
    limited_deployment.client.submit(busy_session, "import time; time.sleep(600)")
    _, accepted_count = submit_concurrently(
        limited_deployment,
        "Execution",
        {"session": busy_session, "code": "1"},
        f"/sessions/{busy_session}/executions",
        {"code": ""},
    )
    assert accepted_count == 1
    names, accepted_count = submit_concurrently(limited_deployment, "RuntimeSession", {}, "/sessions", {})
    assert accepted_count == 1
    assert limited_deployment.run_sql("select count(*) from generations where ended_at is null")[0][0] == 2

    limited_deployment.kubectl("delete", "runtimesession", *names)
    for session in limited_deployment.client.list_sessions():
        limited_deployment.client.delete_session(session.name)


def test_kubectl_and_the_api_share_the_limits_and_a_suspension(limited_deployment):
    member = limited_deployment.create_client(limited_deployment.create_token("member"))
    busy_session, first_session = (
        member.create_session().name,
        limited_deployment.apply("RuntimeSession", make_unique_name()),
    )
    limited_deployment.wait_for_status("runtimesession", first_session, phase="Idle")
    with pytest.raises(ApiError, match="limit of 2 live sessions"):
        member.create_session()
    excess_session = limited_deployment.apply("RuntimeSession", make_unique_name())
    assert (
        "limit of 2 live sessions"
        in limited_deployment.wait_for_status("runtimesession", excess_session, reason="QuotaExceeded")["message"]
    )
    limited_deployment.kubectl("delete", "runtimesession", excess_session)

    member.submit(busy_session, "import time; time.sleep(600)")
    queued, excess_execution = (
        member.submit(busy_session, "1"),
        limited_deployment.apply("Execution", make_unique_name(), session=busy_session, code="2"),
    )
    assert (
        "limit of 1 queued"
        in limited_deployment.wait_for_status("execution", excess_execution, phase="Failed", reason="QuotaExceeded")[
            "message"
        ]
    )
    assert {entry.target for entry in list_denials(limited_deployment, "kubectl")} >= {
        f"Execution {excess_execution}",
        f"RuntimeSession {excess_session}",
    }

    limited_deployment.run_cli("suspend", "--workspace", limited_deployment.workspace, check=True)
    assert limited_deployment.run_sql("select reason from executions where id = $1", queued.id)[0][0] == "Suspended"
    wait_until(lambda: limited_deployment.http.get("/sessions").status_code == 403)
    assert limited_deployment.client.list_audit_entries(action="workspace.suspend")
    limited_deployment.wait_for_status(
        "execution",
        limited_deployment.apply("Execution", make_unique_name(), session=first_session, code="3"),
        reason="Suspended",
    )

    limited_deployment.run_cli("unsuspend", "--workspace", limited_deployment.workspace, check=True)
    limited_deployment.wait_for_status(
        "execution",
        limited_deployment.apply("Execution", make_unique_name(), session=first_session, code="4"),
        phase="Completed",
    )
    assert (
        limited_deployment.client.list_audit_entries(actor="kubectl", action="execution.submit")[0].target
        == first_session
    )
