"""Sessions and executions through the HTTP API: concurrency, idempotency, pagination and error responses."""

import asyncio

import httpx
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard_dev.process import find_free_port


def assert_problem(response, status, reason):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    document = response.json()
    assert (document["status"], document["reason"]) == (status, reason)
    return document["detail"]


async def post_concurrently(deployment, count, path, **options):
    async with httpx.AsyncClient(
        base_url=deployment.http.base_url, headers=deployment.http.headers, timeout=90
    ) as http:
        return await asyncio.gather(*(http.post(path, **options) for _ in range(count)))


async def test_concurrent_creates_of_one_name_create_one_session_and_one_sandbox(deployment):
    name = make_unique_name()
    replies = await post_concurrently(deployment, 50, "/sessions", json={"name": name})

    assert sorted(reply.status_code for reply in replies) == [200] * 49 + [201]
    [session_id] = {reply.json()["id"] for reply in replies}
    deployment.wait_for_phase(name, "Idle")
    [sandbox] = deployment.run_sql("select id from sandboxes where session_id = $1", session_id)
    assert (deployment.root / "local" / "sandboxes" / deployment.workspace / str(sandbox["id"])).exists()
    deployment.client.delete_session(name)


async def test_request_repeated_with_its_idempotency_key_runs_once(deployment, session):
    deployment.client.run(session, "runs = 0")
    path, key = f"/sessions/{session}/executions?wait=60", {"Idempotency-Key": make_unique_name()}

    replies = await post_concurrently(deployment, 20, path, json={"code": "runs += 1"}, headers=key)

    assert len({(reply.json()["id"], reply.json()["phase"]) for reply in replies}) == 1
    assert deployment.client.run(session, "runs").text == "1\n"
    assert_problem(deployment.http.post(path, json={"code": "runs += 2"}, headers=key), 422, "IdempotencyKeyReused")


def test_repeated_idempotency_key_creates_one_unnamed_session(deployment):
    key = {"Idempotency-Key": make_unique_name()}
    first, second = (deployment.http.post("/sessions", json={}, headers=key).json() for _ in range(2))

    assert first["id"] == second["id"]
    deployment.client.delete_session(first["name"])


def test_lists_are_paginated_without_gaps_or_duplicates(deployment, session):
    submitted_ids = [deployment.client.submit(session, str(number)).id for number in range(7)]
    for path in (f"/sessions/{session}/executions", "/executions"):
        listed_ids, cursor = [], {}
        while len(listed_ids) < 7:
            page = deployment.http.get(path, params={"limit": 3} | cursor).json()
            listed_ids += [item["id"] for item in page["items"]]
            cursor = {"cursor": page["next"]}
        assert listed_ids[:7] == submitted_ids[::-1]
    assert_problem(deployment.http.get("/sessions?cursor=!!x"), 422, "InvalidCursor")


def test_restart_and_pause_discard_kernel_state_and_keep_files(deployment, session):
    setup_code = "import subprocess; x = 1; open('f', 'w').close(); subprocess.Popen(['setsid', 'sleep', '600']).pid"
    child_pid = int(deployment.client.run(session, setup_code).text)
    running = deployment.client.submit(session, "import time; time.sleep(600)")
    wait_until(lambda: deployment.client.get_execution(running.id).phase == "Running")

    assert deployment.client.restart(session).generation == 2

    check_code = f"import os; print('x' in dir(), os.path.exists('f'), os.path.exists('/proc/{child_pid}/cwd'))"
    check_execution = deployment.client.run(session, check_code)
    assert (check_execution.text, check_execution.state_lost.generation, check_execution.state_lost.reason) == (
        "False True False\n",
        1,
        "Restarted",
    )
    assert deployment.client.run(session, "1").state_lost is None
    assert (deployment.client.get_execution(running.id).phase, deployment.client.get_execution(running.id).reason) == (
        "Lost",
        "Restarted",
    )
    stale = deployment.http.post(f"/sessions/{session}/executions", json={"code": "1", "generation": 1})
    assert "Restarted" in assert_problem(stale, 409, "GenerationEnded")

    deployment.client.pause(session)
    assert deployment.wait_for_phase(session, "Stopped").reason == "Paused"
    assert_problem(deployment.http.post(f"/sessions/{session}/executions", json={"code": "1"}), 409, "SessionPaused")
    deployment.client.resume(session)
    assert deployment.client.run(session, "import os; os.path.exists('f')", generation=3).text == "True\n"
    assert [generation.reason for generation in deployment.client.list_generations(session)] == [
        None,
        "Paused",
        "Restarted",
    ]


