"""Creating, reading, running, importing and exporting whole notebooks."""

from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.pages import build_newest_first_response
from kernelyard_api.schemas.idempotency import IdempotencyKey, build_idempotency
from kernelyard_api.schemas.notebook_view import NotebookPage
from kernelyard_api.schemas.notebooks import TITLE_PATTERN, NewNotebook, NewRun, NotebookUpdate
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.services import notebook_service
from kernelyard_api.state import get_database
from kernelyard_store.models import NAME_PATTERN
from kernelyard_store.notebooks import lifecycle, queries, runs
from kernelyard_store.notebooks.models import MAX_BLOCKS, Notebook, Run
from kernelyard_store.sessions.models import Session

router = create_workspace_router("notebooks", "/notebooks")

_IPYNB_CONTENT = {"content": {notebook_service.IPYNB_MEDIA_TYPE: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("", status_code=201)
async def create_notebook(
    request: Request, caller: Authenticated, body: NewNotebook | None = None, idempotency_key: IdempotencyKey = None
) -> Notebook:
    """Creates an empty notebook, without starting a kernel."""
    return await notebook_service.create_notebook(request, caller, body or NewNotebook(), idempotency_key)


@router.post("/import", status_code=201, openapi_extra={"requestBody": _IPYNB_CONTENT | {"required": True}})
async def import_notebook(
    request: Request,
    caller: Authenticated,
    title: Annotated[str, Query(pattern=TITLE_PATTERN)] = "Untitled",
    profile: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    idempotency_key: IdempotencyKey = None,
) -> Notebook:
    """Creates a notebook from an .ipynb file of nbformat 3 or 4, with at most 64 MiB and 10,000 cells."""
    return await notebook_service.import_notebook(request, caller, title, profile, idempotency_key)


@router.get("", response_model=Page[Notebook])
async def list_notebooks(
    request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the notebooks that the caller can see, newest first."""
    read_items = partial(queries.list_notebooks, get_database(request), caller)
    return build_newest_first_response(request, read_items, cursor, limit)


@router.get("/{id}", response_model=NotebookPage)
async def get_notebook(
    request: Request,
    caller: Authenticated,
    id: UUID,
    offset: Annotated[int, Query(ge=0, le=MAX_BLOCKS, description="The index of the first block to return.")] = 0,
    limit: Annotated[int, Query(ge=0, le=MAX_BLOCKS, description="The maximum number of blocks.")] = MAX_BLOCKS,
) -> Response:
    """Returns a consistent snapshot of the notebook's blocks, outputs, queue and session state."""
    return await notebook_service.get_notebook_page(request, caller, id, offset, limit)


@router.get("/{id}/export", response_class=Response, responses={200: _IPYNB_CONTENT})
async def export_notebook(request: Request, caller: Authenticated, id: UUID) -> Response:
    """Downloads the notebook as nbformat 4.5, with the content of artifacts inline."""
    return await notebook_service.export_notebook(request, caller, id)


@router.patch("/{id}")
async def update_notebook(request: Request, caller: Authenticated, id: UUID, body: NotebookUpdate) -> Notebook:
    """Replaces the notebook's title or metadata."""
    return await notebook_service.update_notebook(get_database(request), caller, id, body)


@router.delete("/{id}", status_code=204)
async def delete_notebook(request: Request, caller: Authenticated, id: UUID) -> None:
    """Deletes the notebook, its revisions, its session and that session's files. Its executions are kept."""
    await lifecycle.delete_notebook(get_database(request), caller, id)


@router.post("/{id}/session")
async def open_notebook_session(request: Request, caller: Authenticated, id: UUID) -> Session:
    """Returns the notebook's session, which all clients share. If there is none, this creates and starts it."""
    return await runs.open_notebook_session(get_database(request), caller, id)


@router.post("/{id}/run", status_code=201)
async def run_notebook(
    request: Request,
    caller: Authenticated,
    id: UUID,
    body: NewRun | None = None,
    idempotency_key: IdempotencyKey = None,
) -> Run:
    """Queues the saved code blocks in order, atomically. `inputs` apply before the first, `capture` after the last."""
    body = body or NewRun()
    return await runs.run_notebook(
        get_database(request),
        caller,
        id,
        block_ids=body.blocks,
        structure_version=body.structure_version,
        stop_on_error=body.stop_on_error,
        should_restart=body.restart,
        timeout_seconds=body.timeout_seconds,
        capture_names=body.capture,
        input_names=body.inputs,
        idempotency=build_idempotency(request, idempotency_key, body),
    )


@router.delete("/{id}/outputs", status_code=204)
async def clear_notebook_outputs(request: Request, caller: Authenticated, id: UUID) -> None:
    """Clears the outputs of all blocks. They remain readable through their executions."""
    await runs.clear_notebook_outputs(get_database(request), caller, id)
