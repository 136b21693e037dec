"""Sandbox rows. A row is inserted before its provider creates the sandbox, and marked after it is deleted."""

from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec
from pydantic import BaseModel

from kernelyard_store.db.database import Database
from kernelyard_store.sessions.models import WarningEvent


class SandboxRow(BaseModel):
    id: UUID
    workspace: str
    profile: str
    spec: dict[str, Any]
    session_id: UUID | None
    session_name: str | None
    volume_id: UUID | None
    # Whether a generation has used the volume. If so, a missing volume is an error, and must not be recreated empty.
    is_volume_used: bool
    # Whether a released sandbox of the same session still exists.
    has_previous_sandbox: bool
    # What delays the deletion of that sandbox, if its provider has reported it.
    previous_waiting_reason: str | None
    previous_waiting_message: str | None
    address: str | None
    waiting_reason: str | None
    waiting_message: str | None
    failure_reason: str | None
    created_at: datetime
    started_at: datetime | None
    warm_at: datetime | None
    drain_at: datetime | None
    released_at: datetime | None
    gone_at: datetime | None


class DrainResult(msgspec.Struct):
    # The time until the sandbox is stopped. None if no drain is pending.
    remaining_seconds: float | None = None
    # The warning that this call appended to the session's events, if any.
    warning: WarningEvent | None = None


async def get_installation_id(db: Database) -> UUID:
    """Returns the id that labels this database's sandboxes and volumes, so that no other installation deletes them."""
    installation_id: UUID = await db.fetch_value("select id from installation")
    return installation_id


async def find_sandbox(db: Database, sandbox_id: UUID) -> SandboxRow | None:
    rows = await db.fetch_rows(
        """select sandbox.*, sessions.name as session_name,
            exists (select from generations where session_id = sandbox.session_id and ready_at is not null
                and sandbox_id in (select id from sandboxes where id = sandbox_id and volume_id = sandbox.volume_id)
            ) as is_volume_used,
            previous.id is not null as has_previous_sandbox,
            previous.waiting_reason as previous_waiting_reason, previous.waiting_message as previous_waiting_message
        from sandboxes sandbox left join sessions on sessions.id = sandbox.session_id
        left join lateral (
            select * from sandboxes
            where session_id = sandbox.session_id and gone_at is null and released_at is not null and id <> sandbox.id
            order by waiting_message is null, created_at limit 1
        ) previous on true
        where sandbox.id = $1""",
        sandbox_id,
    )
    return SandboxRow(**rows[0]) if rows else None


async def has_workspace_compute(db: Database, workspace: str) -> bool:
    """Returns whether the workspace has a sandbox, or a volume that awaits deletion."""
    query = """select exists (select from sandboxes where workspace = $1 and gone_at is null)
        or exists (select from volumes where workspace = $1 and released_at is not null and gone_at is null)"""
    return bool(await db.fetch_value(query, workspace))


async def list_undeleted_sandbox_ids(db: Database) -> list[UUID]:
    return [row["id"] for row in await db.fetch_rows("select id from sandboxes where gone_at is null")]


async def find_orphan_sandboxes(db: Database, sandbox_ids: list[UUID]) -> list[UUID]:
    """Returns those of `sandbox_ids` that have no row, or whose row is marked as deleted."""
    orphan_ids: list[UUID] = await db.call_routine("find_orphan_sandboxes", sandbox_ids=sandbox_ids)
    return orphan_ids


async def record_sandbox_status(
    db: Database,
    sandbox_id: UUID,
    *,
    is_started: bool,
    address: str | None,
    waiting_reason: str | None,
    waiting_message: str | None,
) -> None:
    await db.call_routine(
        "record_sandbox_status",
        sandbox_id=sandbox_id,
        is_started=is_started,
        address=address,
        waiting_reason=waiting_reason,
        waiting_message=waiting_message,
    )


async def fail_sandbox(db: Database, sandbox_id: UUID, *, reason: str, message: str) -> None:
    await db.call_routine("fail_sandbox", sandbox_id=sandbox_id, reason=reason, message=message)


async def record_sandbox_internal_error(
    db: Database, sandbox_id: UUID, *, start_message: str, stop_message: str
) -> None:
    """Fails a sandbox that has no address with `start_message`. For a released sandbox, records `stop_message`."""
    await db.call_routine(
        "record_sandbox_internal_error", sandbox_id=sandbox_id, start_message=start_message, stop_message=stop_message
    )


async def record_sandbox_stop_delay(db: Database, sandbox_id: UUID, *, reason: str | None, message: str | None) -> None:
    """Records why a released sandbox has not been deleted yet."""
    await db.call_routine("record_sandbox_stop_delay", sandbox_id=sandbox_id, reason=reason, message=message)


async def drain_sandbox(db: Database, sandbox_id: UUID, *, node_name: str | None, grace_seconds: float) -> DrainResult:
    """Warns the session once, and fails the sandbox `grace_seconds` later. A `node_name` of None cancels the drain."""
    result = await db.call_routine(
        "drain_sandbox", sandbox_id=sandbox_id, node_name=node_name, grace_seconds=grace_seconds
    )
    return msgspec.convert(result, DrainResult)


async def mark_sandbox_deleted(db: Database, sandbox_id: UUID) -> None:
    await db.call_routine("mark_sandbox_deleted", sandbox_id=sandbox_id)
