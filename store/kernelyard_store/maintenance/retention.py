"""Deletes old data. Each call handles one bounded batch, so that it holds its locks only briefly."""

import msgspec

from kernelyard_store.db.database import Database
from kernelyard_store.sessions.models import SessionWarning


async def prune_idempotency_keys(db: Database) -> bool:
    """Deletes keys that are older than seven days. Returns whether more may remain."""
    return bool(await db.call_routine("prune_idempotency_keys"))


async def prune_history(db: Database, workspace: str, *, retention_seconds: float) -> bool:
    """Deletes one session's old executions, with their events and artifacts. Returns whether more may remain."""
    return bool(await db.call_routine("prune_history", workspace=workspace, retention_seconds=retention_seconds))


async def delete_expired_sessions(db: Database, *, retention_seconds: float | None) -> list[SessionWarning]:
    """Warns, and later deletes, API sessions that stay stopped for `retention_seconds`. Returns the new warnings.

    If `retention_seconds` is None, it cancels all scheduled deletions.
    """
    warnings = await db.call_routine("delete_expired_sessions", retention_seconds=retention_seconds)
    return msgspec.convert(warnings, list[SessionWarning])
