"""Runs the manual's examples against a deployment. The HTTP examples also get the faults that they claim to handle."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from harness.builders.notebooks import build_ipynb
from harness.deployments.deployment import make_unique_name
from harness.docs.examples import DOCS_DIRECTORY, read_examples
from harness.polling import wait_until
from kernelyard_store.outputs.resolution import resolve_outputs

# (page, heading). Each example can use the names that the earlier ones define.
HTTP_EXAMPLES = [
    ("api.md", "Setup for the HTTP examples"),
    ("api.md", "Retrying a request"),
    ("api.md", "Paging a list"),
    ("outputs.md", "Resuming an event stream"),
    ("notebooks.md", "Resolving a stale write"),
    ("notebooks.md", "Following a notebook"),
    ("agents.md", "The tool bridge without the SDK"),
]
BLOCKED_CELL = """import os, time
progress = display('0%', display_id=True)
print('working', end='\\r', flush=True)
while not os.path.exists('continue'): time.sleep(0.02)
progress.update('100%')
print('finished')"""


def read_page_source(page, language):
    return "\n".join(code for _, code in read_examples(page, language))


def run_program(deployment, command, working_directory=None):
    environment = deployment.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    process = subprocess.run(command, env=environment, cwd=working_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [("api.md", '"text/plain":"42"'), ("kubectl.md", "Completed 42\n")],
    ids=["api", "kubectl"],
)
def test_shell_examples_run(deployment, page, expected_output):
    kubectl_function = f'kubectl() {{ {deployment.cluster.kubectl_path} -n {deployment.workspace} "$@"; }}\n'
    assert expected_output in run_program(deployment, ["bash", "-ec", kubectl_function + read_page_source(page, "sh")])


def test_sdk_example_runs(deployment):
    output = run_program(deployment, [sys.executable, "-c", read_page_source("api.md", "python")])
    assert output.startswith("42\n")
    assert "\nCompleted Idle\n" in output
    assert "'from-python'" in output


def test_notebook_and_variable_examples_run(start_deployment):
    # The example defines workspace variables, which tests on the shared deployment would see.
    output = run_program(start_deployment(), [sys.executable, "-c", read_page_source("notebooks.md", "python")])
    assert "'48'" in output
    assert "value=20.0" in output


def test_scratch_kernel_examples_run(deployment, tmp_path):
    shutil.copy(DOCS_DIRECTORY.parent / "examples/sales.csv", tmp_path)
    code_by_heading = dict(read_examples("agents.md", "python"))
    source = code_by_heading["A scratch kernel"] + code_by_heading["The tool bridge"]
    output = run_program(deployment, [sys.executable, "-c", source], tmp_path)
    assert "| region | units |\n" in output
    assert output.strip().endswith("\n1.1")


@pytest.fixture
def manual(deployment, monkeypatch):
    """The names that HTTP_EXAMPLES define."""
    for name in ("KERNELYARD_URL", "KERNELYARD_TOKEN", "KERNELYARD_WORKSPACE"):
        monkeypatch.setenv(name, deployment.environment[name])
    namespace = {}
    for page, heading in HTTP_EXAMPLES:
        exec(dict(read_examples(page, "python"))[heading], namespace)
    yield SimpleNamespace(**namespace)
    namespace["http"].close()


@pytest.fixture
def session_name(deployment):
    name = deployment.client.create_session(make_unique_name()).name
    yield name
    deployment.client.delete_session(name)


@pytest.fixture
def notebook_id(deployment):
    notebook = deployment.client.notebooks.import_ipynb(build_ipynb("6 * 7", BLOCKED_CELL))
    yield notebook.id
    deployment.client.notebooks.delete(notebook.id)


class InterruptedStream(httpx.SyncByteStream):
    """Raises ReadError partway through the event that follows the first `event_count` events."""

    def __init__(self, stream, event_count):
        self._stream, self._event_count = stream, event_count

    def __iter__(self):
        started_event_count = 0
        for chunk in self._stream:
            for line in chunk.splitlines(keepends=True):
                started_event_count += line.startswith(b"data:")
                if started_event_count > self._event_count:
                    yield line[: len(line) // 2]
                    raise httpx.ReadError("Injected disconnection.")
                yield line

    def close(self):
        self._stream.close()


def read_events_through(events, last_event_id):
    received_events = []
    for event in events:
        received_events.append(event)
        if event["id"] == last_event_id:
            break
    return received_events


def test_retrying_example_runs_code_once_after_a_lost_response_and_a_503(deployment, manual, session_name):
    responses = []

    def inject_faults(response):
        responses.append(response)
        if len(responses) == 1:
            raise httpx.ReadError("Injected disconnection.")
        if len(responses) == 2:
            response.status_code, response.headers["Retry-After"] = 503, "0"

    manual.http.event_hooks["response"].append(inject_faults)

    execution = manual.post_with_retries(f"/sessions/{session_name}/executions", {"code": "6 * 7"})

    assert len(responses) == 3
    assert [stored.id for stored in deployment.client.list_executions(session_name)] == [execution["id"]]
    assert deployment.client.wait(execution["id"]).text == "42\n"


def test_paging_example_returns_every_item_once(deployment, manual, session_name):
    execution_ids = [deployment.client.submit(session_name, "pass").id for _ in range(5)]
    requests = []
    manual.http.event_hooks["request"].append(requests.append)

    items = list(manual.iterate_items(f"/sessions/{session_name}/executions", page_size=2))

    assert [item["id"] for item in items] == execution_ids[::-1]
    assert len(requests) == 3


def test_event_stream_example_resumes_without_gaps_or_duplicates(deployment, manual, session_name):
    # U+2028 would break a parser that uses str.splitlines.
    execution = deployment.client.run(session_name, "for number in range(5): display(number)\nprint('a\\u2028b')")
    last_event_id = list(deployment.client.stream(execution))[-1].id
    responses = []

    def interrupt_stream(response):
        responses.append(response)
        response.stream = InterruptedStream(response.stream, event_count=4)

    manual.http.event_hooks["response"].append(interrupt_stream)

    events = read_events_through(manual.iterate_events(session_name), last_event_id)

    assert len(responses) >= 3
    assert [manual.parse_event_number(event["id"]) for event in events] == list(range(1, len(events) + 1))
    assert resolve_outputs(event["output"] for event in events if event["kind"] == "output") == execution.outputs


def test_stale_write_example_merges_and_deletes_its_draft(deployment, manual, notebook_id):
    notebooks = deployment.client.notebooks
    base_revision_id = notebooks.get(notebook_id).blocks[0].revision_id
    notebooks.save(notebook_id, "c0", base_revision_id, "first = 1")

    def merge(current_source, own_source):
        assert [draft.source for draft in notebooks.list_drafts(notebook_id)] == [own_source]
        return f"{current_source}\n{own_source}"

    revision = manual.save_block(notebook_id, "c0", base_revision_id, "second = 2", merge)

    block = notebooks.get(notebook_id).blocks[0]
    assert (block.revision_id, block.source) == (revision["id"], "first = 1\nsecond = 2")
    assert notebooks.list_drafts(notebook_id) == []


@pytest.mark.parametrize("is_running", [False, True], ids=["opened-before-the-run", "opened-during-the-run"])
def test_notebook_example_yields_exactly_the_outputs_that_the_view_lacks(deployment, manual, notebook_id, is_running):
    notebooks = deployment.client.notebooks

    def start_run():
        run = notebooks.run(notebook_id)
        wait_until(lambda: (result := notebooks.get(notebook_id).blocks[1].result) and "working" in result.text)
        # This event precedes the cursor of a view that is opened during the run, so it must not be replayed.
        notebooks.update(notebook_id, notebooks.get(notebook_id).structure_version, title="Renamed")
        return run

    if is_running:
        run = start_run()
    view, events = manual.open_notebook(notebook_id)
    if not is_running:
        run = start_run()
    deployment.client.files.write(run.session, "continue", "")
    deployment.client.wait(run.executions[-1])
    final_view = notebooks.get(notebook_id)

    received_events = read_events_through(events, final_view.cursor)

    changes = [event["notebook"]["change"] for event in received_events if event["kind"] == "notebook"]
    assert changes == ([] if is_running else ["queued", "updated"])
    for block, execution_id, final_block in zip(view["blocks"], run.executions, final_view.blocks, strict=True):
        initial_outputs = block["result"]["outputs"] if block["result"] else []
        records = [
            event["output"]
            for event in received_events
            if event["kind"] == "output" and event["execution_id"] == execution_id
        ]
        assert initial_outputs + resolve_outputs(records) == final_block.result.outputs
    assert final_view.blocks[1].result.text == "'100%'\nfinished\n"


def test_tool_bridge_example_returns_results_and_errors(manual, session_name):
    tools = {"rate": lambda args: {"EUR": 1.1}[args["currency"]]}
    code = "print(tool('rate', {'currency': 'EUR'}))\ntool('rate', {'currency': 'XYZ'})"

    execution = manual.run_with_tools(session_name, code, tools)

    stdout, error = execution["outputs"]
    assert (execution["phase"], stdout["text"], error["ename"]) == ("Failed", "1.1\n", "ToolError")
    assert "KeyError('XYZ')" in error["evalue"]


def test_tool_bridge_example_runs_a_tool_once_if_its_event_is_read_twice(deployment, manual, session_name):
    body = {"code": "tool('record', {'number': 1})", "tools": ["record"]}
    execution = manual.post_with_retries(f"/sessions/{session_name}/executions", body)
    call = next(event["tool_call"] for event in manual.iterate_events(session_name) if event["kind"] == "tool_call")
    received_arguments = []

    for _ in range(2):
        manual.answer_tool_call(execution["id"], call, {"record": received_arguments.append})

    assert received_arguments == [{"number": 1}]
    assert deployment.client.wait(execution["id"]).phase == "Completed"