def test_a_profile_edit_applies_from_the_next_generation(deployment, create_session):
    profile = deployment.apply_profile(env=[{"name": "V", "value": "1"}], storage={"mode": "ephemeral"})
    session, read_code = (
        create_session(profile),
        "import os; print(os.environ['V'], os.path.exists('f')); open('f', 'w');",
    )
    assert deployment.client.run(session, read_code).text == "1 False\n"

    deployment.apply_profile(profile, env=[{"name": "V", "value": "2"}], storage={"mode": "ephemeral"})

    assert deployment.client.run(session, read_code).text == "1 True\n"
    assert_problem(deployment.http.post(f"/sessions/{session}/pause"), 409, "EphemeralProfile")
    deployment.client.restart(session)
    assert deployment.client.run(session, read_code).text == "2 False\n"


def test_deleting_a_session_removes_its_files_and_keeps_its_executions(deployment, session):
    execution = deployment.client.run(session, "import os; print(os.getcwd(), end='')")
    deleted_session = deployment.client.delete_session(session)

    wait_until(lambda: not (deployment.root / execution.text).exists())
    assert deployment.client.get_execution(execution.id).text == execution.text
    assert deployment.client.create_session(session).id != deleted_session.id


@pytest.mark.parametrize(
    ("path", "request_options", "status", "reason", "cause"),
    [
        ("/sessions", {"json": {"profile": "nope"}}, 422, "UnknownProfile", "It has: default"),
        ("/sessions", {"json": {"name": "Not Valid"}}, 422, "InvalidRequest", "lowercase letters"),
        ("/sessions", {"json": {"name": "a\n"}}, 422, "InvalidRequest", "lowercase letters"),
        ("/sessions", {"json": {"nmae": "a"}}, 422, "InvalidRequest", "nmae"),
        ("/sessions", {"json": {"idle_timeout_seconds": -1}}, 422, "InvalidRequest", "idle_timeout_seconds"),
        ("/sessions/absent/executions", {"json": {"code": "1"}}, 404, "SessionNotFound", "absent"),
        ("/sessions/a/executions", {"json": {"code": 1}}, 422, "InvalidRequest", "code"),
        ("/sessions/a/executions", {"json": {"code": "#" * (2**20 + 1)}}, 413, "CodeTooLarge", "1 MiB"),
        ("/sessions/a/executions", {"content": b'{"code": '}, 422, "InvalidRequest", "not valid JSON"),
        ("/sessions/a/executions", {"content": rb'{"code": "\ud800"}'}, 422, "InvalidRequest", "unicode"),
        (
            "/sessions/a/executions",
            {"content": b'{"code":"1","timeout_seconds":NaN}'},
            422,
            "InvalidRequest",
            "timeout",
        ),
        ("/sessions/a/executions", {"content": b'{"code": "\xff"}'}, 400, "BadRequest", "UTF-8"),
        ("/nowhere", {}, 404, "NotFound", "/openapi.json"),
        ("/sessions/", {}, 404, "NotFound", "/openapi.json"),
    ],
    ids=range(14),
)
def test_invalid_request_reports_its_cause_and_stores_nothing(deployment, path, request_options, status, reason, cause):
    count_query = "select (select count(*) from sessions), (select count(*) from executions)"
    initial_counts = deployment.run_sql(count_query)

    response = deployment.http.post(path, headers={"Content-Type": "application/json"}, **request_options)

    assert cause in assert_problem(response, status, reason)
    assert deployment.run_sql(count_query) == initial_counts


def test_code_at_the_size_limit_runs_and_an_oversized_body_is_rejected(deployment, session):
    assert deployment.client.run(session, "7 #".ljust(2**20, "x")).text == "7\n"

    response = deployment.http.post(f"/sessions/{session}/executions", json={"code": "#" * (8 << 20)})
    assert (response.status_code, response.json()["reason"]) == (413, "BodyTooLarge")
    assert "1 MiB" in response.json()["detail"]


def test_requests_require_a_valid_token(deployment):
    assert_problem(httpx.get(f"{deployment.http.base_url}sessions"), 401, "MissingToken")
    assert_problem(deployment.create_http_client("ky_wrong").get("/sessions"), 401, "InvalidToken")
    assert_problem(
        deployment.create_http_client(deployment.create_token("other", workspaces=["elsewhere"])).get("/sessions"),
        404,
        "WorkspaceNotFound",
    )
    assert not deployment.run_sql("select from tokens t where t::text like '%' || $1 || '%'", deployment.token)
    assert "post" in httpx.get(f"{deployment.url}/openapi.json").json()["paths"]["/v1/workspaces/{workspace}/sessions"]


def test_api_without_a_database_is_live_but_not_ready(deployment):
    api = deployment.add_api(wait=False, database_url=deployment.postgres.build_url(port=find_free_port()))

    def is_live():
        try:
            return httpx.get(f"{api.url}/healthz").status_code == 200
        except httpx.ConnectError:
            return False

    wait_until(is_live, 60)
    response = deployment.create_http_client(url=api.url).post("/sessions")
    assert "database" in assert_problem(response, 503, "DatabaseUnavailable")
    assert response.headers["Retry-After"] == "1"
    assert httpx.get(f"{api.url}/readyz").status_code == 503
    api.stop()
