"""Prunes idempotency keys, and applies `keep_history_seconds` and `keep_stopped_seconds`."""

from kernelyard_operator.controllers.maintenance.warning_events import WarningEventController
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_store.maintenance.retention import delete_expired_sessions, prune_history, prune_idempotency_keys

_BATCH_DELAY_SECONDS = 0.1


class RetentionController:
    def __init__(self, context: Context, warnings: WarningEventController) -> None:
        self._context, self._warnings = context, warnings
        self.queue: WorkQueue[None] = WorkQueue("retention", self.reconcile, concurrency=1)

    async def enqueue_all(self) -> None:
        self.queue.add_key(None)

    async def reconcile(self, key: None) -> float | None:
        db, settings = self._context.db, self._context.settings
        has_more_rows = False
        with isolate_internal_errors(CONTROLLER, controller=self.queue.name):
            has_more_rows |= await prune_idempotency_keys(db)
        if settings.keep_history_seconds is not None:
            for workspace in settings.workspaces:
                with isolate_internal_errors(CONTROLLER, controller=self.queue.name, workspace=workspace):
                    has_more_rows |= await prune_history(db, workspace, retention_seconds=settings.keep_history_seconds)
        if not has_more_rows:
            self._warnings.enqueue_warnings(
                await delete_expired_sessions(db, retention_seconds=settings.keep_stopped_seconds)
            )
        return _BATCH_DELAY_SECONDS if has_more_rows else None
