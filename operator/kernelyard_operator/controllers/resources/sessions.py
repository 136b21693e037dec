"""Creates sessions from RuntimeSession resources, and mirrors every session's state to its resource."""

import json
from typing import Any
from uuid import UUID

from pydantic import ValidationError

from kernelyard_crds.common import GROUP, format_duration
from kernelyard_crds.session import SessionSpec, SessionStatus
from kernelyard_operator.cluster import status
from kernelyard_operator.cluster.crds import is_uninstalling
from kernelyard_operator.cluster.kinds import (
    FINALIZER,
    SESSION_ID_LABEL,
    SESSIONS,
    KubeObject,
    NamespacedName,
    get_label,
    get_namespaced_name,
    has_finalizer,
    is_deleting,
)
from kernelyard_operator.controllers.runtime.context import Context, convert_validation_error
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import INTERNAL_ERROR_REASON, format_internal_error
from kernelyard_store.access import audit
from kernelyard_store.errors import ConflictError, InternalServerError, RequestError
from kernelyard_store.models import Caller
from kernelyard_store.sessions.lifecycle import apply_session_spec, create_session, delete_session
from kernelyard_store.sessions.models import Session
from kernelyard_store.sessions.queries import find_session, find_session_by_id, has_session_compute, list_session_names

# On the mirror of a session that the API created: the spec that this controller last wrote. A spec that differs from it
# was edited by a user, and is applied to the row.
_MIRRORED_SPEC_ANNOTATION = f"{GROUP}/mirrored-spec"
_ADMISSION_RETRY_SECONDS = 2
_DELETION_POLL_SECONDS = 0.25


def _get_desired_spec(spec: SessionSpec) -> dict[str, Any]:
    return {"paused": spec.paused, "idle_seconds": spec.idle_timeout}


def _get_applied_spec(row: Session) -> dict[str, Any]:
    return {"paused": row.paused, "idle_seconds": row.idle_timeout_seconds}


def _get_mirrored_spec(obj: KubeObject) -> dict[str, Any] | None:
    annotation = obj["metadata"].get("annotations", {}).get(_MIRRORED_SPEC_ANNOTATION)
    return None if annotation is None else json.loads(annotation)


def _build_manifest(row: Session) -> KubeObject:
    idle_seconds = row.idle_timeout_seconds
    spec = {
        "profile": row.profile,
        "paused": row.paused,
        "idleTimeout": format_duration(idle_seconds) if idle_seconds else None,
    }
    metadata: KubeObject = {"finalizers": [FINALIZER]}
    if row.origin == "api":
        mirrored_spec = _get_desired_spec(SessionSpec.model_validate(spec))
        metadata |= {
            "labels": {SESSION_ID_LABEL: str(row.id)},
            "annotations": {_MIRRORED_SPEC_ANNOTATION: json.dumps(mirrored_spec)},
        }
    return SESSIONS.build_object(row.workspace, row.name, metadata, spec=spec)


def _get_event_key(session_status: KubeObject) -> tuple[object, ...]:
    """Returns the status fields whose change emits an Event. Idle and Busy count as the same phase."""
    phase = session_status.get("phase")
    return (
        "Ready" if phase in ("Idle", "Busy") else phase,
        session_status.get("reason"),
        session_status.get("generation"),
    )


