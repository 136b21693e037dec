"""Deletes the Execution resources whose code and output were erased, since a resource holds a copy of both."""

from datetime import datetime, timedelta

from kernelyard_operator.cluster.kinds import EXECUTIONS
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_store.executions import erasure
from kernelyard_store.executions.erasure import ErasedResource

_POLL_SECONDS = 2
_MAX_CLOCK_SKEW = timedelta(seconds=5)


class ErasedResourceController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.queue: WorkQueue[ErasedResource | None] = WorkQueue("erasure", self.reconcile, concurrency=2)

    async def enqueue_all(self) -> None:
        self.queue.add_key(None)

    async def reconcile(self, resource: ErasedResource | None) -> float | None:
        """The key None lists the erased resources and enqueues each of them."""
        db, kube_client = self._context.db, self._context.kube_client
        if resource is None:
            for erased_resource in await erasure.list_erased_resources(db, self._context.settings.workspaces):
                self.queue.add_key(erased_resource)
            return _POLL_SECONDS
        await self._context.rate_limiter.acquire_permits()
        if current := await kube_client.fetch_object(EXECUTIONS, resource.workspace, resource.name):
            created_at = datetime.fromisoformat(current["metadata"]["creationTimestamp"])
            # A resource that was created after the erasure is a new one that its author applied, and is kept.
            if created_at < resource.erased_at + _MAX_CLOCK_SKEW:
                await kube_client.delete_object(EXECUTIONS, current)
        await erasure.confirm_resource_erased(db, resource)
        return None
