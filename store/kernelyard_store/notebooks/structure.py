"""Changes the order of a notebook's blocks. Each change requires the current `structure_version`, and increments it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.errors import ConflictError
from kernelyard_store.models import Caller
from kernelyard_store.notebooks.queries import get_notebook_structure


async def build_stale_structure_error(
    db: Database, caller: Caller, notebook_id: UUID, **details: object
) -> ConflictError:
    current = await get_notebook_structure(db, caller, notebook_id)
    message = f"The structure_version is now {current.structure_version}. Retry the request with that value."
    return ConflictError("StaleStructure", message, current=current, **details)


@asynccontextmanager
async def explain_stale_structure(db: Database, caller: Caller, notebook_id: UUID) -> AsyncIterator[None]:
    """Replaces a routine's StaleStructure error with one that includes the notebook's current structure."""
    try:
        yield
    except ConflictError as error:
        if error.reason == "StaleStructure":
            raise await build_stale_structure_error(db, caller, notebook_id) from None
        raise


async def move_block(
    db: Database, caller: Caller, notebook_id: UUID, *, structure_version: int, block_id: str, index: int
) -> None:
    """Moving a deleted block restores it."""
    async with explain_stale_structure(db, caller, notebook_id):
        await db.call_routine(
            "move_block",
            **caller.to_routine_arguments(),
            notebook_id=notebook_id,
            structure_version=structure_version,
            block_id=block_id,
            index=index,
        )


async def delete_block(
    db: Database, caller: Caller, notebook_id: UUID, *, structure_version: int, block_id: str
) -> None:
    """Removes the block from the notebook's order. Its revisions remain."""
    async with explain_stale_structure(db, caller, notebook_id):
        await db.call_routine(
            "delete_block",
            **caller.to_routine_arguments(),
            notebook_id=notebook_id,
            structure_version=structure_version,
            block_id=block_id,
        )
