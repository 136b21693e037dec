"""Operator replicas. A replica has one lease, which covers all sessions that are assigned to it."""

from uuid import UUID

import msgspec

from kernelyard_store.db.database import Database


class HeartbeatResult(msgspec.Struct):
    # None unless this replica is the leader.
    leader_epoch: int | None
    # The number of sessions that are assigned to this replica.
    session_count: int
    # The sessions with changes that their workers have not read. This wakes their workers if a notification was lost.
    pending_session_ids: list[UUID]


async def record_replica_heartbeat(
    db: Database, replica_id: UUID, *, address: str, lease_seconds: float
) -> HeartbeatResult:
    """Renews the replica's lease, and takes over the leadership and its share of sessions from expired replicas."""
    result = await db.call_routine(
        "record_replica_heartbeat", replica_id=replica_id, address=address, lease_seconds=lease_seconds
    )
    return msgspec.convert(result, HeartbeatResult)


async def deregister_replica(db: Database, replica_id: UUID) -> None:
    """Ends the replica's lease, so that other replicas take over without waiting for it to expire."""
    await db.call_routine("deregister_replica", replica_id=replica_id)


async def list_assigned_session_ids(db: Database, replica_id: UUID) -> set[UUID]:
    return {row["id"] for row in await db.fetch_rows("select id from sessions where worker_id = $1", replica_id)}
