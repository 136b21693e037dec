"""Stops this installation's sandboxes that have no live row. It never deletes a volume.

Orphans come from a former leader's delayed request, or from restoring a backup that predates the sandbox.
"""

import logging
from datetime import UTC, datetime, timedelta

from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_operator.errors import ProviderError
from kernelyard_store.compute.sandboxes import find_orphan_sandboxes

log = logging.getLogger(__name__)


class OrphanSandboxCollector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.queue: WorkQueue[tuple[str, str]] = WorkQueue("orphan_sandboxes", self.reconcile, concurrency=2)

    async def enqueue_all(self) -> None:
        for provider in self._context.providers:
            for workspace in self._context.accessible_workspaces:
                self.queue.add_key((provider, workspace))

    async def reconcile(self, key: tuple[str, str]) -> None:
        provider_name, workspace = key
        if workspace in self._context.forbidden_workspaces:
            return
        provider = self._context.providers[provider_name]
        cutoff = datetime.now(UTC) - timedelta(seconds=self._context.settings.orphan_seconds)
        try:
            # List before reading the rows. A row is committed before its sandbox is created, so a new sandbox is never
            # mistaken for an orphan.
            sandbox_ids = [
                listing.id for listing in await provider.list_sandboxes(workspace) if listing.created_at < cutoff
            ]
        except ProviderError as error:
            log.warning("cannot list sandboxes: %s", error, extra={"workspace": workspace, "provider": provider_name})
            return
        for orphan_id in await find_orphan_sandboxes(self._context.db, sandbox_ids):
            log_fields = {"workspace": workspace, "provider": provider_name, "sandbox": orphan_id}
            log.warning("stopping an orphan sandbox", extra=log_fields)
            with isolate_internal_errors(CONTROLLER, controller=self.queue.name, **log_fields):
                try:
                    await provider.stop_sandbox(workspace, orphan_id)
                except ProviderError as error:
                    log.warning("cannot stop an orphan sandbox yet: %s", error, extra=log_fields)
