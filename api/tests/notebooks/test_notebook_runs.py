"""Running notebooks, and the outputs that their blocks show."""

import base64
import hashlib
import json

import nbformat
import pytest

from harness.builders.notebooks import build_code_cell, build_ipynb, run_notebook_to_end
from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError


@pytest.fixture
def create_notebook(deployment):
    notebook_ids = []

    def import_cells(*cells):
        notebook_ids.append(deployment.client.notebooks.import_ipynb(build_ipynb(*cells)).id)
        return notebook_ids[-1]

    yield import_cells
    for notebook in notebook_ids:
        deployment.client.notebooks.delete(notebook)


def get_phases(page):
    return [block.result.execution["phase"] for block in page.blocks]


def test_run_executes_blocks_in_order_and_stops_at_an_error(deployment, create_notebook):
    notebook = create_notebook("x = [0]", "x.append(1)", "1 / 0", "x")
    key = {"Idempotency-Key": make_unique_name()}
    run, repeated_run = (deployment.http.post(f"/notebooks/{notebook}/run", headers=key).json() for _ in "12")
    assert run == repeated_run
    assert deployment.client.wait(run["executions"][-1]).reason == "EarlierCellFailed"

    page = deployment.client.notebooks.get(notebook)
    assert (page.session, get_phases(page)) == (run["session"], ["Completed", "Completed", "Failed", "Cancelled"])
    execution = deployment.client.get_execution(run["executions"][1])
    assert execution.revision_id == page.blocks[1].revision_id
    assert execution.source_hash == page.blocks[1].source_hash == hashlib.sha256(b"x.append(1)").hexdigest()

    page = run_notebook_to_end(deployment.client, notebook, "c3", "c2", "c1", stop_on_error=False)
    assert page.blocks[3].result.text == "[0, 1, 1]\n"
    page = run_notebook_to_end(deployment.client, notebook, "c3", restart=True)
    assert "NameError" in page.blocks[3].result.text
    assert [block.result.marks for block in page.blocks] == [["OlderGeneration"]] * 3 + [[]]


def test_run_is_queued_atomically(deployment, create_notebook):
    notebook = create_notebook("1", "#" * (2**20 + 1))
    with pytest.raises(ApiError, match='"c1" has 1048577 bytes of code'):
        deployment.client.notebooks.run(notebook)
    with pytest.raises(ApiError, match='no block "c9"'):
        deployment.client.notebooks.run(notebook, ["c0", "c9"])
    page = deployment.client.notebooks.get(notebook)
    assert (page.session, page.blocks[0].result) == (None, None)


def test_a_run_longer_than_the_dispatch_window_stops_where_it_fails(deployment, create_notebook):
    notebook = create_notebook("n = 0", *["n += 1; assert n < 20"] * 400)
    assert (
        get_phases(run_notebook_to_end(deployment.client, notebook))
        == ["Completed"] * 20 + ["Failed"] + ["Cancelled"] * 380
    )


def test_outdated_outputs_are_marked_and_cleared_outputs_stay_on_their_execution(
    deployment, create_notebook, create_session
):
    notebooks, imported_outputs = (
        deployment.client.notebooks,
        [{"output_type": "stream", "name": "stdout", "text": "file\n"}],
    )
    notebook = create_notebook(build_code_cell("print('one')", id="c0", outputs=imported_outputs, execution_count=7))
    [block] = notebooks.get(notebook).blocks
    assert (block.result.marks, block.result.current, block.result.text) == (["Imported"], False, "file\n")

    scratch = create_session(scratch=True)
    scratch_response = deployment.http.post(
        f"/sessions/{scratch}/executions?wait=60", json={"revision_id": block.revision_id}
    )
    assert scratch_response.json()["outputs"][0]["text"] == "one\n"
    assert notebooks.get(notebook).blocks[0].result.marks == ["Imported"]

    session = notebooks.open_session(notebook).name
    execution = deployment.http.post(
        f"/sessions/{session}/executions?wait=60", json={"revision_id": block.revision_id}
    ).json()
    result = notebooks.get(notebook).blocks[0].result
    assert (result.current, result.text, result.execution["id"]) == (True, "one\n", execution["id"])

    notebooks.save(notebook, "c0", block.revision_id, "print('two')")
    assert notebooks.get(notebook).blocks[0].result.marks == ["OlderRevision"]
    [cell] = json.loads(notebooks.export_ipynb(notebook))["cells"]
    assert cell["metadata"] == {"kernelyard_outputs_from": {"source_hash": block.source_hash}}
    deployment.client.delete_session(session)
    assert notebooks.get(notebook).blocks[0].result.marks == ["OlderGeneration", "OlderRevision"]

    notebooks.clear(notebook)
    assert notebooks.get(notebook).blocks[0].result is None
    assert [execution.id for execution in notebooks.list_executions(notebook, "c0")] == [execution["id"]]
    assert deployment.client.get_execution(execution["id"]).text == "one\n"
    assert notebooks.list_revisions(notebook, "c0")[-1].imported == {"outputs": imported_outputs, "execution_count": 7}
    assert run_notebook_to_end(deployment.client, notebook).blocks[0].result.text == "two\n"


