"""A worker's assignment to a session, and its writes, which are fenced by generation and epoch."""

from collections.abc import Collection
from uuid import UUID

import msgspec

from kernelyard_store.db.database import Database
from kernelyard_store.workers.models import Assignment, DispatchBatch, ValidatedRecord


async def read_assignment(db: Database, session_id: UUID, *, replica_id: UUID) -> Assignment | None:
    """Clears the session's `needs_worker` flag.

    Returns None unless the session has a live generation that is assigned to the replica.
    """
    result = await db.call_routine("read_assignment", session_id=session_id, replica_id=replica_id)
    return None if result is None else msgspec.convert(result, Assignment)


async def increment_epoch(db: Database, session_id: UUID, *, replica_id: UUID) -> None:
    """Invalidates the replica's earlier leases on the session, including their writes that are still in flight."""
    query = "update sessions set epoch = epoch + 1 where id = $1 and worker_id = $2"
    await db.fetch_rows(query, session_id, replica_id)


async def abort_generation(
    db: Database, session_id: UUID, *, replica_id: UUID, generation: int | None, message: str
) -> None:
    """Ends `generation` with the reason InternalError, if it is assigned to the replica.

    If `generation` is None, it ends the live generation.
    """
    await db.call_routine(
        "abort_generation", session_id=session_id, replica_id=replica_id, generation=generation, message=message
    )


class GenerationLease:
    """Writes to one generation. Every method raises StaleLeaseError once the generation or the epoch has changed."""

    def __init__(self, db: Database, replica_id: UUID, assignment: Assignment) -> None:
        self._db = db
        self._fencing_arguments = {
            "session_id": assignment.session_id,
            "replica_id": replica_id,
            "generation": assignment.generation,
            "epoch": assignment.epoch,
        }

    async def mark_reachable(self, boot_id: str) -> None:
        await self._set_reachability(boot_id=boot_id)

    async def mark_unreachable(self) -> None:
        await self._set_reachability(boot_id=None)

    async def _set_reachability(self, *, boot_id: str | None) -> None:
        await self._db.call_routine("set_reachability", **self._fencing_arguments, boot_id=boot_id)

    async def dispatch_executions(
        self, *, last_record: int, sent_position: int, sent_answer_ids: Collection[UUID] = ()
    ) -> DispatchBatch:
        """Commits the dispatch of the next queued executions, and returns what has not been sent on this connection.

        `last_record` is the sequence number of the last committed record. `sent_position` is the position of the last
        execution that was sent on this connection, or 0.
        """
        result = await self._db.call_routine(
            "dispatch_executions",
            **self._fencing_arguments,
            last_record=last_record,
            sent_position=sent_position,
            sent_answer_ids=list(sent_answer_ids),
        )
        return msgspec.convert(result, DispatchBatch)

    async def commit_records(self, *, last_record: int, records: list[ValidatedRecord]) -> bool:
        """Commits the records that follow sequence number `last_record`. Returns whether executions await dispatch."""
        kinds, execution_ids, bodies, sizes = zip(*records, strict=True)
        has_undispatched: bool = await self._db.call_routine(
            "commit_records",
            **self._fencing_arguments,
            last_record=last_record,
            kinds=kinds,
            execution_ids=execution_ids,
            bodies=bodies,
            sizes=sizes,
        )
        return has_undispatched

    async def record_background_activity(self, *, cause: str) -> None:
        """Postpones culling because a thread or a child process is active."""
        await self._db.call_routine("record_background_activity", **self._fencing_arguments, cause=cause)

    async def record_kernel_failure(self, *, reason: str, message: str) -> None:
        """Ends the generation, unless a relay operation needs its sandbox."""
        await self._db.call_routine("record_kernel_failure", **self._fencing_arguments, reason=reason, message=message)

    async def fail_generation(
        self,
        *,
        reason: str,
        message: str,
        evidence: str | None = None,
        unstarted_ids: list[UUID] | None = None,
        is_truncated: bool = False,
    ) -> None:
        """Dispatched executions end as Lost, except `unstarted_ids`, which the sidecar confirms it never started."""
        await self._db.call_routine(
            "fail_generation",
            **self._fencing_arguments,
            reason=reason,
            message=message,
            evidence=evidence,
            unstarted_ids=unstarted_ids or [],
            is_truncated=is_truncated,
        )
