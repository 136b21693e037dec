"""Queries for metrics and logs. They read only live and recently ended rows, so history does not slow them."""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database


class ObjectCount(NamedTuple):
    object_type: Literal["sessions", "executions", "sandboxes", "volumes", "failures"]
    workspace: str
    # The phase of a session or an execution, the state of a sandbox or a volume, or the reason of a failure.
    state: str
    object_count: int
    # The longest time that one of the objects has been in this state. None unless `state` is "Starting" or "released".
    oldest_age_seconds: float | None


class GenerationTransition(NamedTuple):
    kind: Literal["opened", "ready", "ended"]
    occurred_at: datetime
    workspace: str
    session_id: UUID
    session_name: str
    generation: int
    sandbox_id: UUID
    # The time from the creation of the generation's row to `occurred_at`.
    elapsed_seconds: float
    failed: bool
    reason: str | None


async def count_objects(db: Database, failure_window: timedelta) -> list[ObjectCount]:
    """Counts the live objects by workspace and state, and the generations that failed within `failure_window`."""
    rows = await db.fetch_rows(
        """select object_type, workspace, state, count(*), extract(epoch from now() - min(entered_at))::float8 from (
            select 'sessions', workspace, phase, case when phase = 'Starting' then
                (select opened_at from generations where session_id = sessions.id and number = sessions.generation) end
            from sessions where deleted_at is null
            union all select 'executions', workspace, phase, null from executions where ended_at is null
            union all select 'sandboxes', workspace, case
                when released_at is not null then 'released' when session_id is not null then 'claimed'
                when warm_at is not null then 'warm' else 'warming' end, released_at
            from sandboxes where gone_at is null
            union all select 'volumes', workspace, 'released', released_at
            from volumes where released_at is not null and gone_at is null
            union all select 'failures', (select workspace from sessions where id = session_id), reason, null
            from generations where failed and ended_at > now() - $1::interval
        ) objects (object_type, workspace, state, entered_at) group by 1, 2, 3""",
        failure_window,
    )
    return [ObjectCount(*row) for row in rows]


async def list_generation_transitions(db: Database, window: timedelta) -> list[GenerationTransition]:
    """Returns the transitions that occurred within the last `window`, oldest first."""
    rows = await db.fetch_rows(
        """select transition.kind, occurred_at, session.workspace, session.id, session.name, number, sandbox_id,
            extract(epoch from occurred_at - opened_at)::float8, failed, recent.reason
        from (
            select * from generations where ended_at is null and greatest(opened_at, ready_at) > now() - $1::interval
            union all select * from generations where ended_at > now() - $1::interval
        ) recent, lateral (select * from sessions where id = recent.session_id limit 1) session, lateral (
            values ('opened', opened_at), ('ready', ready_at), ('ended', ended_at)) transition (kind, occurred_at)
        where occurred_at > now() - $1::interval order by occurred_at, number""",
        window,
    )
    return [GenerationTransition(*row) for row in rows]
