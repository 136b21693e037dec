"""Workspace variables: setting, retracting, revealing and capturing values."""

import pytest

from harness.builders.notebooks import build_ipynb, run_notebook_to_end
from harness.deployments.deployment import make_unique_name
from kernelyard import ApiError

DIGEST = "sha256:" + "ab" * 32


@pytest.fixture
def define_variable(deployment):
    return lambda **options: deployment.client.variables.define(make_unique_name().replace("-", "_"), **options).name


def test_values_are_set_and_retracted(deployment, define_variable):
    variables, name = deployment.client.variables, define_variable()
    assert variables.get(name).current is None
    assert variables.set(name, None).version == 1
    variables.set(name, {"text": "\x00é", "big": 10**30})
    variables.set(name, "wrong")

    assert variables.retract(name, 3, "typo").hidden
    assert variables.get(name).current.value == {"text": "\x00é", "big": 10**30}
    assert [(value.version, value.hidden, value.retraction_reason) for value in variables.list_values(name)][:2] == [
        (3, True, "typo"),
        (2, False, None),
    ]
    with pytest.raises(ApiError, match="64 KiB"):
        variables.set(name, "x" * 65536)
    with pytest.raises(ApiError, match="retracted"):
        variables.reveal(name, 3)
    variables.delete(name)
    assert name not in [variable.name for variable in variables.list_variables()]


def test_sensitive_value_is_returned_only_by_an_audited_reveal(deployment, define_variable, session):
    variables, name = deployment.client.variables, define_variable(sensitivity="sensitive", kernel_name="key")
    execution = deployment.client.submit(session, "key = 'hunter' + str(2)", capture=[name], wait=60)

    paths = ["/variables", f"/variables/{name}", f"/variables/{name}/values", f"/executions/{execution.id}/captures"]
    assert not [path for path in paths if "hunter2" in deployment.http.get(path).raise_for_status().text]
    assert not deployment.run_sql("select from events where data like '%hunter2%'")
    with pytest.raises(ApiError, match="must remain sensitive"):
        variables.define(name)
    with pytest.raises(ApiError, match="could print it"):
        deployment.client.submit(session, "1", inputs=[name])
    with pytest.raises(ApiError, match="viewer"):
        deployment.create_client(deployment.create_token(make_unique_name(), "viewer")).variables.reveal(name)

    assert variables.reveal(name).value == "hunter2"
    audit_rows = deployment.run_sql(
        "select actor from audit_entries where action = 'variable.reveal' and target = $1", name
    )
    assert [row["actor"] for row in audit_rows] == ["admin"]


def test_captured_value_records_its_provenance(deployment, define_variable):
    client, rate, total = deployment.client, define_variable(), define_variable(kernel_name="total")
    input_value = client.variables.set(rate, 3)
    profile = deployment.apply_profile(image=f"example.com/runtime@{DIGEST}")
    cells = build_ipynb(f"import numpy; n = {rate} * numpy.arange(3)", "total = {'each': n, 'sum': n.sum()}")
    notebook = client.notebooks.import_ipynb(cells, profile=profile).id
    last_block = run_notebook_to_end(client, notebook, inputs=[rate], capture=[total]).blocks[1]
    client.notebooks.delete(notebook)

    [value] = client.variables.list_values(total)
    assert (value.value, value.origin, value.image_digest) == ({"each": [0, 3, 6], "sum": 9}, "capture", DIGEST)
    assert (value.execution_id, value.revision_id) == (last_block.result.execution["id"], last_block.revision_id)
    assert value.inputs == [{"variable": rate, "version": 1, "id": input_value.id}]


def test_a_failed_capture_does_not_fail_the_cell(deployment, define_variable, session):
    valid_variable, invalid_variable = define_variable(kernel_name="good"), define_variable(kernel_name="bad")
    causes = {
        "pass": "not defined",
        "bad = object()": "value of type object",
        "bad = [float('nan')]": "NaN",
        "bad = [[0] * 10**4] * 10**4": "64 KiB",
        "bad = []; bad.append(bad)": "contains itself",
        "bad = {1: 2}": "key",
        "bad = '\\ud800'": "UnicodeEncodeError",
    }
    for source, cause in causes.items():
        execution = deployment.client.submit(
            session, f"good = 1; {source}", capture=[valid_variable, invalid_variable], wait=60
        )
        captures = {capture.variable: capture for capture in deployment.client.variables.list_captures(execution.id)}
        assert (execution.phase, execution.outputs, captures[valid_variable].state) == ("Completed", [], "Captured")
        assert cause in captures[invalid_variable].error

    failed = deployment.client.submit(session, "good = 2; 1 / 0", capture=[valid_variable], wait=60)
    assert [capture.state for capture in deployment.client.variables.list_captures(failed.id)] == ["Failed"]
    assert (
        deployment.client.variables.get(valid_variable).current.value,
        deployment.client.variables.get(invalid_variable).current,
    ) == (
        1,
        None,
    )


def test_capture_requires_a_kernel_name_and_a_non_scratch_session(deployment, define_variable, session, create_session):
    with pytest.raises(ApiError, match="has no kernel_name"):
        deployment.client.submit(session, "x = 1", capture=[define_variable()])
    with pytest.raises(ApiError, match="scratch"):
        deployment.client.submit(create_session(scratch=True), "x = 1", capture=[define_variable(kernel_name="x")])
    with pytest.raises(ApiError, match="Only its owner"):
        deployment.create_client(deployment.create_token(make_unique_name())).variables.define(
            define_variable(), kernel_name="x"
        )
