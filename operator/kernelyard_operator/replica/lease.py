"""Renews this replica's lease, and runs the controllers while the replica is the leader."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any
from uuid import UUID

from kernelyard_operator import metrics
from kernelyard_operator.error_handling import CONTROLLER, REPLICA, is_internal_error, isolate_internal_errors
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.workers.manager import WorkerManager
from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.util.internal_errors import report_internal_error
from kernelyard_store.util.tasks import wait_for_event
from kernelyard_store.workers.replicas import record_replica_heartbeat

log = logging.getLogger(__name__)

_HEARTBEATS_PER_LEASE = 6
_RESTART_SECONDS = 2


class Replica:
    def __init__(
        self,
        settings: OperatorSettings,
        db: Database,
        replica_id: UUID,
        address: str,
        worker_manager: WorkerManager,
        run_leader: Callable[[int], Coroutine[Any, Any, None]],
    ) -> None:
        """`db` must be a dedicated pool, so that busy workers cannot delay a heartbeat.

        `run_leader` runs the controllers, and takes the leader epoch.
        """
        self.wakeup_event = asyncio.Event()
        self.renewed_at = float("-inf")
        self._settings, self._db, self._replica_id, self._address = settings, db, replica_id, address
        self._worker_manager, self._run_leader = worker_manager, run_leader
        self._epoch: int | None = None
        self._leader_task: asyncio.Task[None] | None = None
        metrics.DATABASE_UP.set_function(lambda: self.has_lease)
        metrics.LEADER.set_function(lambda: self._epoch is not None)
        metrics.WORKER_SESSIONS.set_function(lambda: len(worker_manager.workers))

    @property
    def has_lease(self) -> bool:
        return time.monotonic() - self.renewed_at < self._settings.lease_seconds

    async def run_heartbeat_loop(self) -> None:
        try:
            while True:
                await self._send_heartbeat()
                await wait_for_event(self.wakeup_event, self._settings.lease_seconds / _HEARTBEATS_PER_LEASE)
        finally:
            await self._set_leader_epoch(None)

    async def _send_heartbeat(self) -> None:
        started_at = time.monotonic()
        try:
            with isolate_internal_errors(REPLICA):
                heartbeat = await record_replica_heartbeat(
                    self._db, self._replica_id, address=self._address, lease_seconds=self._settings.lease_seconds
                )
                self.renewed_at = started_at
                await self._set_leader_epoch(heartbeat.leader_epoch)
                await self._worker_manager.sync_workers(heartbeat)
        except DatabaseUnavailableError as error:
            log.warning("cannot renew the lease, because the database is unavailable: %s", error)
        if self.renewed_at != started_at and not self.has_lease:
            await self._set_leader_epoch(None)

    async def _set_leader_epoch(self, epoch: int | None) -> None:
        """Restarts the controllers if `epoch` has changed. None means that this replica is not the leader."""
        if epoch == self._epoch:
            return
        if self._leader_task is not None:
            self._leader_task.cancel()
            await asyncio.wait([self._leader_task])
        self._epoch = epoch
        self._leader_task = None if epoch is None else asyncio.create_task(self._run_leader_loop(epoch), name="lead")
        log.info("following" if epoch is None else "leading", extra={"epoch": epoch})

    async def _run_leader_loop(self, epoch: int) -> None:
        while True:
            try:
                await self._run_leader(epoch)
            except Exception as error:
                metrics.RECONCILE_ERRORS.labels("leader").inc()
                if is_internal_error(error):
                    report_internal_error(CONTROLLER, error, controller="leader")
                log.warning("the controllers failed and will restart: %r", error)
            await asyncio.sleep(_RESTART_SECONDS)
