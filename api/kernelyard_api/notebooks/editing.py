"""The job that validates and stores a block's changed content, which can be up to 64 MiB."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any
from uuid import UUID

import msgspec

from kernelyard_api.capacity.jobs import JobContext
from kernelyard_api.notebooks import validation
from kernelyard_store.models import Caller
from kernelyard_store.notebooks.blocks import BlockRepository
from kernelyard_store.notebooks.contents import ContentRef, read_block_content
from kernelyard_store.notebooks.models import BlockContent

# A method of BlockRepository, with every argument bound except `self` and `content`.
type StoreContent = Callable[..., Awaitable[ContentRef]]


def _apply_changes(base: BlockContent, changes: dict[str, Any]) -> BlockContent:
    fields: dict[str, Any] = {
        "type": base.type,
        "source": base.source.decode(),
        "metadata": msgspec.json.decode(base.metadata),
        "attachments": base.attachments and msgspec.json.decode(base.attachments),
    } | changes
    attachments = (changes.get("attachments") or None) if fields["type"] == "code" else fields["attachments"]
    return validation.validate_block_content(fields["type"], fields["source"], fields["metadata"], attachments)


async def store_changed_content(
    caller: Caller,
    notebook_id: UUID,
    base: ContentRef,
    changes: dict[str, Any],
    store_content: StoreContent,
    context: JobContext,
) -> ContentRef:
    """Passes the content of `base`, with the fields in `changes` replaced, to `store_content`."""
    content = await asyncio.to_thread(_apply_changes, await read_block_content(context.db, base), changes)
    return await store_content(BlockRepository(context.db, caller, notebook_id), content=content)