def test_events_after_a_page_cursor_have_no_gaps_or_duplicates(deployment, create_notebook):
    notebooks = deployment.client.notebooks
    notebook = create_notebook("import time\nprint('before')\ntime.sleep(600)", "print('never')")
    run = notebooks.run(notebook)
    wait_until(lambda: notebooks.get(notebook).blocks[0].result.outputs)

    page = notebooks.get(notebook)
    assert (page.session_state["phase"], page.blocks[0].result.text) == ("Busy", "before\n")
    assert [(entry["block_id"], entry["phase"]) for entry in page.queue] == [("c0", "Running"), ("c1", "Queued")]
    notebooks.clear(notebook, "c0")
    notebooks.save(notebook, "c1", page.blocks[1].revision_id, "edited")
    deployment.client.interrupt(page.session)

    run.cursor = page.cursor
    assert [event.data["output_type"] for event in notebooks.stream(run) if event.kind == "output"] == ["error"]
    assert [output["output_type"] for output in notebooks.get(notebook).blocks[0].result.outputs] == ["error"]
    events = deployment.client.events(page.session, page.cursor)
    assert [next(events).data["change"] for _ in "12"] == ["cleared", "saved"]


def test_an_export_has_updates_resolved_and_artifacts_inline(deployment, create_notebook):
    image = base64.b64encode(bytes(range(256)) * 6000).decode()
    notebook = create_notebook(
        "handle = display('first', display_id=True)",
        "handle.update('second')",
        "import base64\ndisplay({'image/png': base64.b64encode(bytes(range(256)) * 6000).decode()}, raw=True)",
    )
    assert "kernelyard" in run_notebook_to_end(deployment.client, notebook).blocks[2].result.outputs[0]["metadata"]

    exported = nbformat.reads(deployment.client.notebooks.export_ipynb(notebook).decode(), 4)
    nbformat.validate(exported)
    assert exported.cells[0].outputs[0].data == {"text/plain": "'second'"}
    assert exported.cells[2].outputs == [{"output_type": "display_data", "data": {"image/png": image}, "metadata": {}}]


@pytest.mark.parametrize(("options", "expected_last_outputs"), [((), []), (("--keep-going",), ["after\n"])])
def test_run_command_writes_the_notebook_even_if_a_cell_fails(deployment, tmp_path, options, expected_last_outputs):
    (tmp_path / "in.ipynb").write_bytes(build_ipynb("print(6 * 7)", "1 / 0", "print('after')"))
    initial_notebooks = deployment.client.notebooks.list_notebooks()
    result = deployment.run_cli("run", tmp_path / "in.ipynb", "-o", tmp_path / "out.ipynb", *options)

    assert (result.returncode, "3/3" in result.stderr, "Code cell 2: Failed" in result.stderr) == (1, True, True), (
        result.stderr
    )
    cells = nbformat.read(tmp_path / "out.ipynb", 4).cells
    assert (cells[0].outputs[0].text, cells[1].outputs[0].ename) == ("42\n", "ZeroDivisionError")
    assert [output.text for output in cells[2].outputs] == expected_last_outputs
    assert deployment.client.notebooks.list_notebooks() == initial_notebooks
