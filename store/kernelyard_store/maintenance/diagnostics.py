"""Read-only queries for `kernelyard doctor`. A state counts as a problem only if it began before `cutoff`."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.sessions.models import SessionPhase


class ServerLiveness(NamedTuple):
    replica_count: int
    is_leader_active: bool
    is_api_active: bool


class SessionState(NamedTuple):
    name: str
    phase: SessionPhase
    # The time of the session's last event. None if it has none, or if that was pruned.
    changed_at: datetime | None


class SandboxState(NamedTuple):
    id: UUID
    provider: str
    # Whether the provider must list it: it started before the cutoff, and has not been released.
    is_expected: bool


async def get_server_liveness(db: Database) -> ServerLiveness:
    [row] = await db.fetch_rows(
        """select (select count(*) from replicas where expires_at > now()),
            leader_at > now() - interval '10 seconds', api_at > now() - interval '10 seconds' from presence"""
    )
    return ServerLiveness(*row)


async def list_slow_starting_sessions(db: Database, cutoff: datetime) -> list[str]:
    """Returns WORKSPACE/NAME for each session, followed by its waiting reason if it has one."""
    query = """select workspace || '/' || name || coalesce(' (' || sessions.reason || ')', '')
        from sessions join generations on session_id = sessions.id and ended_at is null
        where phase = 'Starting' and opened_at < $1"""
    return [row[0] for row in await db.fetch_rows(query, cutoff)]


async def list_unreachable_sessions(db: Database, cutoff: datetime) -> list[str]:
    """Returns WORKSPACE/NAME for each unreachable session that was created before `cutoff`."""
    query = """select workspace || '/' || name from sessions
        where worker_id is not null and phase = 'Unreachable' and created_at < $1"""
    return [row[0] for row in await db.fetch_rows(query, cutoff)]


async def list_overdue_sandbox_deletions(db: Database, cutoff: datetime) -> list[str]:
    """Returns WORKSPACE/ID for each sandbox that was marked for deletion before `cutoff` and still exists."""
    query = "select workspace || '/' || id from sandboxes where gone_at is null and released_at < $1"
    return [row[0] for row in await db.fetch_rows(query, cutoff)]


async def list_overdue_volume_deletions(db: Database, cutoff: datetime) -> list[str]:
    """Returns WORKSPACE/ID for each volume that was marked for deletion before `cutoff` and still exists."""
    query = "select workspace || '/' || id from volumes where gone_at is null and released_at < $1"
    return [row[0] for row in await db.fetch_rows(query, cutoff)]


async def list_session_states(db: Database, workspace: str) -> list[SessionState]:
    query = """select name, phase, (select at from events where session_id = sessions.id and id = sessions.last_event)
        from sessions where workspace = $1 and deleted_at is null"""
    return [SessionState(*row) for row in await db.fetch_rows(query, workspace)]


async def list_sandbox_states(db: Database, workspace: str, cutoff: datetime) -> list[SandboxState]:
    query = """select id, spec->>'provider', coalesce(started_at < $2, false) and released_at is null
        from sandboxes where workspace = $1 and gone_at is null"""
    return [SandboxState(*row) for row in await db.fetch_rows(query, workspace, cutoff)]
