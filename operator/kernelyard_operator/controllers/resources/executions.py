"""Submits each Execution resource to the database exactly once, in creation order, and writes its status."""

import hashlib
from datetime import UTC, datetime

from pydantic import ValidationError

from kernelyard_crds.common import format_duration
from kernelyard_crds.execution import ExecutionSpec, ExecutionStatus
from kernelyard_operator.cluster import status
from kernelyard_operator.cluster.cached_client import get_resource_version
from kernelyard_operator.cluster.crds import is_uninstalling
from kernelyard_operator.cluster.kinds import (
    EXECUTIONS,
    FINALIZER,
    KubeObject,
    NamespacedName,
    get_namespaced_name,
    has_finalizer,
    is_deleting,
)
from kernelyard_operator.controllers.resources.execution_index import (
    UNFINISHED_PHASES,
    ExecutionIndex,
    build_conditions,
    build_execution_status,
)
from kernelyard_operator.controllers.runtime.context import Context, convert_validation_error
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import (
    CONTROLLER,
    INTERNAL_ERROR_REASON,
    RetryCounter,
    format_internal_error,
    is_internal_error,
    isolate_internal_errors,
)
from kernelyard_store.access import audit
from kernelyard_store.errors import ConflictError, GoneError, InternalServerError, RequestError
from kernelyard_store.executions.contents import get_execution, read_output_tail
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.executions.resources import (
    find_resource_execution,
    get_resource_executions,
    list_unfinished_resource_executions,
)
from kernelyard_store.executions.submission import cancel_execution, submit_resource_execution
from kernelyard_store.models import Caller
from kernelyard_store.sessions.queries import get_session
from kernelyard_store.util.internal_errors import report_internal_error

_MAX_OUTPUT_CHARACTERS = 4096
# The first status write is delayed by this long, so that a fast execution needs one write instead of three.
_FIRST_STATUS_DELAY_SECONDS = 0.2
_ADMISSION_RETRY_SECONDS = 1.0
_RETRYABLE_REASONS = ("SessionNotFound", "SessionPaused")


def _build_internal_error(log_key: str) -> RequestError:
    return InternalServerError(INTERNAL_ERROR_REASON, format_internal_error("admit the Execution", log_key))


