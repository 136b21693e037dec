"""Deletes a workspace's profiles and sessions while its namespace is terminating, then removes the finalizers.

A namespace that is missing, and was not seen terminating, causes no deletion.
"""

from kernelyard_operator.cluster import finalizers
from kernelyard_operator.cluster.kinds import NAMESPACES, PODS, SESSIONS, KubeObject, is_deleting
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_store.compute import sandboxes
from kernelyard_store.compute.profiles import delete_profile, list_profiles
from kernelyard_store.models import Caller
from kernelyard_store.sessions.lifecycle import delete_session
from kernelyard_store.sessions.queries import find_session, list_session_names

_REQUEUE_SECONDS = 1.0


class WorkspaceController:
    def __init__(self, context: Context) -> None:
        self._context, self._db, self._kube_client = context, context.db, context.kube_client
        self.queue: WorkQueue[str] = WorkQueue("workspaces", self.reconcile)
        for kind in (SESSIONS, PODS):
            context.kube_client.add_listener(kind, self._handle_object_change)

    def _handle_object_change(self, obj: KubeObject, is_deleted: bool) -> None:
        if is_deleting(obj):
            self.queue.add_key(obj["metadata"]["namespace"], _REQUEUE_SECONDS)

    async def enqueue_all(self) -> None:
        for workspace in self._context.settings.workspaces:
            self.queue.add_key(workspace)

    async def reconcile(self, workspace: str) -> float | None:
        if (binding_name := self._context.settings.held_binding) is None:
            return None
        namespace = await self._kube_client.fetch_object(NAMESPACES, None, workspace)
        if namespace is None or not is_deleting(namespace):
            return None
        for profile in await list_profiles(self._db, workspace):
            await delete_profile(self._db, workspace, profile.name)
        for _, session_name in await list_session_names(self._db, [workspace]):
            with isolate_internal_errors(CONTROLLER, controller=self.queue.name, key=f"{workspace}/{session_name}"):
                if row := await find_session(self._db, Caller.for_kubectl(workspace), session_name):
                    await delete_session(self._db, row.id, message="Its workspace's namespace was deleted.")
        if await list_session_names(self._db, [workspace]):
            return _REQUEUE_SECONDS
        if (binding := await finalizers.find_held_binding(self._kube_client, workspace, binding_name)) is None:
            return None
        # Keep the binding until the sandboxes and volumes are deleted, since the operator needs it to confirm that.
        if not is_deleting(binding) or await sandboxes.has_workspace_compute(self._db, workspace):
            return _REQUEUE_SECONDS
        await finalizers.release_workspace(self._kube_client, binding)
        return None
