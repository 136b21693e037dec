"""Validates and stores block content. Each function returns a reference to the stored revision or patch."""

import asyncio
from functools import partial
from typing import Annotated, Any
from uuid import UUID

from fastapi import Depends, Request

from kernelyard_api.auth.dependencies import Authenticated
from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.capacity.jobs import create_spool_file
from kernelyard_api.notebooks.editing import StoreContent, store_changed_content
from kernelyard_api.notebooks.validation import validate_block_content
from kernelyard_api.schemas.notebooks import Change, NewBlock, NewPatch, Revert
from kernelyard_api.state import get_app_state, get_database
from kernelyard_store.models import Idempotency
from kernelyard_store.notebooks.blocks import BlockRepository
from kernelyard_store.notebooks.contents import ContentRef


async def open_block_repository(request: Request, caller: Authenticated, id: UUID) -> BlockRepository:
    return await BlockRepository.open_notebook(get_database(request), caller, id)


# A route parameter for the blocks of the notebook `id` in the path. The response is 404 if the caller cannot see the
# notebook.
NotebookBlocks = Annotated[BlockRepository, Depends(open_block_repository)]


async def add_block(blocks: BlockRepository, body: NewBlock, idempotency: Idempotency) -> ContentRef:
    content = await asyncio.to_thread(validate_block_content, body.type, body.source, body.metadata, body.attachments)
    return await blocks.add_block(
        content, structure_version=body.structure_version, index=body.index, idempotency=idempotency
    )


async def save_block(
    request: Request, blocks: BlockRepository, block_id: str, body: Change, idempotency: Idempotency
) -> ContentRef:
    base = await blocks.get_revision(block_id, body.base_revision_id)
    store_content = partial(BlockRepository.save_block, base=base, origin="edit", idempotency=idempotency)
    return await _run_edit_job(request, blocks, base, body.get_changed_fields(), store_content)


async def revert_block(
    request: Request, blocks: BlockRepository, block_id: str, body: Revert, idempotency: Idempotency
) -> ContentRef:
    base = await blocks.get_revision(block_id, body.base_revision_id)
    earlier_revision = await blocks.get_revision(block_id, body.revision_id)
    store_content = partial(BlockRepository.save_block, base=base, origin="revert", idempotency=idempotency)
    return await _run_edit_job(request, blocks, earlier_revision, {}, store_content)


async def propose_patch(
    request: Request, blocks: BlockRepository, block_id: str, body: NewPatch, idempotency: Idempotency
) -> ContentRef:
    base = await blocks.get_revision(block_id, body.base_revision_id)
    store_content = partial(BlockRepository.propose_patch, base=base, note=body.note, idempotency=idempotency)
    return await _run_edit_job(request, blocks, base, body.get_changed_fields(), store_content)


async def _run_edit_job(
    request: Request,
    blocks: BlockRepository,
    original: ContentRef,
    changes: dict[str, Any],
    store_content: StoreContent,
) -> ContentRef:
    job = partial(store_changed_content, blocks.caller, blocks.notebook_id, original, changes, store_content)
    with create_spool_file() as file:
        jobs, user = get_app_state(request).budgets.jobs, get_user_key(request.scope)
        return await jobs.run_job(user, job, file, original.size_bytes, parses_document=True)