class SessionController:
    def __init__(self, context: Context) -> None:
        self._context, self._db, self._kube_client = context, context.db, context.kube_client
        self.queue: WorkQueue[NamespacedName] = WorkQueue(
            "sessions", self.reconcile, concurrency=8, record_failure=self._record_failure
        )
        context.kube_client.add_listener(SESSIONS, lambda obj, is_deleted: self.queue.add_key(get_namespaced_name(obj)))

    async def enqueue_all(self) -> None:
        for key in await list_session_names(self._db, self._context.accessible_workspaces):
            self.queue.add_key(key)
        for obj in self._kube_client.list_cached(SESSIONS):
            self.queue.add_key(get_namespaced_name(obj))

    async def reconcile(self, key: NamespacedName) -> float | None:
        obj = await self._kube_client.get_object(SESSIONS, *key)
        row = await find_session(self._db, Caller.for_kubectl(key[0]), key[1])
        if obj is None:
            if row is not None:
                await self._context.rate_limiter.acquire_permits(2)
                await self._write_status(await self._kube_client.create_object(SESSIONS, _build_manifest(row)), row)
            return None

        mirrored_id = get_label(obj, SESSION_ID_LABEL)
        is_same_session = row is not None and (str(row.id) == mirrored_id if mirrored_id else row.origin == "kubectl")
        if is_deleting(obj):
            return await self._finalize_resource(obj, row if is_same_session else None)
        if mirrored_id and not is_same_session:
            await self._context.rate_limiter.acquire_permits(2)
            await self._kube_client.delete_object(SESSIONS, await self._kube_client.remove_finalizer(SESSIONS, obj))
            return 0
        obj = await self._kube_client.add_finalizer(SESSIONS, obj)
        try:
            spec = SessionSpec.model_validate(obj.get("spec", {}))
            row = await (
                self._apply_spec(obj, spec, row) if row and is_same_session else self._admit_resource(key, spec)
            )
        except (RequestError, ValidationError) as error:
            rejection = error if isinstance(error, RequestError) else convert_validation_error(error)
            if obj.get("status", {}).get("reason") != rejection.reason:
                await audit.audit_resource_denial(
                    self._db, key[0], resource=f"RuntimeSession {key[1]}", error=rejection
                )
            await self._write_status(obj, row if is_same_session else None, rejection)
            return _ADMISSION_RETRY_SECONDS
        if mirrored_id and _get_mirrored_spec(obj) != _get_mirrored_spec(manifest := _build_manifest(row)):
            await self._context.rate_limiter.acquire_permits()
            del manifest["metadata"]["finalizers"]
            obj = await self._kube_client.patch_object(SESSIONS, obj, manifest)
        await self._write_status(obj, row)
        return None

    async def _record_failure(self, key: NamespacedName) -> None:
        """Writes the error to a RuntimeSession that has not been admitted. An existing session is not affected."""
        obj = self._kube_client.get_cached(SESSIONS, *key)
        if obj and not get_label(obj, SESSION_ID_LABEL) and "id" not in obj.get("status", {}):
            message = format_internal_error("admit the RuntimeSession", key[1])
            await self._write_status(obj, None, InternalServerError(INTERNAL_ERROR_REASON, message))

    async def _admit_resource(self, key: NamespacedName, spec: SessionSpec) -> Session:
        caller = Caller.for_kubectl(key[0])
        row, _ = await create_session(
            self._db,
            caller,
            key[1],
            profile=spec.profile,
            origin="kubectl",
            idle_timeout_seconds=spec.idle_timeout,
            is_paused=spec.paused,
        )
        return row

    async def _apply_spec(self, obj: KubeObject, spec: SessionSpec, row: Session) -> Session:
        """Applies edits of the resource's spec to the session, and returns the current row."""
        if spec.profile != row.profile:
            raise ConflictError(
                "ProfileDiffers",
                f'spec.profile is "{spec.profile}", but the session exists with profile "{row.profile}".',
            )
        last_spec = _get_mirrored_spec(obj) or _get_applied_spec(row)
        if changes := {name: value for name, value in _get_desired_spec(spec).items() if value != last_spec.get(name)}:
            await apply_session_spec(self._db, row.id, changes=changes)
            if row.origin == "api":
                # Update the annotation at once, so that this edit is not applied again after a later change through the
                # API.
                patch = {"metadata": {"annotations": {_MIRRORED_SPEC_ANNOTATION: json.dumps(_get_desired_spec(spec))}}}
                obj.update(await self._kube_client.patch_object(SESSIONS, obj, patch))
            return await find_session_by_id(self._db, row.id) or row
        return row

    async def _finalize_resource(self, obj: KubeObject, row: Session | None) -> float | None:
        """Deletes the session, and removes the finalizer once its sandboxes and volumes are deleted."""
        if not has_finalizer(obj):
            return None
        if not await is_uninstalling(self._kube_client, SESSIONS):
            if row is not None:
                # Write the session's id to the status first, since a deleted session cannot be found by name.
                obj = await self._write_status(obj, row)
                await delete_session(self._db, row.id, message="Its RuntimeSession was deleted.")
            session_id = obj.get("status", {}).get("id")
            deleted_row = await find_session_by_id(self._db, UUID(session_id)) if session_id else None
            if deleted_row and deleted_row.deleted_at and await has_session_compute(self._db, deleted_row.id):
                await self._write_status(obj, deleted_row)
                return _DELETION_POLL_SECONDS
        await self._kube_client.remove_finalizer(SESSIONS, obj)
        return 0

    async def _write_status(
        self, obj: KubeObject, row: Session | None, rejection: RequestError | None = None
    ) -> KubeObject:
        new_status = SessionStatus(phase="Failed")
        if row is not None:
            fields = row.model_dump(include={"phase", "reason", "message", "generation"})
            new_status = SessionStatus(
                id=str(row.id), cull_at=row.cull_at and row.cull_at.replace(microsecond=0), **fields
            )
        if rejection is not None:
            new_status.reason, new_status.message = rejection.reason, rejection.message
        is_ready = new_status.phase in ("Idle", "Busy")
        ready_condition = status.ConditionState(
            is_ready and not rejection, new_status.reason or str(new_status.phase), new_status.message or ""
        )
        if not (patch := status.build_status_patch(obj, new_status, Ready=ready_condition)):
            return obj
        if row is not None and row.origin == "api":
            await self._context.rate_limiter.acquire_permits()
        updated_obj = await self._kube_client.patch_object(SESSIONS, obj, patch, "/status")
        if _get_event_key(updated_obj["status"]) != _get_event_key(obj.get("status", {})):
            reason = new_status.reason or ("Ready" if is_ready else str(new_status.phase))
            message = new_status.message or f"The kernel of generation {new_status.generation} is {reason.lower()}."
            is_start_blocked = new_status.phase == "Starting" and new_status.reason not in (None, "PreviousSandbox")
            is_warning = bool(rejection) or is_start_blocked or new_status.phase in ("Failed", "Unreachable")
            await status.emit_event(self._kube_client, SESSIONS, obj, reason, message, is_warning=is_warning)
        return updated_obj
