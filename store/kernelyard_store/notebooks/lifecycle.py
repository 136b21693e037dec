"""Creates, updates and deletes notebooks."""

from uuid import UUID, uuid4

from kernelyard_store.db.database import Database
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.notebooks.models import Notebook, NotebookDocument
from kernelyard_store.notebooks.queries import get_notebook
from kernelyard_store.notebooks.structure import explain_stale_structure


async def create_notebook(
    db: Database,
    caller: Caller,
    *,
    title: str,
    profile: str | None,
    document: NotebookDocument,
    idempotency: Idempotency,
) -> Notebook:
    columns = list(zip(*document.cells, strict=True)) or [()] * 6
    block_ids, block_types, sources, block_metadata, attachments, imported_outputs = columns
    notebook_id = await db.call_routine(
        "create_notebook",
        workspace=caller.workspace,
        actor=caller.subject,
        notebook_id=uuid4(),
        title=title,
        profile=profile,
        metadata=document.metadata,
        block_ids=block_ids,
        block_types=block_types,
        sources=sources,
        block_metadata=block_metadata,
        attachments=attachments,
        imported_outputs=imported_outputs,
        **idempotency.to_routine_arguments(),
    )
    return await get_notebook(db, caller, notebook_id)


async def update_notebook(
    db: Database, caller: Caller, notebook_id: UUID, *, structure_version: int, title: str | None, metadata: str | None
) -> None:
    """A `title` or `metadata` of None keeps the current value. `metadata` is encoded JSON."""
    async with explain_stale_structure(db, caller, notebook_id):
        await db.call_routine(
            "update_notebook",
            **caller.to_routine_arguments(),
            notebook_id=notebook_id,
            structure_version=structure_version,
            title=title,
            metadata=metadata,
        )


async def delete_notebook(db: Database, caller: Caller, notebook_id: UUID) -> None:
    """Also deletes the notebook's revisions and its session. The session's executions remain."""
    await db.call_routine("delete_notebook", **caller.to_routine_arguments(), notebook_id=notebook_id)
