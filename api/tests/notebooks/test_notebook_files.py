"""Importing and exporting .ipynb files."""

import json

import nbformat
import pytest
from nbformat import v3, v4

from harness.builders.notebooks import build_code_cell, build_ipynb


def build_sample_notebook():
    outputs = [
        v4.new_output("stream", name="stdout", text="é\n2\n"),
        v4.new_output("execute_result", {"text/plain": "a\nb", "application/json": ["x", "y"]}, execution_count=3),
        v4.new_output("error", ename="E", evalue="\x00", traceback=["t"]),
    ]
    cells = [
        v4.new_markdown_cell("# Title\n![](attachment:a.png)", id="a", attachments={"a.png": {"image/png": "AAAA"}}),
        v4.new_code_cell("x = 1\nx", id="b", outputs=outputs, execution_count=3, metadata={"tags": ["keep"]}),
        v4.new_raw_cell("\\raw\n", id="c", metadata={"format": "text/latex"}),
    ]
    return v4.new_notebook(cells=cells, metadata={"kernelspec": {"name": "k", "display_name": "K"}, "own": [1.5]})


CANONICAL_FILE = (nbformat.writes(build_sample_notebook()) + "\n").encode()


@pytest.fixture
def round_trip(deployment):
    def import_and_export(data):
        exported = deployment.client.notebooks.export_ipynb(deployment.client.notebooks.import_ipynb(data).id)
        assert not list(nbformat.validator.iter_validate(json.loads(exported)))
        return exported

    return import_and_export


FILE_VARIANTS = {
    "clean": CANONICAL_FILE,
    "byte-order mark": b"\xef\xbb\xbf" + CANONICAL_FILE,
    "UTF-16": CANONICAL_FILE.decode().encode("utf-16"),
    "CRLF": CANONICAL_FILE.replace(b"\n", b"\r\n"),
    "CRLF in source": CANONICAL_FILE.replace(b"x = 1\\n", b"x = 1\\r\\n"),
    "strings for lists": json.dumps(build_sample_notebook()).encode(),
    "4.0": json.dumps(build_sample_notebook() | {"nbformat_minor": 0}).encode(),
    "4.9": json.dumps(build_sample_notebook() | {"nbformat_minor": 9}).encode(),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_export_matches_jupyters_formatting(round_trip, variant):
    assert round_trip(FILE_VARIANTS[variant]) == CANONICAL_FILE


def test_missing_and_invalid_cell_ids_are_replaced_deterministically(round_trip):
    data = build_ipynb(
        build_code_cell("1"),
        build_code_cell("1"),
        build_code_cell("2", id="same"),
        build_code_cell("3", id="same"),
        build_code_cell("4", id="not valid"),
    )
    exported = round_trip(data)
    ids = [cell["id"] for cell in json.loads(exported)["cells"]]
    assert (len(set(ids)), ids[2]) == (5, "same")
    assert round_trip(data) == exported == round_trip(exported)


def test_version_3_is_upgraded(round_trip):
    executed_cell = v3.new_code_cell("1 +\n1", prompt_number=4, outputs=[v3.new_output("pyout", "2", prompt_number=4)])
    version_3_notebook = v3.new_notebook(
        worksheets=[v3.new_worksheet(cells=[v3.new_heading_cell("Hi", level=2), executed_cell])]
    )
    exported = round_trip(v3.writes_json(version_3_notebook).encode())

    heading, cell = nbformat.reads(exported.decode(), 4).cells
    assert (heading.source, cell.source, cell.execution_count) == ("## Hi", "1 +\n1", 4)
    assert cell.outputs[0].data == {"text/plain": "2"}
    assert round_trip(v3.writes_json(version_3_notebook).encode()) == exported


def test_fields_of_a_newer_minor_version_are_kept(round_trip):
    unknown_output = {"output_type": "hologram", "depth": 3}
    data = build_ipynb(
        {"cell_type": "sql", "metadata": {}, "query": "q"},
        build_code_cell("1", outputs=[unknown_output]),
        nbformat_minor=99,
    )
    unrecognized_fields = [
        cell["metadata"]["kernelyard_unrecognized"] for cell in json.loads(round_trip(data))["cells"]
    ]
    assert unrecognized_fields == [{"cell_type": "sql", "query": "q"}, {"outputs": [unknown_output]}]


def test_large_notebook_round_trips(round_trip):
    sources = [f"x = {n}  # {'.' * 900}" for n in range(5000)]
    assert ["".join(cell["source"]) for cell in json.loads(round_trip(build_ipynb(*sources)))["cells"]] == sources


INVALID_FILES = {
    "empty": (b"", 422),
    "not valid JSON": (CANONICAL_FILE[:-20], 422),
    "not UTF-8": (CANONICAL_FILE.decode().encode("latin-1"), 422),
    "not a notebook": (b"[1]", 422),
    "nbformat 5": (build_ipynb(nbformat=5), 422),
    'no list of "cells"': (build_ipynb(cells=None), 422),
    "Cell 2 has the cell_type 'sql'": (build_ipynb("1", {"cell_type": "sql"}), 422),
    "Cell 1 is not a cell": (build_ipynb(7), 422),
    "Cell 1 is not valid at source": (build_ipynb(build_code_cell(7)), 422),
    "'text' is a required": (
        build_ipynb(build_code_cell("", outputs=[{"output_type": "stream", "name": "stdout"}])),
        422,
    ),
    "metadata.kernelspec": (build_ipynb(metadata={"kernelspec": {}}), 422),
    "limit is 10,000": (build_ipynb(*[""] * 10_001), 413),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_file_is_rejected_with_its_cause(deployment, cause):
    reply = deployment.http.post("/notebooks/import", content=INVALID_FILES[cause][0])
    assert (reply.status_code, cause in reply.json()["detail"]) == (INVALID_FILES[cause][1], True), reply.text


def test_oversized_file_is_rejected(deployment):
    reply = deployment.http.post("/notebooks/import", content=b" " * (2**26 + 1))
    assert (reply.status_code, "64 MiB" in reply.json()["detail"]) == (413, True)
