"""Mirrors a bounded number of each session's API executions as resources, without code or output."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from kernelyard_operator.cluster import status
from kernelyard_operator.cluster.crds import is_uninstalling
from kernelyard_operator.cluster.kinds import (
    EXECUTIONS,
    FINALIZER,
    SESSION_LABEL,
    KubeObject,
    NamespacedName,
    has_finalizer,
    is_deleting,
)
from kernelyard_operator.controllers.resources.execution_index import (
    ExecutionIndex,
    build_conditions,
    build_execution_status,
)
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.executions.queries import list_busy_sessions
from kernelyard_store.executions.resources import list_executions_to_mirror
from kernelyard_store.executions.submission import cancel_execution
from kernelyard_store.models import Caller

_REPAIR_DELAY_SECONDS = 5
# An execution is mirrored only once it is this old. The mirror of a younger one would be outdated at once.
_MIN_AGE = timedelta(seconds=1)


def _build_manifest(row: ExecutionSummary) -> KubeObject:
    metadata = {"labels": {SESSION_LABEL: row.session}, "finalizers": [] if row.ended_at else [FINALIZER]}
    spec = {"session": row.session, "mirrorOf": str(row.id)}
    return EXECUTIONS.build_object(row.workspace, f"{row.session}-{row.id.hex[-12:]}", metadata, spec=spec)


class ExecutionMirrorController:
    def __init__(self, context: Context) -> None:
        self._context, self._db, self._kube_client = context, context.db, context.kube_client
        self.queue: WorkQueue[NamespacedName] = WorkQueue("execution_mirrors", self.reconcile, concurrency=2)
        self._index = ExecutionIndex(context.kube_client)
        # The end times of executions whose mirrors were deleted with kubectl. They are not mirrored again.
        self._deleted_mirrors: dict[UUID, datetime] = {}
        context.kube_client.add_listener(EXECUTIONS, self._handle_resource_change)

    def _handle_resource_change(self, obj: KubeObject, is_deleted: bool) -> None:
        if "mirrorOf" in obj["spec"]:
            # A cancel request is handled at once. Most other events come from this controller's own deletions.
            is_cancel_request = (
                not is_deleted and has_finalizer(obj) and (is_deleting(obj) or obj["spec"].get("cancel"))
            )
            self.queue.add_key(
                self._index.update_entry(obj, is_deleted), 0 if is_cancel_request else _REPAIR_DELAY_SECONDS
            )

    def _get_cutoff_time(self) -> datetime:
        """Returns the time before which ended executions are no longer mirrored."""
        return datetime.now(UTC) - timedelta(seconds=self._context.settings.mirror_seconds)

    async def enqueue_all(self) -> None:
        self._deleted_mirrors = {
            key: ended_at for key, ended_at in self._deleted_mirrors.items() if ended_at > self._get_cutoff_time()
        }
        for key in {*self._index.list_sessions(), *await list_busy_sessions(self._db)}:
            self.queue.add_key(key)

    async def reconcile(self, key: NamespacedName) -> float | None:
        max_created_at = datetime.now(UTC) - _MIN_AGE
        rows = await list_executions_to_mirror(
            self._db, *key, max_count=self._context.settings.mirror_executions, ended_after=self._get_cutoff_time()
        )
        desired_rows = {str(row.id): row for row in rows if row.id not in self._deleted_mirrors}
        for obj in self._index.list_resources(key):
            if row := desired_rows.pop(obj["spec"].get("mirrorOf"), None):
                await self._sync_mirror(obj, row)
            else:
                await self._context.rate_limiter.acquire_permits(2)
                await self._kube_client.delete_object(
                    EXECUTIONS, await self._kube_client.remove_finalizer(EXECUTIONS, obj)
                )
        requeue_delays = [(row.ended_at - self._get_cutoff_time()).total_seconds() + 1 for row in rows if row.ended_at]
        for row in desired_rows.values():
            if row.created_at > max_created_at:
                requeue_delays.append(_MIN_AGE.total_seconds())
                continue
            await self._context.rate_limiter.acquire_permits()
            manifest = _build_manifest(row)
            cached_obj = self._kube_client.get_cached(EXECUTIONS, key[0], manifest["metadata"]["name"])
            obj = cached_obj or await self._kube_client.create_object(EXECUTIONS, manifest)
            self._index.update_entry(obj)
            await self._sync_mirror(obj, row)
        return min(requeue_delays, default=None)

    async def _sync_mirror(self, obj: KubeObject, row: ExecutionSummary) -> None:
        """Applies a cancel request from `obj` to the row, and writes the row's status and finalizer to `obj`."""
        is_unfinished = row.ended_at is None
        if is_deleting(obj) and await is_uninstalling(self._kube_client, EXECUTIONS):
            await self._kube_client.remove_finalizer(EXECUTIONS, obj)
            return
        if is_unfinished and (is_deleting(obj) or obj["spec"].get("cancel")) and not row.cancel_requested:
            await cancel_execution(self._db, Caller.for_kubectl(row.workspace), row.id)
        if is_deleting(obj) and row.ended_at:
            self._deleted_mirrors[row.id] = row.ended_at
        execution_status = build_execution_status(row)
        if patch := status.build_status_patch(obj, execution_status, **build_conditions(execution_status)):
            await self._context.rate_limiter.acquire_permits()
            obj = await self._kube_client.patch_object(EXECUTIONS, obj, patch, "/status")
        if has_finalizer(obj) != is_unfinished and not (is_unfinished and is_deleting(obj)):
            await self._context.rate_limiter.acquire_permits()
            await self._kube_client.set_finalizer(EXECUTIONS, obj, is_present=is_unfinished)
