"""Keeps the cache of Kubernetes objects current by watching and listing, and resyncs the controllers periodically."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from kernelyard_operator import metrics
from kernelyard_operator.cluster import crds, kopf_watch
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, EXPECTED_ERRORS, isolate_internal_errors
from kernelyard_operator.errors import KubernetesError
from kernelyard_store.util.tasks import wait_for_event

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Informer:
    def __init__(self, context: Context, resync_functions: list[Callable[[], Awaitable[None]]]) -> None:
        self._context, self._kube_client, self._resync_functions = context, context.kube_client, resync_functions
        # Set this to start the next resync immediately.
        self.wakeup_event = asyncio.Event()
        self.queue: WorkQueue[str] = WorkQueue("forbidden_workspaces", self._retry_workspace)
        self._list_completed = asyncio.Event()
        self._error_counter = metrics.RECONCILE_ERRORS.labels("watch")

    async def run_informer(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_resync_loop(), name="resync")
            # Kopf stops all its watches if one keeps failing with 403, so it watches only the accessible workspaces.
            await self._list_completed.wait()
            while True:
                workspaces = self._context.accessible_workspaces
                watch_task = tasks.create_task(self._run_watch_loop(workspaces), name="watch")
                while workspaces == self._context.accessible_workspaces:
                    await wait_for_event(self._list_completed, None)
                watch_task.cancel()

    async def _run_watch_loop(self, workspaces: list[str]) -> None:
        # With an empty list, Kopf would watch all namespaces.
        while workspaces:
            try:
                with isolate_internal_errors(CONTROLLER, controller="watch"):
                    # If a CRD is missing, Kopf logs a warning and never watches that kind.
                    if missing_crds := await crds.list_missing_crds(self._kube_client):
                        raise KubernetesError(404, f"these CRDs are not installed: {', '.join(missing_crds)}")
                    await kopf_watch.run_watches(self._kube_client, workspaces)
            except KubernetesError as error:
                log.error("cannot watch Kubernetes objects: %s", error)
            self._error_counter.inc()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _run_resync_loop(self) -> None:
        while True:
            is_complete = all(
                [await self._try_relist_workspace(workspace) for workspace in self._context.accessible_workspaces]
            )
            self._error_counter.inc(len(self._context.forbidden_workspaces))
            self._list_completed.set()
            try:
                for resync_function in self._resync_functions:
                    with isolate_internal_errors(CONTROLLER, controller="resync"):
                        await resync_function()
            except EXPECTED_ERRORS as error:
                log.warning("cannot resync: %s", error)
                is_complete = False
            await wait_for_event(
                self.wakeup_event, self._context.settings.resync_seconds if is_complete else _RETRY_SECONDS
            )

    async def _relist_workspace(self, workspace: str) -> None:
        for kind in self._kube_client.watched_kinds:
            with isolate_internal_errors(CONTROLLER, controller="resync", workspace=workspace):
                await self._kube_client.relist_objects(kind, workspace)

    async def _try_relist_workspace(self, workspace: str) -> bool:
        """Returns False if listing failed with an error for which the resync should be retried early."""
        try:
            await self._relist_workspace(workspace)
        except KubernetesError as error:
            if error.status != 403:
                log.warning("cannot list Kubernetes objects: %s", error, extra={"workspace": workspace})
                return error.status == 404
            advice = "restore its namespace and the operator's Role there, or remove it from `workspaces`"
            log.warning("access to a workspace is forbidden; %s: %s", advice, error, extra={"workspace": workspace})
            self._context.forbidden_workspaces.add(workspace)
            self.queue.add_key(workspace, _RETRY_SECONDS)
        return True

    async def _retry_workspace(self, workspace: str) -> float | None:
        try:
            await self._relist_workspace(workspace)
        except KubernetesError:
            return _RETRY_SECONDS
        log.info("access to a workspace is restored", extra={"workspace": workspace})
        self._context.forbidden_workspaces.remove(workspace)
        self.wakeup_event.set()
        return None
