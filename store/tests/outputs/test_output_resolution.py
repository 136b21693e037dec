"""Compares resolved outputs with those that nbclient and JupyterLab produce for the same cells."""

import random

import nbformat
import pytest
from nbclient import NotebookClient

from kernelyard_store.outputs import control_characters, resolution


def generate_statement(rng):
    value, display_id = rng.randrange(100), rng.choice("abc")
    return rng.choice(
        [
            f"print({value}, flush=True)",
            f"print({value}, file=sys.stderr, flush=True)",
            f"display({value})",
            f"display({value}, display_id='{display_id}')",
            f"update_display({value}, display_id='{display_id}')",
            f"clear_output(wait={rng.random() < 0.5})",
        ]
    )


def normalize_outputs(outputs):
    """Splits streams into characters, because nbclient does not merge consecutive stream messages."""
    normalized = []
    for output in outputs:
        if output["output_type"] == "stream":
            normalized += [(output["name"], character) for character in output["text"]]
        else:
            normalized.append(
                (output["output_type"], output.get("ename") or output["data"], output.get("execution_count"))
            )
    return normalized


def test_seeded_cells_resolve_as_nbclient_records_them(deployment, session):
    rng, cells = random.Random(3), ["import sys; from IPython.display import clear_output, update_display"]
    for number in range(60):
        lines = [*(generate_statement(rng) for _ in range(rng.randrange(8))), rng.choice(["pass", "7", "1/0"])]
        cells.append("\n".join(lines).replace("id='", f"id='{number // 4}"))
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code) for code in cells])
    NotebookClient(notebook, kernel_name="python3", allow_errors=True).execute()

    executions = [deployment.client.submit(session, code) for code in cells]
    records = [
        [event.data for event in deployment.client.stream(execution) if event.kind == "output"]
        for execution in executions
    ]
    for cell, outputs in zip(notebook.cells, resolution.resolve_cell_outputs(records), strict=True):
        assert normalize_outputs(outputs) == normalize_outputs(cell.outputs), cell.source


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("abc\rx", "xbc"),
        ("abc\r", "abc"),
        ("abc\rx\nd", "xbc\nd"),
        ("a\r\r\nb", "a\nb"),
        ("abc\b\bx", "ax"),
        ("a\n\bb", "a\nb"),
        ("abcd\rxy\b", "xd"),
    ],
)
def test_control_characters_apply_across_record_boundaries(text, expected):
    for split_index in range(len(text) + 1):
        assert control_characters.apply_control_characters([text[:split_index], text[split_index:]]) == expected


def build_display_record(kind, text):
    return {"output_type": kind, "data": {"text/plain": text}, "metadata": {}, "display_id": "one"}


def test_many_displays_of_one_id_resolve_to_a_bounded_size():
    records = [build_display_record("display_data", "")] * 100_000 + [
        build_display_record("update_display_data", "x" * 1_000_000)
    ]
    sizes = [len(output["data"]["text/plain"]) for output in resolution.resolve_outputs(records)]
    assert len(sizes) == 100_000 and sizes[-1] == 1_000_000 and sum(sizes) < 80 << 20
