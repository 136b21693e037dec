"""Editing a notebook's blocks, and reading their revisions and executions."""

from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Query, Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.block_contents import (
    build_content_page_response,
    build_content_response,
    build_single_content_response,
)
from kernelyard_api.responses.pages import build_newest_first_response
from kernelyard_api.schemas.idempotency import IdempotencyKey, build_idempotency
from kernelyard_api.schemas.notebooks import AddedBlock, BlockId, Change, Move, NewBlock, Revert, StructureChange
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, decode_cursor
from kernelyard_api.services import block_service
from kernelyard_api.services.block_service import NotebookBlocks
from kernelyard_api.state import get_database
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.notebooks import structure
from kernelyard_store.notebooks.models import Revision
from kernelyard_store.notebooks.runs import clear_notebook_outputs

router = create_workspace_router("blocks", "/notebooks/{id}/blocks")


@router.post("", status_code=201, response_model=AddedBlock)
async def add_block(
    request: Request, blocks: NotebookBlocks, body: NewBlock, idempotency_key: IdempotencyKey = None
) -> Response:
    """Adds a block. A stale `structure_version` gets 409 with the `current` structure and the content's `draft_id`."""
    revision = await block_service.add_block(blocks, body, build_idempotency(request, idempotency_key, body))
    template = {**StructureChange(structure_version=body.structure_version + 1).model_dump(), "revision": revision}
    return build_content_response(request, template, [revision], status_code=201)


@router.put("/{block}", response_model=Revision)
async def save_block(
    request: Request, blocks: NotebookBlocks, block: BlockId, body: Change, idempotency_key: IdempotencyKey = None
) -> Response:
    """Saves a revision.

    A stale `base_revision_id` gets 409 with the `current` revision and the content's `draft_id`.
    """
    revision = await block_service.save_block(
        request, blocks, block, body, build_idempotency(request, idempotency_key, body)
    )
    return build_single_content_response(request, revision)


@router.post("/{block}/move")
async def move_block(request: Request, caller: Authenticated, id: UUID, block: BlockId, body: Move) -> StructureChange:
    """Moves a block to `index`. Moving a deleted block restores it."""
    await structure.move_block(
        get_database(request), caller, id, structure_version=body.structure_version, block_id=block, index=body.index
    )
    return StructureChange(structure_version=body.structure_version + 1)


@router.delete("/{block}")
async def delete_block(
    request: Request,
    caller: Authenticated,
    id: UUID,
    block: BlockId,
    structure_version: Annotated[int, Query(ge=1, lt=2**31)],
) -> StructureChange:
    """Removes a block from the notebook. Its revisions are kept."""
    await structure.delete_block(get_database(request), caller, id, structure_version=structure_version, block_id=block)
    return StructureChange(structure_version=structure_version + 1)


@router.delete("/{block}/outputs", status_code=204)
async def clear_block_outputs(request: Request, caller: Authenticated, id: UUID, block: BlockId) -> None:
    """Clears a block's outputs. They remain readable through their execution."""
    await clear_notebook_outputs(get_database(request), caller, id, block_id=block)


@router.get("/{block}/revisions", response_model=Page[Revision])
async def list_revisions(
    request: Request, blocks: NotebookBlocks, block: BlockId, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists a block's revisions, newest first."""
    revisions = await blocks.list_revisions(block, decode_cursor(cursor, int), limit + 1)
    return build_content_page_response(request, revisions, limit)


@router.get("/{block}/revisions/{revision}", response_model=Revision)
async def get_revision(request: Request, blocks: NotebookBlocks, block: BlockId, revision: UUID) -> Response:
    """Returns a revision with its content."""
    return build_single_content_response(request, await blocks.get_revision(block, revision))


@router.post("/{block}/revert", response_model=Revision)
async def revert_block(
    request: Request, blocks: NotebookBlocks, block: BlockId, body: Revert, idempotency_key: IdempotencyKey = None
) -> Response:
    """Saves an earlier revision's content as a new revision."""
    idempotency = build_idempotency(request, idempotency_key, body)
    return build_single_content_response(
        request, await block_service.revert_block(request, blocks, block, body, idempotency)
    )


@router.get("/{block}/executions", response_model=Page[ExecutionSummary])
async def list_block_executions(
    request: Request, blocks: NotebookBlocks, block: BlockId, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists a block's executions, newest first, including those whose outputs were replaced or cleared."""
    return build_newest_first_response(request, partial(blocks.list_executions, block), cursor, limit)
