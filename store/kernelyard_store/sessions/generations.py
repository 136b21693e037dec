"""Reads a session's generations. Each generation is the lifetime of one kernel in one sandbox."""

from datetime import datetime
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database


class Generation(BaseModel):
    number: int
    sandbox_id: UUID
    provider: str
    image: str | None
    opened_at: datetime
    ready_at: datetime | None
    expires_at: datetime | None
    ended_at: datetime | None
    failed: bool
    reason: str | None
    message: str | None
    evidence: str | None = Field(description="What the sandbox sent with a ProtocolViolation or an InternalError.")
    refused_messages: dict[str, int] = Field(description="The number of kernel messages that were dropped, by cause.")


async def list_generations(db: Database, session_id: UUID, before_number: int | None, limit: int) -> list[Generation]:
    """Returns the session's generations, newest first."""
    rows = await db.fetch_rows(
        """select generations.*, spec->>'provider' as provider, spec->>'image' as image
        from generations join sandboxes on sandboxes.id = sandbox_id
        where generations.session_id = $1 and number < $2::bigint order by number desc limit $3""",
        session_id,
        2**31 if before_number is None else before_number,
        limit,
    )
    return [Generation(**row) for row in rows]
