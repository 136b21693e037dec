"""Enqueues controller keys when rows change: on a Postgres notification, and by polling in case one is lost."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from uuid import UUID

from kernelyard_operator.cluster.kinds import NamespacedName
from kernelyard_operator.controllers.resources.executions import ExecutionController
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.debounce import MirrorDebouncer
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_store.db import notifications
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.executions.queries import find_execution_summary
from kernelyard_store.maintenance import row_versions
from kernelyard_store.sessions.queries import find_session_by_id

CHANNELS = (
    notifications.SESSION_CHANNEL,
    notifications.RESOURCE_EXECUTION_CHANNEL,
    notifications.SANDBOX_CHANNEL,
    notifications.SANDBOX_CLAIMED_CHANNEL,
    notifications.VOLUME_CHANNEL,
)
# Changes to a session within this delay are combined into one write to its resource.
_MIRROR_DELAY_SECONDS = 0.5
# A claimed sandbox only needs new labels. Relabelling is delayed so that it does not slow the session's first
# execution.
_CLAIM_DELAY_SECONDS = 0.1
_POLL_SECONDS = 2


class DatabaseEventSource:
    def __init__(
        self,
        context: Context,
        *,
        sandbox_queue: WorkQueue[UUID],
        volume_queue: WorkQueue[UUID],
        session_queue: WorkQueue[NamespacedName],
        mirror_queue: WorkQueue[NamespacedName],
        execution_controller: ExecutionController,
    ) -> None:
        self._db, self._workspaces = context.db, context.settings.workspaces
        self._sandbox_queue, self._volume_queue = sandbox_queue, volume_queue
        self._session_queue, self._mirror_queue = session_queue, mirror_queue
        self._execution_controller, self._debouncer = execution_controller, MirrorDebouncer()
        self._changed_sessions: WorkQueue[str] = WorkQueue("session_notifications", self._handle_session_change)
        self._changed_executions: WorkQueue[str] = WorkQueue("execution_notifications", self._handle_execution_change)
        self.queues = (self._changed_sessions, self._changed_executions)
        self._known_versions = row_versions.RowVersions({}, {}, {})

    @contextmanager
    def subscribe_channels(self, listener: notifications.NotificationListener) -> Iterator[None]:
        callbacks: dict[str, Callable[[str], None]] = {
            notifications.SESSION_CHANNEL: lambda key: self._changed_sessions.add_key(key, _MIRROR_DELAY_SECONDS),
            notifications.RESOURCE_EXECUTION_CHANNEL: self._changed_executions.add_key,
            notifications.SANDBOX_CHANNEL: lambda key: self._sandbox_queue.add_key(UUID(key)),
            notifications.SANDBOX_CLAIMED_CHANNEL: lambda key: self._sandbox_queue.add_key(
                UUID(key), _CLAIM_DELAY_SECONDS
            ),
            notifications.VOLUME_CHANNEL: lambda key: self._volume_queue.add_key(UUID(key)),
        }
        with ExitStack() as stack:
            for channel, callback in callbacks.items():
                stack.enter_context(listener.subscribe_callback(channel, callback))
            yield

    async def load_row_versions(self) -> None:
        """Records the row versions that polling starts from.

        Call it before the first resync, which covers earlier changes.
        """
        self._known_versions = await row_versions.read_row_versions(self._db)

    async def run_poll_loop(self) -> None:
        """Always runs, because a LISTEN through a connection pooler can receive nothing without any error."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(DatabaseUnavailableError), isolate_internal_errors(CONTROLLER, controller="poll"):
                versions = await row_versions.read_row_versions(self._db)
                for key, _ in versions.sessions.items() ^ self._known_versions.sessions.items():
                    self._changed_sessions.add_key(key, _MIRROR_DELAY_SECONDS)
                for key, _ in versions.sandboxes.items() - self._known_versions.sandboxes.items():
                    self._sandbox_queue.add_key(UUID(key))
                for key, _ in versions.volumes.items() - self._known_versions.volumes.items():
                    self._volume_queue.add_key(UUID(key))
                self._known_versions = versions

    async def _handle_session_change(self, session_id: str) -> float | None:
        row = await find_session_by_id(self._db, UUID(session_id))
        if row is None or row.workspace not in self._workspaces:
            return None
        if self._debouncer.should_defer(row):
            return _MIRROR_DELAY_SECONDS
        if row.deleted_at is None:
            # Record the version, so that the next poll does not enqueue this change again.
            self._known_versions.sessions[session_id] = row.last_event
        key = (row.workspace, row.name)
        self._session_queue.add_key(key)
        self._mirror_queue.add_key(key, _MIRROR_DELAY_SECONDS)
        self._execution_controller.enqueue_if_indexed(key)
        return None

    async def _handle_execution_change(self, execution_id: str) -> None:
        if row := await find_execution_summary(self._db, UUID(execution_id)):
            self._execution_controller.queue.add_key((row.workspace, row.session))
