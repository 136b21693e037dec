"""Runs the current code on a data directory that a released version's `kernelyard dev` wrote."""

import pytest

from harness.releases.source_trees import WORK_TREE
from upgrade.api_snapshot import find_differences
from upgrade.scenario import (
    KUBECTL_MANIFESTS,
    KUBECTL_SESSION,
    PACKAGE_NAME,
    RUNNING_SESSION,
    STORED_SESSION,
    run_sdk_workload,
)

# The first run on a machine installs the release.
pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("field_name", ["responses", "events", "resources", "files"])
def test_stored_state_is_unchanged(upgrade, field_name):
    differences = list(find_differences(getattr(upgrade.before, field_name), getattr(upgrade.after, field_name)))
    assert not differences, "\n".join(differences)


def test_snapshot_reads_every_route_that_returns_stored_data(upgrade):
    live_state_routes = {"/healthz", "/readyz", "/jupyter/api/kernels", "/jupyter/api/kernels/{id}"}
    separately_compared_routes = {"/sessions/{name}/events", "/sessions/{name}/packages"}
    assert upgrade.unread_routes == live_state_routes | separately_compared_routes


def test_tokens_keep_their_role_and_revocation(upgrade):
    valid, revoked = (
        upgrade.stack.http.get("/me", headers={"Authorization": f"Bearer {upgrade.token_secrets[name]}"})
        for name in ("valid", "revoked")
    )
    assert (valid.json()["role"], revoked.status_code) == ("viewer", 401)


def test_variables_are_revealed_and_passed_to_cells(upgrade):
    client, rate = upgrade.stack.client, f"{STORED_SESSION}_rate"
    assert client.variables.reveal(f"{STORED_SESSION}_secret").value == "sensitive value"
    assert client.wait(client.submit(KUBECTL_SESSION, rate, inputs=[rate]).id).text == "0.25\n"


def test_stored_notebook_runs_again(upgrade):
    notebooks = upgrade.stack.client.notebooks
    [notebook] = [notebook for notebook in notebooks.list_notebooks() if notebook.title == STORED_SESSION]
    run = notebooks.run(notebook.id)
    assert [upgrade.stack.client.wait(execution_id).text for execution_id in run.executions] == ["54\n"]


def test_session_that_was_running_gets_a_kernel_on_the_current_python(upgrade):
    execution = upgrade.stack.client.run(RUNNING_SESSION, "import sysconfig; print(sysconfig.get_python_version())")
    assert (execution.text, execution.state_lost.reason) == (f"{WORK_TREE.python_version}\n", "Shutdown")


def test_pure_python_package_imports_without_an_index(upgrade):
    client = upgrade.stack.client
    execution = client.run(STORED_SESSION, f"import {PACKAGE_NAME}; {PACKAGE_NAME}.version")
    assert (execution.phase, execution.text) == ("Completed", "1\n")
    packages = [package for package in client.packages.list(STORED_SESSION) if package.source == "session"]
    assert [(package.name, package.version) for package in packages] == [(PACKAGE_NAME, "1")]


def test_reapplied_execution_does_not_run_again(upgrade):
    stack = upgrade.stack
    stack.run_kubectl("delete", "execution/append-once")
    stack.run_kubectl("apply", "--filename=-", stdin=KUBECTL_MANIFESTS)
    stack.run_kubectl("wait", "--for=condition=Ready", "execution/append-once", "--timeout=120s")
    assert stack.client.files.read(KUBECTL_SESSION, "greetings") == b"hello\n"


def test_released_sdk_works_against_the_current_api(upgrade):
    token_secrets = run_sdk_workload(upgrade.stack, upgrade.released_tree, "upgraded", upgrade.wheel_path)
    assert token_secrets.keys() == {"valid", "revoked"}


@pytest.mark.parametrize(
    ("actual", "difference_count"),
    [
        ({"items": [{"count": 1, "added": 2}], "added": 3}, 0),
        ({"items": [{"count": 2}]}, 1),
        ({"items": [{"count": True}]}, 1),
        ({"items": [{}]}, 1),
        ({"items": []}, 1),
        ({"items": [{"count": 1}, {"count": 1}]}, 1),
    ],
)
def test_comparison_allows_only_added_fields(actual, difference_count):
    assert len(list(find_differences({"items": [{"count": 1}]}, actual))) == difference_count
