"""Access control on every route, including WebSockets. New routes are discovered from the application."""

import json
from itertools import combinations
from types import SimpleNamespace
from uuid import uuid4

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from harness.deployments.deployment import make_unique_name
from harness.route_inventory import NON_WORKSPACE_TEMPLATES, ROUTES, WEBSOCKET_METHOD, create_resources

# Variables are visible to the whole workspace, and a viewer may manage their own tokens.
WORKSPACE_WIDE_KINDS = {"variables"}
VIEWER_WRITE_ROUTES = {"create_token", "revoke_token"}

parametrize_routes = pytest.mark.parametrize("route", ROUTES, ids=str)


def create_user(deployment, subject, role="member", workspace=None):
    token = deployment.create_token(subject, role, [workspace or deployment.workspace])
    http = deployment.create_http_client(token)
    http.base_url = f"{deployment.url}/v1/workspaces/{workspace or deployment.workspace}"
    return SimpleNamespace(subject=subject, token=token, http=http, resource_ids=None)


@pytest.fixture(scope="module")
def users(deployment):
    owner, other_member, viewer = (
        create_user(deployment, make_unique_name()),
        create_user(deployment, make_unique_name()),
        create_user(deployment, make_unique_name(), "viewer"),
    )
    for user in (owner, other_member):
        user.resource_ids = create_resources(deployment, user.token)
    for session in deployment.create_client(owner.token).list_sessions():
        deployment.client.share(session.name, [viewer.subject])
    # The same subject as the owner's, so that only the workspace differs.
    outsider = create_user(deployment, owner.subject, "admin", make_unique_name("ws"))
    yield SimpleNamespace(owner=owner, other_member=other_member, viewer=viewer, outsider=outsider)
    for session in deployment.client.list_sessions():
        if session.owner in (owner.subject, other_member.subject):
            deployment.client.delete_session(session.name)


def send_request(user, method, url, **content):
    """Returns the status, the header names and the body. The body of an event stream or a WebSocket is not read."""
    if method == WEBSOCKET_METHOD:
        return open_socket(user, url)
    with user.http.stream(method, url, **content) as reply:
        is_event_stream = reply.headers.get("content-type", "").startswith("text/event-stream")
        return (
            reply.status_code,
            sorted(set(reply.headers) - {"date"}),
            "" if is_event_stream else reply.read().decode(),
        )


def open_socket(user, url):
    if user.resource_ids and url.endswith("/terminal"):
        url += "?ticket=" + user.http.post(f"/sessions/{user.resource_ids['sessions']}/terminal").json()["ticket"]
    url_with_host = str(user.http.base_url).replace("http", "ws", 1) + url[1:]
    headers = {name: value for name, value in user.http.headers.items() if name == "authorization"}
    try:
        with connect(url_with_host, additional_headers=headers, proxy=None):
            return 101, [], ""
    except InvalidStatus as caught:
        return caught.response.status_code, sorted(caught.response.headers), caught.response.body.decode()


def generate_nonexistent_ids(resource_ids):
    return {
        kind: make_unique_name("x").replace("-", "") if len(name) != 36 else str(uuid4())
        for kind, name in resource_ids.items()
    }


def find_referenced_kinds(request, resource_ids):
    return [kind for kind, name in resource_ids.items() if name in str(request)]


def assert_indistinguishable(user, route, index, own_ids, foreign_ids):
    """Asserts that `foreign_ids` and nonexistent ids get identical responses, and returns their status."""
    replies = []
    for resource_ids in (foreign_ids, generate_nonexistent_ids(foreign_ids)):
        status, headers, body = send_request(user, **route.build_requests(own_ids | resource_ids)[index])
        for kind, name in resource_ids.items():
            body = body.replace(name, kind)
        replies.append((status, headers, body))
    assert replies[0] == replies[1], f"for another's {list(foreign_ids)}"
    return status


def test_route_inventory_matches_openapi_and_only_probes_are_outside_workspaces(deployment):
    document = deployment.http.get(f"{deployment.url}/openapi.json").json()["paths"]
    documented_routes = {
        (method.upper(), path) for path in document.keys() - NON_WORKSPACE_TEMPLATES for method in document[path]
    }
    assert documented_routes == {(route.method, route.template) for route in ROUTES if route.method != WEBSOCKET_METHOD}
    assert {"/healthz", "/readyz", "/openapi.json"} == NON_WORKSPACE_TEMPLATES
    assert {"attach_terminal", "attach_kernel_channels"} <= {route.name for route in ROUTES}


