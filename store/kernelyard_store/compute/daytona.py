"""The ids that Daytona assigned to a sandbox and to its sidecar process, and the egress rules that it has applied."""

from typing import Any, NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database


class DaytonaSandboxState(NamedTuple):
    remote_id: str
    # None until the sidecar has been started.
    process_id: str | None
    # None while Daytona has not confirmed the profile's current rules.
    applied_rules: dict[str, Any] | None


async def find_daytona_state(db: Database, sandbox_id: UUID) -> DaytonaSandboxState | None:
    query = "select remote_id, process_id, applied_rules from daytona_sandboxes where sandbox_id = $1"
    rows = await db.fetch_rows(query, sandbox_id)
    return DaytonaSandboxState(*rows[0]) if rows else None


async def record_daytona_sandbox(db: Database, sandbox_id: UUID, *, remote_id: str) -> None:
    await db.call_routine("record_daytona_sandbox", sandbox_id=sandbox_id, remote_id=remote_id)


async def record_daytona_process(db: Database, sandbox_id: UUID, *, process_id: str) -> None:
    await db.call_routine("record_daytona_process", sandbox_id=sandbox_id, process_id=process_id)


async def record_daytona_rules(db: Database, sandbox_id: UUID, *, applied_rules: dict[str, Any] | None) -> None:
    """No execution of the sandbox's session is dispatched while `applied_rules` differs from the profile's rules."""
    await db.call_routine("record_daytona_rules", sandbox_id=sandbox_id, applied_rules=applied_rules)


async def delete_daytona_state(db: Database, sandbox_id: UUID) -> None:
    await db.call_routine("delete_daytona_state", sandbox_id=sandbox_id)
