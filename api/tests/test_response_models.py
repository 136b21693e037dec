"""Streamed responses have the same fields and values as responses that are serialized from the declared model."""

import io
import json
from uuid import UUID

import pytest

from harness.builders.notebooks import build_code_cell, build_ipynb, run_notebook_to_end
from kernelyard_api.capacity.jobs import JobContext
from kernelyard_api.content.executions import write_execution
from kernelyard_api.content.json_writer import build_lazy_object
from kernelyard_api.schemas.notebook_view import NotebookPage
from kernelyard_api.schemas.notebooks import StructureChange
from kernelyard_api.settings import ApiSettings
from kernelyard_store.db.database import Database
from kernelyard_store.executions.contents import LargeExecution, get_execution_if_small
from kernelyard_store.executions.models import Execution
from kernelyard_store.models import Caller

RICH_OUTPUT_CODE = """print('é\\rx' + 'y' * 70_000)
handle = display({'application/json': {'float': 1e20, 'integer': 10**25, 'null': None}}, raw=True, display_id=True)
display({'text/plain': 'text'}, raw=True)
1 / 0"""


def assert_matches_model(content, model_type):
    """Validating and serializing `content` must not add, drop or change a field."""
    assert json.loads(model_type.model_validate_json(content).model_dump_json()) == json.loads(content)


async def test_streamed_execution_equals_the_small_response(deployment, session):
    deployment.client.run(session, "1")
    deployment.client.restart(session)
    execution = deployment.client.run(session, RICH_OUTPUT_CODE)
    small_response = deployment.http.get(f"/executions/{execution.id}")
    file = io.BytesIO()
    async with Database.open(ApiSettings(database_url=deployment.database_url)) as db:
        fields = await get_execution_if_small(db, Caller(deployment.workspace, "admin", "admin"), UUID(execution.id))
        await write_execution(UUID(execution.id), JobContext(db, file, None))

    assert not isinstance(fields, LargeExecution)
    assert (len(execution.outputs), execution.state_lost.reason) == (4, "Restarted")
    assert json.loads(file.getvalue()) == small_response.json()
    assert_matches_model(file.getvalue(), Execution)
    assert_matches_model(small_response.content, Execution)


@pytest.mark.parametrize("size_bytes", [200_000, 2 << 20], ids=["event loop", "worker process"])
def test_large_execution_matches_its_model(deployment, shared_session, size_bytes):
    execution = deployment.client.run(shared_session, f"print('x' * {size_bytes})")
    assert_matches_model(deployment.http.get(f"/executions/{execution.id}").content, Execution)


def test_notebook_page_matches_its_model_and_is_equal_from_a_worker_process(deployment):
    notebooks = deployment.client.notebooks
    imported_cell = build_code_cell(
        "2", id="imported", outputs=[{"output_type": "stream", "name": "stdout", "text": "2"}]
    )
    notebook_id = notebooks.import_ipynb(build_ipynb(RICH_OUTPUT_CODE, imported_cell)).id
    run_notebook_to_end(deployment.client, notebook_id, "c0")
    small_response = deployment.http.get(f"/notebooks/{notebook_id}")
    # A notebook over 1 MiB is written by a worker process.
    notebooks.add(notebook_id, 1, "x" * (2 << 20), type="markdown")
    large_response = deployment.http.get(f"/notebooks/{notebook_id}")
    notebooks.delete(notebook_id)

    assert_matches_model(small_response.content, NotebookPage)
    assert_matches_model(large_response.content, NotebookPage)
    assert [block["result"]["marks"] for block in small_response.json()["blocks"]] == [[], ["Imported"]]
    assert large_response.json()["blocks"][:2] == small_response.json()["blocks"]


def test_lazy_field_must_be_declared_by_the_model():
    with pytest.raises(TypeError, match="outputs"):
        build_lazy_object(StructureChange(structure_version=1), outputs=[])
