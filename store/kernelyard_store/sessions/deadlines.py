"""Culling, and a session's other deadlines: its lease, its start timeout and its maximum lifetime."""

import asyncio
import logging
from datetime import datetime
from uuid import UUID

import msgspec
from pydantic import BaseModel

from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.models import Caller
from kernelyard_store.sessions.models import Session, SessionWarning
from kernelyard_store.sessions.queries import get_session_by_id
from kernelyard_store.util.internal_errors import report_internal_error

log = logging.getLogger(__name__)

# enforce_all_deadlines treats three seconds without a heartbeat of the API or the leader as an outage.
HEARTBEAT_INTERVAL_SECONDS = 1.0


class IdleSession(BaseModel):
    id: UUID
    workspace: str
    name: str
    profile: str
    owner: str
    idle_since: datetime


async def run_api_heartbeat_loop(db: Database) -> None:
    """Records that an API replica is up. While none is, clients cannot act, so their deadlines are postponed."""
    is_outage_logged = False
    while True:
        try:
            await db.call_routine("record_api_heartbeat")
            is_outage_logged = False
        except DatabaseUnavailableError as error:
            if not is_outage_logged:
                log.warning("cannot record the API's presence: %s", error)
            is_outage_logged = True
        except Exception as error:
            report_internal_error("presence", error)
        await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)


async def enforce_all_deadlines(db: Database) -> list[SessionWarning]:
    """Stops or deletes the sessions whose deadlines have passed. Returns the new warnings of upcoming culls."""
    return msgspec.convert(await db.call_routine("enforce_all_deadlines"), list[SessionWarning])


async def record_session_activity(db: Database, session_id: UUID) -> None:
    """Resets the idle time for activity other than an execution, such as a file transfer or terminal input."""
    await db.call_routine("record_session_activity", session_id=session_id)


async def extend_session(db: Database, caller: Caller, name: str, *, protected_until: datetime | None) -> Session:
    """Resets the idle time and renews the lease. A `protected_until` of None keeps the current protection."""
    session_id = await db.call_routine(
        "extend_session", **caller.to_routine_arguments(), name=name, protected_until=protected_until
    )
    return await get_session_by_id(db, caller, session_id)


async def renew_session_lease(db: Database, caller: Caller, name: str) -> Session:
    session_id = await db.call_routine(
        "renew_session_lease", workspace=caller.workspace, visibility_subject=caller.visibility_subject, name=name
    )
    return await get_session_by_id(db, caller, session_id)


async def list_idle_sessions(db: Database, *, min_idle_seconds: float, include_protected: bool) -> list[IdleSession]:
    rows = await db.fetch_rows(
        """select * from sessions where worker_id is not null and idle_since <= now() - make_interval(secs => $1)
        and ($2 or coalesce(protected_until <= now(), true)) order by workspace, name""",
        min_idle_seconds,
        include_protected,
    )
    return [IdleSession(**row) for row in rows]


async def cull_session(db: Database, session_id: UUID, *, min_idle_seconds: float, include_protected: bool) -> bool:
    """Returns False, and does nothing, if the session is protected or has not been idle for `min_idle_seconds`."""
    is_culled: bool = await db.call_routine(
        "cull_session", session_id=session_id, min_idle_seconds=min_idle_seconds, include_protected=include_protected
    )
    return is_culled
