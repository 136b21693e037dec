"""Warm pools: sandboxes that start in advance, and have no session until one claims them."""

from uuid import UUID

import msgspec

from kernelyard_store.db.database import Database
from kernelyard_store.db.row_errors import RowError


class WarmSandbox(msgspec.Struct):
    id: UUID
    workspace: str
    profile: str
    address: str | None
    # Whether a session can claim it.
    is_ready: bool


async def reconcile_warm_pools(db: Database, workspaces: list[str]) -> tuple[list[WarmSandbox], list[RowError]]:
    """Releases and creates sandboxes to match the profiles. Returns all warm sandboxes, and the per-row errors."""
    result = await db.call_routine("reconcile_warm_pools", workspaces=workspaces)
    return msgspec.convert(result, tuple[list[WarmSandbox], list[RowError]])


async def mark_sandbox_warm(db: Database, sandbox_id: UUID) -> None:
    await db.call_routine("mark_sandbox_warm", sandbox_id=sandbox_id)


async def fail_warm_sandbox(
    db: Database, sandbox_id: UUID, *, reason: str, message: str, keep_volume: bool = False
) -> None:
    """Does nothing if a session has claimed the sandbox. Set `keep_volume` if the volume may hold a session's files."""
    await db.call_routine(
        "fail_warm_sandbox",
        sandbox_id=sandbox_id,
        reason=reason,
        message=message.replace("\x00", ""),
        keep_volume=keep_volume,
    )


async def count_warm_sandboxes(db: Database, workspace: str, profile: str) -> tuple[int, int]:
    """Returns the number that are ready, and the number that are starting."""
    [(ready_count, starting_count)] = await db.fetch_rows(
        """select count(warm_at), count(*) - count(warm_at) from sandboxes
        where workspace = $1 and profile = $2 and session_id is null and released_at is null""",
        workspace,
        profile,
    )
    return ready_count, starting_count


async def find_last_pool_failure(db: Database, workspace: str, profile: str) -> str | None:
    """Returns why the pool's last sandbox failed, or None if another has become ready since."""
    failure: str | None = await db.fetch_value(
        """select last_failure from pool_failures join profiles using (workspace, sandbox_hash)
        where workspace = $1 and profile = $2 and profiles.name = profile and warm_pool > 0""",
        workspace,
        profile,
    )
    return failure
