"""`sdk_workload.py PREFIX WHEEL` stores every kind of record through the SDK, and checks each response.

It runs on each released SDK, so it uses only the syntax of Python 3.11 and the methods of release 0.1.0.
It prints the secrets of its personal tokens as JSON. WHEEL must contain a module with its distribution's name.
"""

import json
import sys
from pathlib import Path

import kernelyard

BINARY_CONTENT = bytes(range(256)) * 1024
RICH_OUTPUTS = """import sys
from IPython.display import HTML, display
print('stdout é ✓'); print('stderr', file=sys.stderr); print('10%\\r100%')
display(HTML('<i>first</i>'), display_id=True).update(HTML('<b>second</b>'))
display(HTML('<p>' + 'artifact ' * 150_000 + '</p>'))
display({'application/json': {'large': 2**70, 'nested': [None, 1.5]}}, raw=True)
6 * 7"""
BACKGROUND_OUTPUT = """import os, threading, time
def print_after_cell():
    while not os.path.exists('cell-ended'): time.sleep(0.01)
    print('background line', flush=True)
thread = threading.Thread(target=print_after_cell); thread.start()"""


def run_cell(client, session, code):
    execution = client.run(session, code)
    assert execution.phase == "Completed", execution
    return execution


def store_files_and_packages(client, session, wheel_path):
    client.files.write(session, "data/binary.bin", BINARY_CONTENT)
    client.files.write(session, "résumé 1.txt", "text ✓\n")
    assert client.files.read(session, "data/binary.bin") == BINARY_CONTENT
    assert [entry.name for entry in client.files.list(session, "data")] == ["binary.bin"]
    client.files.upload(session, wheel_path)
    module_name = wheel_path.name.partition("-")[0]
    run_cell(client, session, f"%pip install --quiet ./{wheel_path.name}")
    # After this, the installed copy is the only one that an upgrade can use.
    client.files.delete(session, wheel_path.name)
    assert run_cell(client, session, f"import {module_name}; {module_name}.version").text == "1\n"
    assert [package.name for package in client.packages.list(session) if package.source == "session"] == [module_name]


def store_executions(client, session):
    execution = run_cell(client, session, RICH_OUTPUTS)
    [artifact] = [
        artifact
        for output in execution.outputs
        for artifact in output.get("metadata", {}).get("kernelyard", {}).get("artifacts", {}).values()
    ]
    assert client.artifact(artifact["id"]).count(b"artifact ") == 150_000
    assert list(client.stream(execution))[-1].execution_id == execution.id
    assert client.run(session, "1 / 0").phase == "Failed"
    run_cell(client, session, BACKGROUND_OUTPUT)
    client.files.write(session, "cell-ended", "")
    run_cell(client, session, "thread.join()")
    assert "background line" in str(client.background(session))
    sleeping_execution = client.submit(session, "time.sleep(600)")
    assert client.wait(client.cancel(sleeping_execution.id).id).phase == "Cancelled"
    client.restart(session)
    assert run_cell(client, session, "import os").state_lost.reason == "Restarted"
    assert "getcwd" in str(client.complete(session, "os.getcw"))
    assert [generation.number for generation in client.generations(session)] == [2, 1]
    assert client.share(session, ["colleague"]).shared_with == ["colleague"]


def store_notebooks(client, title):
    notebooks = client.notebooks
    notebook = notebooks.create(title, metadata={"team": "research"})
    added = notebooks.add(notebook.id, notebook.structure_version, "6 * 7")
    first_revision, block_id = added.revision, added.revision.block_id
    added = notebooks.add(notebook.id, added.structure_version, "# Title", index=0, type="markdown")
    removed = notebooks.add(notebook.id, added.structure_version, "removed")
    notebooks.remove(notebook.id, removed.structure_version, removed.revision.block_id)
    second_revision = notebooks.save(notebook.id, block_id, first_revision.id, "6 * 8")
    try:
        notebooks.save(notebook.id, block_id, first_revision.id, "stale")
    except kernelyard.ApiError as error:
        assert error.status == 409, error
    assert len(notebooks.drafts(notebook.id)) == 1
    notebooks.accept(notebook.id, notebooks.propose(notebook.id, block_id, second_revision.id, "6 * 9", "accepted").id)
    head = notebooks.history(notebook.id, block_id)[0]
    notebooks.propose(notebook.id, block_id, head.id, "6 * 10", "open")
    list(notebooks.stream(notebooks.run(notebook.id)))
    assert notebooks.get(notebook.id).blocks[1].result.text == "54\n"
    imported = notebooks.import_ipynb(notebooks.export_ipynb(notebook.id), f"{title} imported")
    assert notebooks.get(imported.id).blocks[1].result.text == "54\n"


def store_variables(client, session, prefix):
    variables = client.variables
    rate, tax, secret = (f"{prefix}_{name}" for name in ("rate", "tax", "secret"))
    variables.define(rate, description="A rate")
    variables.set(rate, 0.25)
    variables.retract(rate, variables.set(rate, {"mistake": [1, None]}).version, "wrong type")
    variables.define(tax, kernel_name="due")
    execution = client.submit(session, f"due = 100 * {rate}", inputs=[rate], capture=[tax], wait=60)
    assert [capture.version for capture in variables.captures(execution.id)] == [1]
    assert variables.get(tax).current.value == 25
    variables.define(secret, sensitivity="sensitive")
    variables.set(secret, "sensitive value")
    assert variables.reveal(secret).value == "sensitive value"


def store_publication(client):
    with client.scratch() as kernel:
        code = "open('report.csv', 'w').write(tool('get_rows', {}))"
        assert kernel.eval(code, tools={"get_rows": lambda arguments: "a,b\n1,2\n"}).text.strip() == "8"
        assert client.artifact(kernel.publish("report.csv").id) == b"a,b\n1,2\n"


def store_tokens(client):
    valid, revoked = client.create_token("valid", role="viewer"), client.create_token("revoked")
    client.revoke_token(revoked.id)
    assert {token.id for token in client.tokens()} & {valid.id, revoked.id} == {valid.id}
    return {"valid": valid.secret, "revoked": revoked.secret}


def run_workload(prefix, wheel_path):
    with kernelyard.Client() as client:
        session = client.create_session(prefix, idle_timeout=3600).name
        store_files_and_packages(client, session, wheel_path)
        store_executions(client, session)
        store_notebooks(client, prefix)
        store_variables(client, session, prefix)
        store_publication(client)
        print(json.dumps(store_tokens(client)))


if __name__ == "__main__":
    run_workload(sys.argv[1], Path(sys.argv[2]))
