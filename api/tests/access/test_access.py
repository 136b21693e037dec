"""Tokens, sharing, suspension and the audit log."""

import hashlib
import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError
from kernelyard_store.access import tokens
from kernelyard_store.errors import RequestError

SLEEP_CODE = "import time; time.sleep(600)"


def get_error_reason(call, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        call(*arguments, **options)
    return caught.value.reason


def create_user(deployment, role="member", **options):
    subject = make_unique_name("user")
    token = deployment.create_token(subject, role, **options)
    return subject, token, deployment.create_client(token)


@pytest.mark.parametrize("subject", ["kubectl", "Kubectl", "kubectl ", "kernelyard", "anonymous", "*", "", "a\nb"])
async def test_token_cannot_have_a_reserved_or_invalid_subject(db, subject):
    with pytest.raises(RequestError, match="A subject must be"):
        await tokens.create_token(db, subject, role="member", workspaces=["team"])


def test_personal_token_cannot_exceed_the_role_or_lifetime_of_its_creator(deployment):
    subject, _, client = create_user(
        deployment, workspaces=[deployment.workspace, "elsewhere"], lifetime=timedelta(hours=1)
    )
    assert get_error_reason(client.create_token, role="admin") == "RoleTooHigh"
    assert get_error_reason(client.create_token, lifetime_seconds=7200) == "LifeTooLong"
    assert get_error_reason(deployment.client.create_token, lifetime_seconds=31 * 86400) == "LifeTooLong"

    created_token, sibling_token = client.create_token("ci", role="viewer"), client.create_token()
    assert created_token.expires_at < datetime.now(UTC) + timedelta(hours=1)
    personal_client = deployment.create_client(created_token.secret)
    assert (personal_client.get_caller().subject, personal_client.get_caller().role) == (subject, "viewer")
    assert (
        get_error_reason(personal_client.create_token)
        == get_error_reason(personal_client.revoke_token, sibling_token.id)
        == "PersonalToken"
    )
    assert (
        deployment.create_http_client(created_token.secret)
        .get(f"{deployment.url}/v1/workspaces/elsewhere/me")
        .status_code
        == 404
    )
    assert {(token.id, token.secret) for token in client.list_tokens()} == {
        (created_token.id, None),
        (sibling_token.id, None),
    }
    assert create_user(deployment, "viewer")[2].create_token().role == "viewer"

    client.revoke_token(created_token.id)
    assert get_error_reason(personal_client.get_caller) == "InvalidToken"
    [(parent,)] = deployment.run_sql("select id from tokens where subject = $1 and not personal", subject)
    assert deployment.create_client(sibling_token.secret).get_caller().role == "member"
    deployment.run_cli("token", "revoke", parent, check=True)
    wait_until(lambda: deployment.create_http_client(sibling_token.secret).get("/me").status_code == 401)


def test_repeated_idempotency_key_creates_one_token(deployment):
    http = deployment.create_http_client(create_user(deployment)[1])
    first, second = (http.post("/tokens", headers={"Idempotency-Key": "k"}) for _ in range(2))
    assert (first.status_code, second.status_code) == (201, 409)
    assert first.json()["id"] in second.json()["detail"]


def test_shared_session_is_accessible_by_role_until_it_is_unshared(deployment):
    (_, _, owner), (member, token, member_client), (viewer, _, viewer_client) = (
        create_user(deployment),
        create_user(deployment),
        create_user(deployment, "viewer"),
    )
    name = owner.create_session().name
    assert get_error_reason(member_client.get_session, name) == "SessionNotFound"
    assert get_error_reason(member_client.create_session, name) == "NameTaken"
    assert get_error_reason(owner.share, name, ["kubectl"]) == "InvalidRequest"

    assert owner.share(name, [member, viewer]).shared_with == sorted([member, viewer])
    execution = member_client.run(name, "6 * 7")
    assert (execution.actor, viewer_client.get_execution(execution.id).text) == (member, "42\n")
    assert get_error_reason(viewer_client.run, name, "1") == "ReadOnly"
    assert get_error_reason(member_client.share, name, [member, "eve"]) == "NotOwner"

    # The stream is never idle, so only the AccessRevalidator checks its access again.
    owner.submit(name, "import time\nwhile True: print(1, flush=True); time.sleep(0.05)")
    with deployment.create_http_client(token).stream("GET", f"/sessions/{name}/events") as stream:
        assert stream.status_code == 200
        owner.share(name, [])
        stream.read()
    assert get_error_reason(member_client.get_execution, execution.id) == "ExecutionNotFound"
    owner.delete_session(name)


def test_suspending_a_user_cancels_their_executions_and_keeps_their_files(deployment, session):
    subject, token, client = create_user(deployment)
    name = client.create_session().name
    client.run(name, "open('kept', 'w').write('yes')")
    deployment.client.share(session, [subject])
    deployment.client.run(session, "state = 1")
    own_execution, shared_execution = client.submit(name, SLEEP_CODE), client.submit(session, SLEEP_CODE)

    assert deployment.run_cli("suspend").returncode == 2
    assert "Check its spelling" in deployment.run_cli("suspend", "--user", make_unique_name(), check=True).stderr
    deployment.run_cli("suspend", "--user", subject, "--reason", "Ask the platform team.", check=True)
    assert deployment.client.wait(own_execution.id).reason == "Suspended"
    assert deployment.client.wait(shared_execution.id).phase == "Cancelled"
    assert deployment.client.run(session, "state").text == "1\n"
    http = deployment.create_http_client(token)
    wait_until(lambda: http.get("/sessions").status_code == 403)
    assert "Ask the platform team." in http.get("/sessions").json()["detail"]
    assert get_error_reason(deployment.client.run, name, "1") == "Suspended"

    deployment.run_cli("unsuspend", "--user", subject, check=True)
    wait_until(lambda: http.get("/me").is_success)
    assert client.run(name, "print(open('kept').read())").text == "yes\n"
    assert [entry.action for entry in deployment.client.list_audit_entries(target=subject)][:2] == [
        "user.unsuspend",
        "user.suspend",
    ]
    client.delete_session(name)


def test_audit_log_records_executions_actions_and_denials(deployment):
    (subject, _, client), (other_subject, _, other_client) = create_user(deployment), create_user(deployment)
    name, code = client.create_session().name, "password = 'not-for-the-audit'"
    client.cancel(client.run(name, code).id)
    get_error_reason(other_client.restart, name)
    assert get_error_reason(other_client.list_audit_entries) == "AdminOnly"
    for action in (
        client.extend,
        client.interrupt,
        client.pause,
        client.resume,
        client.restart,
        deployment.client.delete_session,
    ):
        action(name)

    audit_json = deployment.run_cli("audit", "--target", name, "-o", "json", check=True).stdout
    assert "not-for-the-audit" not in audit_json
    entries = json.loads(audit_json)[::-1]
    expected_actions = ["session.create", "execution.submit", "execution.cancel"]
    expected_actions += [f"session.{verb}" for verb in ("extend", "interrupt", "pause", "resume", "restart")]
    assert [entry["action"] for entry in entries if entry["actor"] == subject] == expected_actions
    assert [entry["action"] for entry in entries if entry["actor"] == "admin"] == ["session.delete"]
    assert entries[2]["detail"]["source_hash"] == hashlib.sha256(code.encode()).hexdigest()
    end_reasons = [entry["detail"]["reason"] for entry in entries if entry["action"] == "generation.end"]
    assert end_reasons == ["Paused", "Restarted", "Deleted"]
    denials = [
        (entry.target, entry.detail["reason"]) for entry in deployment.client.list_audit_entries(actor=other_subject)
    ]
    assert denials == [("GET /audit", "AdminOnly"), (f"POST /sessions/{name}/restart", "SessionNotFound")]


def test_nonexistent_workspace_gets_no_audit_entry(deployment):
    assert httpx.get(f"{deployment.url}/v1/workspaces/made-up/sessions").status_code == 401
    assert not deployment.run_sql("select from audit_entries where workspace = 'made-up'")
