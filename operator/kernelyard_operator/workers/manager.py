"""Runs one SessionWorker for each session that is assigned to this replica."""

import asyncio
from uuid import UUID

from kernelyard_operator.sidecar_connector import SidecarConnector
from kernelyard_operator.workers.session_worker import SessionWorker
from kernelyard_store.db.database import Database
from kernelyard_store.util.internal_errors import report_internal_error
from kernelyard_store.workers.replicas import HeartbeatResult, list_assigned_session_ids


class WorkerManager:
    def __init__(self, db: Database, connector: SidecarConnector, replica_id: UUID, tasks: asyncio.TaskGroup) -> None:
        self._db, self._connector, self._replica_id, self._tasks = db, connector, replica_id, tasks
        self.workers: dict[UUID, SessionWorker] = {}

    def wake_worker(self, session_id: UUID) -> None:
        if session_id in self.workers:
            self.workers[session_id].wakeup_event.set()
        else:
            worker = self.workers[session_id] = SessionWorker(self._db, self._connector, self._replica_id, session_id)
            self._tasks.create_task(self._run_worker(session_id, worker), name=f"worker {session_id}")

    async def sync_workers(self, heartbeat: HeartbeatResult) -> None:
        """Wakes the workers that a heartbeat shows to have pending work, in case their notifications were lost."""
        for session_id in heartbeat.pending_session_ids:
            self.wake_worker(session_id)
        if heartbeat.session_count != len(self.workers):
            for session_id in await list_assigned_session_ids(self._db, self._replica_id) ^ self.workers.keys():
                self.wake_worker(session_id)

    async def _run_worker(self, session_id: UUID, worker: SessionWorker) -> None:
        try:
            await worker.run_session()
        except Exception as error:
            # One session's error must not stop the replica. The next heartbeat starts a new worker for the session.
            report_internal_error("worker", error, session=session_id)
        finally:
            del self.workers[session_id]
