"""Erasing code and output."""

import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError

LEAKING_CELL = (
    """print({secret!r})
display({{'text/html': {secret!r} * 200_000}}, raw=True)
tool('log', {{'password': {secret!r}}})
raise ValueError({secret!r})
"""
    + "#" * 5000
)


def find_tables_containing(deployment, secret):
    tables = [row[0] for row in deployment.run_sql("select tablename from pg_tables where schemaname = 'public'")]
    query = "select from {} t where strpos(t::text, $1) > 0 or strpos(t::text, $2) > 0"
    return {table for table in tables if deployment.run_sql(query.format(table), secret, secret.encode().hex())}


def get_stored_bytes(deployment, owner):
    query = """select (select coalesce(sum(bytes), 0) from output_totals where owner = $1)
        + (select coalesce(sum(pending), 0) from output_tallies where owner = $1)"""
    return deployment.run_sql(query, owner)[0][0]


@pytest.fixture
def owner():
    return make_unique_name("user")


@pytest.fixture
def client(deployment, owner):
    return deployment.create_client(deployment.create_token(owner))


@pytest.fixture
def own_session(deployment, client):
    session = client.create_session(make_unique_name("s"))
    yield session
    deployment.http.delete(f"/sessions/{session.name}")


def test_erasing_removes_every_copy_and_keeps_the_execution_row(deployment, client, owner, own_session):
    secret, http = make_unique_name("secret"), deployment.create_http_client(deployment.create_token(owner))
    body = {"code": LEAKING_CELL.format(secret=secret), "tools": ["log"]}
    execution_id = http.post(f"/sessions/{own_session.name}/executions", json=body).json()["id"]
    call = next(event for event in client.events(own_session.name) if event.kind == "tool_call")
    http.post(f"/executions/{execution_id}/tool-calls/{call.data['id']}/answer", json={"claimant": "me"})
    original = client.wait(execution_id)
    assert find_tables_containing(deployment, secret) == {"executions", "events", "artifact_chunks"}

    for _ in range(2):
        client.erase_execution(execution_id)

    assert (find_tables_containing(deployment, secret), get_stored_bytes(deployment, owner)) == (set(), 0)
    erased = client.get_execution(execution_id)
    assert (erased.code, erased.outputs, erased.phase, erased.source_hash) == ("", [], "Failed", original.source_hash)
    assert erased.erased_at is not None
    assert list(client.stream(erased))[-1].data["phase"] == "Failed"
    assert [entry.action for entry in deployment.client.list_audit_entries(actor=owner)].count("execution.erase") == 1


def test_an_unfinished_execution_is_not_erased(client, own_session):
    client.run(own_session.name, "1")
    running = client.submit(own_session.name, "import time; time.sleep(60)")

    with pytest.raises(ApiError, match="has not ended"):
        client.erase_execution(running.id)
    result = client.erase_session(own_session.name)

    assert (result.erased_count, result.unfinished_count) == (1, 1)
    assert "sleep" in client.get_execution(running.id).code


@pytest.mark.parametrize("target", ["name", "id of deleted", "all deleted"])
def test_erasing_a_session_covers_background_output(deployment, client, owner, own_session, target):
    secret = make_unique_name("secret")
    client.run(own_session.name, f"import threading; threading.Timer(0.2, print, [{secret!r}]).start()")
    wait_until(lambda: client.background(own_session.name))
    if target != "name":
        client.delete_session(own_session.name)
    arguments = {"name": ["-s", own_session.name], "id of deleted": ["-s", own_session.id]}
    environment = deployment.environment | {"KERNELYARD_TOKEN": deployment.create_token(owner)}

    result = deployment.run_cli("erase", *arguments.get(target, ["--deleted-sessions"]), env=environment)

    assert result.stdout == "Executions erased: 1\n", result.stderr
    assert (find_tables_containing(deployment, secret), get_stored_bytes(deployment, owner)) == (set(), 0)


def test_erasing_deletes_the_resource_and_prevents_a_rerun_of_its_name(deployment, session):
    name, secret = make_unique_name("e"), make_unique_name("secret")
    spec = {"session": session, "code": f"runs = globals().get('runs', 0) + 1; print({secret!r})"}
    status = deployment.wait_for_status("execution", deployment.apply("Execution", name, **spec), phase="Completed")

    deployment.client.erase_execution(status["id"])

    wait_until(lambda: deployment.get_resource("execution", name) is None)
    wait_until(lambda: not deployment.run_sql("select from erased_resources"))
    assert "output" not in deployment.wait_for_status(
        "execution", deployment.apply("Execution", name, **spec), phase="Completed"
    )
    assert deployment.client.run(session, "runs").text == "1\n"


def test_erasing_lets_a_user_at_the_quota_run_code_again(start_deployment):
    isolated_deployment = start_deployment(limits='{"user": {"storedOutput": "1Mi"}}')
    client = isolated_deployment.create_client(isolated_deployment.create_token("user"))
    client.create_session("s")
    client.run("s", "print('x' * 1_200_000)")
    with pytest.raises(ApiError, match="kernelyard erase"):
        client.run("s", "1")

    client.erase_session("s")

    assert client.run("s", "1").text == "1\n"


def test_shared_member_can_erase_only_executions_that_they_submitted(deployment, client, own_session):
    member = make_unique_name("member")
    member_client = deployment.create_client(deployment.create_token(member))
    client.share(own_session.name, [member])
    owner_execution = client.run(own_session.name, "'owner'")
    member_execution = member_client.run(own_session.name, "'member'")

    for erase, target in (
        (member_client.erase_execution, owner_execution.id),
        (member_client.erase_session, own_session.name),
        (member_client.erase_session, own_session.id),
    ):
        with pytest.raises(ApiError, match="owner or a workspace admin") as caught:
            erase(target)
        assert (caught.value.status, caught.value.reason) == (403, "NotOwner")
    assert client.get_execution(member_execution.id).code == "'member'"

    member_client.erase_execution(member_execution.id)
    assert client.get_execution(member_execution.id).code == ""

    client.delete_session(own_session.name)
    assert member_client.erase_deleted_sessions().erased_count == 0
    assert client.get_execution(owner_execution.id).code == "'owner'"


@pytest.mark.parametrize("role", ["owner", "admin"])
def test_owner_and_admin_can_erase_executions_of_other_members(deployment, client, own_session, role):
    member = make_unique_name("member")
    member_client = deployment.create_client(deployment.create_token(member))
    client.share(own_session.name, [member])
    execution_ids = [member_client.run(own_session.name, "1").id for _ in range(2)]
    erasing_client = client if role == "owner" else deployment.client

    erasing_client.erase_execution(execution_ids[0])
    assert erasing_client.erase_session(own_session.name).erased_count == 1
    assert [client.get_execution(execution_id).code for execution_id in execution_ids] == ["", ""]
