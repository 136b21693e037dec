"""Single-use tickets for relay and terminal connections. Both ends use the database, so they share no other secret."""

import hashlib
from datetime import datetime
from typing import Literal
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.sessions.relay import RelayTarget

TicketAudience = Literal["relay", "terminal"]


def _hash_ticket(ticket: str) -> bytes:
    return hashlib.sha256(ticket.encode(errors="replace")).digest()


async def issue_ticket(
    db: Database, ticket: str, *, audience: TicketAudience, target: RelayTarget, payload: str, lifetime_seconds: float
) -> datetime:
    """Stores the hash of `ticket`, and returns its expiry time."""
    expires_at: datetime = await db.call_routine(
        "issue_ticket",
        hash=_hash_ticket(ticket),
        audience=audience,
        session_id=target.session_id,
        generation=target.generation,
        payload=payload,
        lifetime_seconds=lifetime_seconds,
    )
    return expires_at


async def redeem_ticket(db: Database, ticket: str, *, audience: TicketAudience) -> tuple[RelayTarget, str] | None:
    """Deletes the ticket, and returns its target and payload. Returns None if it is unknown, expired or used."""
    result = await db.call_routine("redeem_ticket", hash=_hash_ticket(ticket), audience=audience)
    return (RelayTarget(UUID(result["session_id"]), result["generation"]), result["payload"]) if result else None
