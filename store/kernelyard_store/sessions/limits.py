"""A session's effective limits, from the profile spec that its latest generation started with."""

from typing import Any
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database
from kernelyard_store.models import MAX_CODE_BYTES


class SessionLimits(BaseModel):
    provider: str = Field(description="The local provider enforces neither resources nor egress.")
    resources: dict[str, Any] = Field(description="Requests and limits, as in a pod.")
    storage: dict[str, Any]
    egress: dict[str, Any] | None = Field(description="The profile's current egress rules.")
    max_code_bytes: int = MAX_CODE_BYTES
    max_output_bytes: int
    idle_timeout_seconds: float
    max_lifetime_seconds: float | None
    lease_seconds: float | None


async def find_session_limits(db: Database, session_id: UUID) -> SessionLimits | None:
    """Returns None if the session has never had a generation and its profile has been deleted."""
    rows = await db.fetch_rows(
        """select coalesce(sandboxes.spec, profiles.spec), profiles.spec->'egress',
            extract(epoch from least(
                coalesce(sessions.idle_timeout, default_idle_timeout), generations.max_idle_timeout))::float8,
            extract(epoch from lease)::float8
        from sessions left join profiles on (profiles.workspace, profiles.name) = (sessions.workspace, sessions.profile)
        left join generations on (generations.session_id, number) = (sessions.id, sessions.generation)
        left join sandboxes on sandboxes.id = sandbox_id
        where sessions.id = $1 and coalesce(sandboxes.spec, profiles.spec) is not null""",
        session_id,
    )
    if not rows:
        return None
    spec, current_egress, idle_timeout_seconds, lease_seconds = rows[0]
    return SessionLimits(
        provider=spec["provider"],
        resources=spec["resources"],
        storage=spec["storage"],
        egress=spec.get("egress") if current_egress is None else current_egress,
        max_output_bytes=spec["maxOutputBytes"],
        idle_timeout_seconds=idle_timeout_seconds or spec["timeouts"]["idle"],
        max_lifetime_seconds=spec["timeouts"]["maxLifetime"],
        lease_seconds=lease_seconds,
    )