class ExecutionController:
    def __init__(self, context: Context) -> None:
        self._context, self._db, self._kube_client = context, context.db, context.kube_client
        self.queue: WorkQueue[NamespacedName] = WorkQueue(
            "executions", self.reconcile, concurrency=8, record_failure=self._record_failure
        )
        # Keyed by the resource's UID.
        self._retry_counter: RetryCounter[str] = RetryCounter()
        self._index = ExecutionIndex(context.kube_client)
        # By UID, the resourceVersion at which a finished resource needed no further change.
        self._finalized_versions: dict[str, int] = {}
        context.kube_client.add_listener(EXECUTIONS, self._handle_resource_change)

    def _handle_resource_change(self, obj: KubeObject, is_deleted: bool) -> None:
        if "code" in obj["spec"]:
            self._finalized_versions.pop(obj["metadata"]["uid"], None)
            if is_deleted:
                self._retry_counter.reset_count(obj["metadata"]["uid"])
            self.queue.add_key(self._index.update_entry(obj, is_deleted))

    def enqueue_if_indexed(self, key: NamespacedName) -> None:
        if self._index.list_resources(key):
            self.queue.add_key(key)

    async def enqueue_all(self) -> None:
        for key in self._index.list_sessions():
            self.queue.add_key(key)
        for row in await list_unfinished_resource_executions(self._db):
            self.queue.add_key((row.workspace, row.session))

    async def reconcile(self, key: NamespacedName) -> float | None:
        resources = [
            obj
            for obj in self._index.list_resources(key)
            if self._finalized_versions.get(obj["metadata"]["uid"]) != get_resource_version(obj)
        ]
        rows = await get_resource_executions(self._db, *key, [obj["metadata"]["name"] for obj in resources])
        delays: list[float | None] = []
        blocking_error, is_admission_blocked = None, False
        for obj in resources:
            uid, name = obj["metadata"]["uid"], obj["metadata"]["name"]
            row = rows.pop(name, None)
            needs_admission = row is None and not is_deleting(obj)
            if needs_admission and is_admission_blocked:
                continue
            try:
                delay, blocking_error = await self._reconcile_resource(obj, row, blocking_error)
                delays.append(delay)
                self._retry_counter.reset_count(uid)
            except Exception as error:
                if not is_internal_error(error):
                    raise
                report_internal_error(CONTROLLER, error, controller=self.queue.name, key=f"{key[0]}/{name}")
                # Later Executions must not overtake one whose admission will be retried.
                is_admission_blocked |= needs_admission and not self._retry_counter.is_exhausted(uid)
                delay = self._retry_counter.record_error(uid)
                # After the last attempt, requeue at once. The next reconciliation fails the Execution unless that
                # attempt committed its row.
                delays.append(0 if is_admission_blocked and self._retry_counter.is_exhausted(uid) else delay)
        for name, row in rows.items():
            with isolate_internal_errors(CONTROLLER, controller=self.queue.name, key=f"{key[0]}/{name}"):
                if await self._kube_client.get_object(EXECUTIONS, key[0], name) is None:
                    await self._recreate_resource(name, row)
        return min((delay for delay in delays if delay is not None), default=None)

    async def _reconcile_resource(
        self, obj: KubeObject, row: ExecutionSummary | None, blocking_error: RequestError | None
    ) -> tuple[float | None, RequestError | None]:
        """Returns the requeue delay, and the cause for which the session's later Executions must wait."""
        try:
            if row is None and not is_deleting(obj):
                obj, row = await self._admit_resource(obj, blocking_error)
            return await self._sync_resource(obj, row), blocking_error
        except RequestError as rejection:
            # If one Execution waits for its session, later ones must wait too. Otherwise they would run first if the
            # session were created during this loop.
            return await self._reject_resource(
                obj, rejection
            ), rejection if rejection.reason in _RETRYABLE_REASONS else blocking_error

    async def _record_failure(self, key: NamespacedName) -> None:
        """Fails the Executions that were never admitted, after repeated errors in reading the session's rows.

        An unfinished Execution that has no finalizer and no id was never admitted.
        """
        for obj in self._index.list_resources(key):
            current_status = obj.get("status", {})
            if (
                not has_finalizer(obj)
                and "id" not in current_status
                and current_status.get("phase") in UNFINISHED_PHASES
            ):
                await self._reject_resource(obj, _build_internal_error(key[1]))

    async def _admit_resource(
        self, obj: KubeObject, blocking_error: RequestError | None
    ) -> tuple[KubeObject, ExecutionSummary | None]:
        """Submits the Execution, and returns it with its row. Raises RequestError if it is rejected or must wait."""
        (workspace, name), current_status = get_namespaced_name(obj), obj.get("status", {})
        if current_status.get("phase") not in UNFINISHED_PHASES:
            return obj, None
        if "id" in current_status:
            raise GoneError("RecordMissing", "The database has no record of this execution. It may have run.")
        if self._retry_counter.is_exhausted(obj["metadata"]["uid"]):
            raise _build_internal_error(f"{workspace}/{name}")
        try:
            spec = ExecutionSpec.model_validate(obj["spec"])
        except ValidationError as error:
            raise convert_validation_error(error) from None
        if spec.cancel:
            raise ConflictError("Cancelled", "The execution was cancelled before it started.")
        if blocking_error:
            raise blocking_error
        await get_session(self._db, Caller.for_kubectl(workspace), spec.session)
        # Add the finalizer first. Without it, a missed deletion would leave a row with no resource, and the resource
        # would be recreated.
        obj.update(await self._kube_client.add_finalizer(EXECUTIONS, obj))
        await submit_resource_execution(
            self._db, workspace, name, session_name=spec.session, code=spec.code or "", timeout_seconds=spec.timeout
        )
        return obj, await find_resource_execution(self._db, workspace, name)

    async def _sync_resource(self, obj: KubeObject, row: ExecutionSummary | None) -> float | None:
        """Applies a cancel request from `obj` to the row, and writes the row's status to `obj`."""
        if row is None:
            await self._finalize_resource(obj)
            return None
        spec = obj["spec"]
        if row.source_hash != hashlib.sha256(spec["code"].encode()).hexdigest() or row.session != spec["session"]:
            message = (
                f'An Execution named "{obj["metadata"]["name"]}" was already submitted with different code or a '
                "different session. Use a new name."
            )
            raise ConflictError("CodeDiffers", message)
        if row.ended_at is not None:
            await self._finalize_resource(await self._write_status(obj, await self._build_status(row)))
            return None
        if is_deleting(obj) and (not has_finalizer(obj) or await is_uninstalling(self._kube_client, EXECUTIONS)):
            await self._finalize_resource(obj)
            return None
        if (is_deleting(obj) or spec.get("cancel")) and not row.cancel_requested:
            await cancel_execution(self._db, Caller.for_kubectl(row.workspace), row.id)
        obj = await self._kube_client.add_finalizer(EXECUTIONS, obj)
        if (
            "status" not in obj
            and abs((datetime.now(UTC) - row.created_at).total_seconds()) < _FIRST_STATUS_DELAY_SECONDS
        ):
            return _FIRST_STATUS_DELAY_SECONDS
        await self._write_status(obj, await self._build_status(row))
        return None

    async def _build_status(self, row: ExecutionSummary) -> ExecutionStatus:
        new_status = build_execution_status(row)
        new_status.message = row.message
        if row.ended_at is not None:
            new_status.output = await read_output_tail(self._db, row.id, _MAX_OUTPUT_CHARACTERS) or None
        return new_status

    async def _reject_resource(self, obj: KubeObject, rejection: RequestError) -> float | None:
        phases = dict.fromkeys(_RETRYABLE_REASONS, "Queued") | {"Cancelled": "Cancelled", "RecordMissing": "Lost"}
        fields = {
            "phase": phases.get(rejection.reason, "Failed"),
            "reason": rejection.reason,
            "message": rejection.message,
        }
        if obj.get("status", {}).get("reason") != rejection.reason and rejection.reason != INTERNAL_ERROR_REASON:
            workspace, name = get_namespaced_name(obj)
            await audit.audit_resource_denial(self._db, workspace, resource=f"Execution {name}", error=rejection)
        obj = await self._write_status(obj, ExecutionStatus.model_validate(fields))
        if rejection.reason in _RETRYABLE_REASONS:
            return _ADMISSION_RETRY_SECONDS
        await self._finalize_resource(obj)
        return None

    async def _write_status(self, obj: KubeObject, new_status: ExecutionStatus) -> KubeObject:
        updated_obj = await status.write_status(
            self._kube_client, EXECUTIONS, obj, new_status, **build_conditions(new_status)
        )
        old_status = obj.get("status", {})
        if (old_status.get("phase"), old_status.get("reason")) != (new_status.phase, new_status.reason):
            reason, is_warning = new_status.reason or str(new_status.phase), new_status.phase in ("Failed", "Lost")
            # More users can read Events than Executions, so an Event never contains an exception's text.
            message = new_status.message if new_status.id is None or new_status.phase == "Queued" else None
            message = message or f"The execution is {new_status.phase} in generation {new_status.generation}."
            await status.emit_event(self._kube_client, EXECUTIONS, obj, reason, message, is_warning=is_warning)
        return updated_obj

    async def _finalize_resource(self, obj: KubeObject) -> None:
        """Removes the finalizer, and skips the resource in later passes until it changes."""
        obj = await self._kube_client.remove_finalizer(EXECUTIONS, obj)
        if not is_deleting(obj):
            self._finalized_versions[obj["metadata"]["uid"]] = get_resource_version(obj)

    async def _recreate_resource(self, name: str, row: ExecutionSummary) -> None:
        """Recreates the missing resource of an unfinished execution."""
        code = (await get_execution(self._db, Caller.for_kubectl(row.workspace), row.id)).code
        timeout = format_duration(row.timeout_seconds) if row.timeout_seconds else None
        spec = {"session": row.session, "code": code, "timeout": timeout}
        manifest = EXECUTIONS.build_object(row.workspace, name, {"finalizers": [FINALIZER]}, spec=spec)
        self._handle_resource_change(await self._kube_client.create_object(EXECUTIONS, manifest), False)
