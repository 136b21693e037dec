"""Runs a notebook's blocks in its session, and clears the outputs that they show."""

from collections.abc import Sequence
from uuid import UUID, uuid4

from kernelyard_store.db.database import Database
from kernelyard_store.models import NO_IDEMPOTENCY, Caller, Idempotency
from kernelyard_store.notebooks.models import Run
from kernelyard_store.notebooks.structure import explain_stale_structure
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import get_session_by_id


async def open_notebook_session(db: Database, caller: Caller, notebook_id: UUID) -> Session:
    """Returns the notebook's session. It creates one if the notebook has none, or if that was deleted."""
    session_id = await db.call_routine(
        "open_notebook_session", **caller.to_routine_arguments(), notebook_id=notebook_id
    )
    return await get_session_by_id(db, caller, session_id)


async def run_notebook(
    db: Database,
    caller: Caller,
    notebook_id: UUID,
    *,
    block_ids: Sequence[str] | None = None,
    structure_version: int | None = None,
    stop_on_error: bool = True,
    should_restart: bool = False,
    timeout_seconds: float | None = None,
    capture_names: Sequence[str] = (),
    input_names: Sequence[str] = (),
    idempotency: Idempotency = NO_IDEMPOTENCY,
) -> Run:
    """Queues the code blocks among `block_ids`, or all code blocks if it is None, in one transaction."""
    async with explain_stale_structure(db, caller, notebook_id):
        run_fields = await db.call_routine(
            "run_notebook",
            **caller.to_routine_arguments(),
            notebook_id=notebook_id,
            run_id=uuid4(),
            block_ids=block_ids,
            structure_version=structure_version,
            stop_on_error=stop_on_error,
            should_restart=should_restart,
            timeout_seconds=timeout_seconds,
            capture_names=capture_names,
            input_names=input_names,
            **idempotency.to_routine_arguments(),
        )
    return Run(**run_fields)


async def clear_notebook_outputs(
    db: Database, caller: Caller, notebook_id: UUID, *, block_id: str | None = None
) -> None:
    """Hides the outputs of one block, or of all blocks if `block_id` is None. The executions keep their outputs."""
    await db.call_routine(
        "clear_notebook_outputs", **caller.to_routine_arguments(), notebook_id=notebook_id, block_id=block_id
    )
