"""Scenarios for data that Postgres stores: notebooks, variables, artifacts, outputs and events."""

import os
from contextlib import aclosing
from functools import partial

from bench.features.timing import time_operation
from harness.builders.notebooks import build_code_cell, build_ipynb


def build_sample_notebook(cell_count):
    cells = (build_code_cell(f"x = {index}\nprint(x)\nx * 2") for index in range(cell_count))
    return build_ipynb(*cells, nbformat_minor=4)


async def _time_notebook(deployment, client, cell_count, sample_count):
    notebooks, content = client.notebooks, build_sample_notebook(cell_count)

    def time_step(label, operation, sample_count=1):
        return time_operation(deployment, f"Notebook of {cell_count:,} cells: {label}", operation, sample_count)

    notebook_id = (await time_step("import", lambda: notebooks.import_ipynb(content), sample_count)).id
    await client.run((await notebooks.open_session(notebook_id)).name, "0")

    async def run_all():
        assert (await client.wait((await notebooks.run(notebook_id)).executions[-1])).phase == "Completed"

    await time_step("run all", run_all, sample_count)
    notebook = await time_step("read with outputs", lambda: notebooks.get(notebook_id), 3)
    block = notebook.blocks[cell_count // 2]
    await time_step("save a block", lambda: notebooks.save(notebook_id, block.id, block.revision_id, "1"))
    await time_step("export", lambda: notebooks.export_ipynb(notebook_id), 3)
    input_path, output_path = deployment.root / "in.ipynb", deployment.root / "out.ipynb"
    input_path.write_bytes(content)
    await time_step("`kernelyard run`", lambda: deployment.run_cli("run", input_path, "-o", output_path, check=True))


async def time_notebooks(deployment, client):
    await _time_notebook(deployment, client, cell_count=10, sample_count=5)
    await _time_notebook(deployment, client, cell_count=5000, sample_count=1)


async def _time_variable(deployment, client, session_name, value):
    variables = client.variables

    def time_step(label, operation):
        return time_operation(deployment, f"Variable of {len(value):,} numbers: {label}", operation, 20)

    await time_step("set", lambda: variables.set("source", value))
    assert (await time_step("read", lambda: variables.get("source"))).current.value == value
    run_cell = partial(
        client.submit, session_name, "result = source[::-1]", inputs=["source"], capture=["result"], wait=60
    )
    assert (await time_step("cell with one input and one capture", run_cell)).phase == "Completed"
    assert (await variables.get("result")).current.value == value[::-1]


async def time_variables(deployment, client):
    session_name = (await client.create_session()).name
    await client.variables.define("source")
    await client.variables.define("result", kernel_name="result")
    await _time_variable(deployment, client, session_name, [1, 2])
    await _time_variable(deployment, client, session_name, list(range(10_000)))


async def time_artifacts(deployment, client):
    async with client.scratch() as kernel:
        for size_label, size_bytes, sample_count in (("1 KB", 1000, 20), ("63 MiB", 63 << 20, 3)):
            await kernel.write("report", content := os.urandom(size_bytes))
            prefix, publish = f"Artifact of {size_label}", partial(kernel.publish, "report")
            publication = await time_operation(deployment, f"{prefix}: publish", publish, sample_count)
            download = partial(client.artifact, publication.id)
            assert await time_operation(deployment, f"{prefix}: download", download, sample_count) == content


async def time_rendering(deployment, client):
    session_name, row_html = (await client.create_session()).name, "<tr><td onclick='run()'>text</td><td>1.5</td></tr>"
    for row_count, sample_count in ((10, 20), (200_000, 3)):
        code = f"display({{'text/html': '<table>' + {row_html!r} * {row_count} + '</table>'}}, raw=True)"
        execution = await client.run(session_name, code)
        fetch = partial(deployment.http.get, f"/executions/{execution.id}/outputs/0/rendered")
        label = f"HTTP: render an HTML table of {row_count:,} rows"
        html = (await time_operation(deployment, label, fetch, sample_count)).text
        assert html.count(">text<") == row_count and "onclick" not in html


async def time_events(deployment, client):
    session_name = (await client.create_session()).name
    execution = await client.run(session_name, "for n in range(100_000): display({'text/plain': str(n)}, raw=True)")

    async def count_output_events():
        async with aclosing(client.stream(execution)) as events:
            return sum([event.kind == "output" async for event in events])

    assert await time_operation(deployment, "Replay 100,000 events", count_output_events) == 100_000
    await time_operation(deployment, "Read an execution of 100,000 outputs", lambda: client.get_execution(execution.id))