@pytest.fixture(scope="module")
def unauthenticated_users(deployment):
    without_token, with_invalid_token = (
        SimpleNamespace(http=deployment.create_http_client("ky_wrong"), resource_ids=None) for _ in range(2)
    )
    del without_token.http.headers["authorization"]
    return without_token, with_invalid_token


@parametrize_routes
def test_route_requires_a_token(users, unauthenticated_users, route):
    for request in route.build_requests(users.owner.resource_ids):
        assert [send_request(user, **request)[0] for user in unauthenticated_users] == [401, 401]
    if route.method != WEBSOCKET_METHOD:
        malformed = {"content": b"{", "headers": {"Content-Type": "application/json"}}
        assert send_request(unauthenticated_users[0], route.method, request["url"], **malformed)[0] == 401


@parametrize_routes
def test_another_users_resources_are_indistinguishable_from_nonexistent_ones(users, route):
    own_ids, foreign_ids = users.other_member.resource_ids, users.owner.resource_ids
    foreign_ids = {kind: name for kind, name in foreign_ids.items() if kind not in WORKSPACE_WIDE_KINDS}
    for index, request in enumerate(route.build_requests(users.owner.resource_ids)):
        kinds = find_referenced_kinds(request, foreign_ids)
        for kind_subset in (kind_subset for size in range(len(kinds)) for kind_subset in combinations(kinds, size + 1)):
            status = assert_indistinguishable(
                users.other_member, route, index, own_ids, {kind: foreign_ids[kind] for kind in kind_subset}
            )
            if route.name == "attach_terminal":
                assert status == 401
            else:
                assert status == 404 if len(kind_subset) == len(kinds) else 400 < status < 500
        if route.method == "GET":
            assert not find_referenced_kinds(
                send_request(users.other_member, **route.build_requests(own_ids)[index])[2], foreign_ids
            )


@parametrize_routes
def test_another_workspace_is_indistinguishable_from_a_nonexistent_one(deployment, users, route):
    foreign_ids, outsider = users.owner.resource_ids, users.outsider
    for index, request in enumerate(route.build_requests(foreign_ids)):
        if route.name == "define_variable":
            # This creates a variable of that name in the outsider's workspace, without the owner's value.
            assert json.loads(send_request(outsider, **request)[2])["current"] is None
            outsider.http.delete(request["url"]).raise_for_status()
        elif find_referenced_kinds(request, foreign_ids):
            assert assert_indistinguishable(outsider, route, index, {}, foreign_ids) == (
                401 if route.name == "attach_terminal" else 404
            )
        elif route.method == "GET" and route.name != "list_audit":
            assert not find_referenced_kinds(send_request(outsider, **request)[2], foreign_ids)

    original_base_url, replies = outsider.http.base_url, []
    for workspace in (deployment.workspace, make_unique_name("ws")):
        outsider.http.base_url = f"{deployment.url}/v1/workspaces/{workspace}"
        status, headers, body = send_request(outsider, **request)
        replies.append((status, headers, body.replace(workspace, "")))
    outsider.http.base_url = original_base_url
    assert replies[0] == replies[1]
    assert status == (401 if route.name == "attach_terminal" else 404)


@parametrize_routes
def test_viewer_can_read_shared_resources_and_cannot_write(users, route):
    for request in route.build_requests(users.owner.resource_ids):
        status, _, body = send_request(users.viewer, **request)
        if route.name in VIEWER_WRITE_ROUTES:
            assert status == (201 if route.method == "POST" else 404)
        elif route.name == "list_audit":
            assert status == 403
        elif route.method == "GET":
            assert status == 200, body
        else:
            assert json.loads(body)["reason"] == ("InvalidTicket" if route.name == "attach_terminal" else "ReadOnly")


def test_viewer_can_send_a_head_request(users):
    assert users.viewer.http.head(f"/artifacts/{users.owner.resource_ids['artifacts']}").status_code == 200


def test_rejected_requests_had_no_effect(deployment, users):
    actor_rows = deployment.run_sql(
        "select distinct actor from audit_entries where detail->>'session_id' = $1",
        users.owner.resource_ids["session ids"],
    )
    assert {actor for (actor,) in actor_rows} == {users.owner.subject, "admin", "kernelyard"}


@parametrize_routes
def test_owner_can_send_the_same_requests(users, route):
    """Shows that the requests above are otherwise valid. If a new route fails, add its body to the route inventory."""
    for request in route.build_requests(users.owner.resource_ids):
        status, _, body = send_request(users.owner, **request)
        assert status < 300 or status == (403 if route.name == "list_audit" else 409), body
