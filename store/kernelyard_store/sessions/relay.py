"""Routes a relay operation: from a session to its live generation, to that session's replica, to its sandbox."""

from typing import NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.models import Caller

# The limit on a WebSocket message between the API and the operator's relay.
MAX_RELAY_MESSAGE_BYTES = 8 << 20


class RelayTarget(NamedTuple):
    session_id: UUID
    generation: int


class RelaySandbox(NamedTuple):
    id: UUID
    address: str
    is_ready: bool


async def get_relay_target(db: Database, caller: Caller, name: str, *, should_start: bool) -> tuple[RelayTarget, bool]:
    """Returns the live generation, and whether it is busy. With `should_start`, a stopped session opens a new one."""
    result = await db.call_routine(
        "get_relay_target",
        workspace=caller.workspace,
        visibility_subject=caller.visibility_subject,
        name=name,
        should_start=should_start,
    )
    return RelayTarget(UUID(result["session_id"]), result["generation"]), result["is_busy"]


async def get_relay_address(db: Database, target: RelayTarget, *, needs_kernel: bool = True) -> str | None:
    """Returns the address of the replica that runs the worker of `target`, or None if none does or it is starting.

    Raises ConflictError once the generation has ended.
    """
    address: str | None = await db.call_routine(
        "get_relay_address", session_id=target.session_id, generation=target.generation, needs_kernel=needs_kernel
    )
    return address


async def find_relay_sandbox(db: Database, target: RelayTarget, replica_id: UUID) -> RelaySandbox | None:
    """Returns the sandbox of `target`, if that generation is live and is assigned to `replica_id`."""
    query = """select sandboxes.id, address, ready_at is not null from generations
        join sessions on sessions.id = generations.session_id join sandboxes on sandboxes.id = sandbox_id
        where generations.session_id = $1 and number = $2 and ended_at is null and worker_id = $3"""
    rows = await db.fetch_rows(query, target.session_id, target.generation, replica_id)
    return RelaySandbox(*rows[0]) if rows else None
