"""Validation of the request that submits an execution."""

import pytest

from harness.deployments.deployment import make_unique_name

VALID_BODY = b'{"code": "1+1"}'


@pytest.mark.parametrize(
    ("body", "query", "key", "status"),
    [
        (VALID_BODY, "wait=20", None, 201),
        (b'{"code": "1", "code": "2", "timeout_seconds": 5}', "wait=0&wait=20&other=1", "fresh", 201),
        (b"\xef\xbb\xbf" + VALID_BODY, "wait=2e1", None, 201),
        (VALID_BODY, "wait=", None, 422),
        (VALID_BODY, "wait=nan", None, 422),
        (VALID_BODY, "wait=-1", None, 422),
        (VALID_BODY, "wait=3601", None, 422),
        (VALID_BODY, "", "", 422),
        (VALID_BODY, "", "k" * 256, 422),
        (b"", "", None, 422),
        (b"null", "", None, 422),
        (b"{}", "", None, 422),
        (b'{"code": 1}', "", None, 422),
        (b'{"code": "1", "more": 1}', "", None, 422),
        (b'{"code": "1", "timeout_seconds": "5"}', "", None, 422),
        (b'{"code": "1", "timeout_seconds": NaN}', "", None, 422),
        (b'{"code": "\\ud800"}', "", None, 422),
        (b'{"code": "\xff"}', "", None, 400),
        (b'{"code": "1", "generation": 9}', "", None, 409),
        pytest.param(b"[" * 100_000, "", None, 400, id="deep"),
        pytest.param(b" " * (8 << 20), "", None, 413, id="large"),
    ],
)
def test_a_submit_request_gets_the_expected_status(deployment, shared_session, body, query, key, status):
    headers = {"Content-Type": "application/json"}
    if key is not None:
        headers["Idempotency-Key"] = make_unique_name() if key == "fresh" else key

    response = deployment.http.post(f"/sessions/{shared_session}/executions?{query}", content=body, headers=headers)

    assert response.status_code == status


def test_invalid_session_name_error_states_the_naming_rule(deployment):
    reply = deployment.http.post("/sessions/Bad_Name/executions", json={"code": "1"})

    assert (reply.status_code, reply.json()["reason"]) == (422, "InvalidRequest")
    assert "lowercase" in reply.json()["detail"]


def test_a_validation_error_names_the_rejected_value_unless_it_could_be_a_secret(deployment, shared_session):
    response = deployment.http.post(
        f"/sessions/{shared_session}/executions?wait=5000", json={"code": "1", "timeout_seconds": "secret"}
    )

    assert "wait is '5000'" in response.json()["detail"]
    assert "secret" not in response.text
