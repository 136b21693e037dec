"""Enforces the sessions' deadlines. It needs only Postgres, so it keeps working while Kubernetes is unavailable."""

from kernelyard_operator.controllers.maintenance.warning_events import WarningEventController
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_store.sessions import deadlines


class DeadlineController:
    def __init__(self, context: Context, warnings: WarningEventController) -> None:
        self._context, self._warnings = context, warnings
        self.queue: WorkQueue[None] = WorkQueue("deadlines", self.reconcile, concurrency=1)
        self.queue.add_key(None)

    async def enqueue_all(self) -> None:
        """Does nothing, because `reconcile` requeues itself."""

    async def reconcile(self, key: None) -> float:
        self._warnings.enqueue_warnings(await deadlines.enforce_all_deadlines(self._context.db))
        return deadlines.HEARTBEAT_INTERVAL_SECONDS / 2
