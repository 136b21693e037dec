"""Emits a session's warnings as Kubernetes Events on its RuntimeSession."""

from kernelyard_operator.cluster import status
from kernelyard_operator.cluster.kinds import SESSIONS
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_store.sessions.models import SessionWarning

# The workspace, the session's name, the reason and the message.
WarningKey = tuple[str, str, str, str]


class WarningEventController:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.queue: WorkQueue[WarningKey] = WorkQueue("warnings", self.reconcile, concurrency=1)

    def enqueue_warnings(self, rows: list[SessionWarning]) -> None:
        for row in rows:
            self.queue.add_key((row.workspace, row.session_name, row.warning.reason, row.warning.message))

    async def enqueue_all(self) -> None:
        """Does nothing. A warning that gets no Event is still in the session's event stream."""

    async def reconcile(self, key: WarningKey) -> None:
        workspace, name, reason, message = key
        if obj := self._context.kube_client.get_cached(SESSIONS, workspace, name):
            await self._context.rate_limiter.acquire_permits()
            await status.emit_event(self._context.kube_client, SESSIONS, obj, reason, message, is_warning=True)
