"""Fills a local stack with data on a released version, then restarts it on the current code."""

import json
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from harness.builders.wheels import build_wheel
from harness.releases.source_trees import WORK_TREE, SourceTree
from upgrade.api_snapshot import ApiSnapshot, read_events
from upgrade.dev_stack import DevStack, run_dev_stack

STORED_SESSION, RUNNING_SESSION, KUBECTL_SESSION = "stored", "running", "from-kubectl"
PACKAGE_NAME = "upgrade_test_package"
KUBECTL_MANIFESTS = f"""
apiVersion: kernelyard.dev/v1alpha1
kind: RuntimeProfile
metadata: {{name: custom}}
spec: {{provider: local, warmPool: 0, timeouts: {{idle: 2h}}, env: [{{name: GREETING, value: hello}}]}}
---
apiVersion: kernelyard.dev/v1alpha1
kind: RuntimeSession
metadata: {{name: {KUBECTL_SESSION}}}
spec: {{profile: custom}}
---
apiVersion: kernelyard.dev/v1alpha1
kind: Execution
metadata: {{name: append-once}}
spec: {{session: {KUBECTL_SESSION}, code: "!echo $GREETING | tee -a greetings"}}
"""


class StoredState(NamedTuple):
    responses: dict
    events: dict
    resources: dict
    files: dict


class Upgrade(NamedTuple):
    released_tree: SourceTree
    stack: DevStack
    before: StoredState
    after: StoredState
    token_secrets: dict
    unread_routes: set
    wheel_path: Path


def write_wheel(directory, name):
    file_name, content = build_wheel(name, 1)
    directory.mkdir(exist_ok=True)
    (directory / file_name).write_bytes(content)
    return directory / file_name


def run_sdk_workload(stack, tree, prefix, wheel_path):
    """Uses the SDK of `tree`, and returns the secrets of the tokens that it created."""
    program = Path(__file__).with_name("sdk_workload.py")
    return json.loads(stack.run_command(tree.python_executable, "-I", program, prefix, wheel_path))


def set_sessions_paused(stack, is_paused):
    """Applies to all sessions but RUNNING_SESSION. A paused session's record is the same after a restart."""
    names = [session.name for session in stack.client.list_sessions() if session.name != RUNNING_SESSION]
    patch = json.dumps({"spec": {"paused": is_paused}})
    stack.run_kubectl("patch", "runtimesession", KUBECTL_SESSION, "--type=merge", f"--patch={patch}")
    for name in set(names) - {KUBECTL_SESSION}:
        (stack.client.pause if is_paused else stack.client.resume)(name)
    resources = [f"runtimesession/{name}" for name in names]
    phase = "Stopped" if is_paused else "Idle"
    stack.run_kubectl("wait", f"--for=jsonpath={{.status.phase}}={phase}", "--timeout=120s", *resources)


def remove_shutdown_effects(responses_before, responses_after):
    """Stopping the stack ends the generation of RUNNING_SESSION, which changes these fields and adds an audit entry."""
    path = f"/sessions/{RUNNING_SESSION}"
    [list_item] = [item for item in responses_before["/sessions"]["items"] if item["name"] == RUNNING_SESSION]
    for session in (list_item, responses_before[path]):
        for field in ("phase", "reason", "message", "cull_at", "last_event"):
            del session[field]
    for field in ("ended_at", "reason", "message"):
        del responses_before[f"{path}/generations"]["items"][0][field]
    last_audit_id = responses_before["/audit"]["items"][0]["id"]
    audit_page = responses_after["/audit"]
    audit_page["items"] = [entry for entry in audit_page["items"] if entry["id"] <= last_audit_id]


def read_resources(stack):
    names = ("runtimeprofile/default", "runtimeprofile/custom", "execution/append-once")
    names += (f"runtimesession/{KUBECTL_SESSION}", f"runtimesession/{STORED_SESSION}")
    items = json.loads(stack.run_kubectl("get", *names, "--output=json"))["items"]
    for item in items:
        del item["metadata"]["resourceVersion"]
    # The default profile's status counts warm sandboxes, which do not survive a restart of the stack.
    del items[0]["status"]
    return dict(zip(names, items, strict=True))


def list_get_routes(stack):
    paths = stack.http.get(f"{stack.url}/openapi.json").json()["paths"]
    return {path.removeprefix("/v1/workspaces/{workspace}") for path, methods in paths.items() if "get" in methods}


@contextmanager
def run_upgrade(released_tree, directory):
    """Yields an Upgrade whose `stack` is running the current code."""
    wheel_path = write_wheel(directory / "uploads", PACKAGE_NAME)
    # A fake polars package, for the manual's `kernelyard install demo 'polars>=1'`.
    pip_directory = write_wheel(directory / "pip", "polars").parent

    with run_dev_stack(released_tree, directory / "data", pip_directory) as stack:
        token_secrets = run_sdk_workload(stack, released_tree, STORED_SESSION, wheel_path)
        stack.run_kubectl("apply", "--filename=-", stdin=KUBECTL_MANIFESTS)
        stack.run_kubectl("wait", "--for=condition=Ready", "execution/append-once", "--timeout=120s")
        stack.client.create_session(RUNNING_SESSION)
        stack.client.run(RUNNING_SESSION, "x = open('file', 'w').write('content')")
        files, records = ApiSnapshot(stack.http), ApiSnapshot(stack.http)
        for name in (STORED_SESSION, RUNNING_SESSION, KUBECTL_SESSION):
            files.add_files(name)
        set_sessions_paused(stack, True)
        records.add_records()
        event_counts = {session.name: session.last_event for session in stack.client.list_sessions()}
        events = {name: read_events(stack.http, name, count) for name, count in event_counts.items()}
        before = StoredState(records.responses, events, read_resources(stack), files.responses)
        unread_routes = list_get_routes(stack) - files.routes - records.routes

    with run_dev_stack(WORK_TREE, directory / "data", pip_directory) as stack:
        responses, resources = records.reread_paths(stack.http), read_resources(stack)
        events = {name: read_events(stack.http, name, count) for name, count in event_counts.items()}
        remove_shutdown_effects(before.responses, responses)
        set_sessions_paused(stack, False)
        after = StoredState(responses, events, resources, files.reread_paths(stack.http))
        yield Upgrade(released_tree, stack, before, after, token_secrets, unread_routes, wheel_path)
