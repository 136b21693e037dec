"""Detects a database restore with a watermark: a counter for each workspace, copied to a Kubernetes Lease.

The watermark is incremented after a sandbox is created and before it runs code. If a backup predates a sandbox that has
run code, its watermark is therefore lower than the Lease's, even if the sandbox no longer exists.
"""

import asyncio
import logging
import re
from collections import defaultdict
from contextlib import suppress
from uuid import UUID

from kernelyard_crds.common import GROUP
from kernelyard_operator.cluster.kinds import Kind, KubeObject
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.errors import KubernetesError
from kernelyard_store.maintenance import recovery

log = logging.getLogger(__name__)

LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases")
LEASE_NAME = "kernelyard-watermark"
_CHECK_INTERVAL_SECONDS = 5


class WatermarkController:
    def __init__(self, context: Context, installation_id: UUID) -> None:
        self._context, self._annotation_key = context, f"{GROUP}/{installation_id}"
        self.queue: WorkQueue[str] = WorkQueue("watermarks", self.reconcile)
        self._known_marks: dict[str, int] = {}
        self._written_marks: dict[str, int] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def enqueue_all(self) -> None:
        """Raises KubernetesError until the Leases have been read, so that retention does not run on restored rows."""
        for workspace in self._context.settings.workspaces:
            self.queue.add_key(workspace, _CHECK_INTERVAL_SECONDS)
            try:
                await self.check_watermark(workspace, should_advance=True)
            except KubernetesError as error:
                if error.status != 403:
                    raise

    async def reconcile(self, workspace: str) -> float | None:
        if workspace in self._context.forbidden_workspaces:
            return None
        await self.check_watermark(workspace)
        await self._write_lease(workspace)
        return _CHECK_INTERVAL_SECONDS

    async def check_watermark(self, workspace: str, should_advance: bool = False) -> None:
        """Starts recovery if the database's watermark is lower than the last known one.

        Only a leader's first check of a workspace reads from Kubernetes.
        """
        if workspace not in self._known_marks:
            lease_mark = self._parse_watermark(
                await self._context.kube_client.fetch_object(LEASES, workspace, LEASE_NAME)
            )
            self._known_marks.setdefault(workspace, lease_mark)
        context = self._context
        monitored_workspaces = [
            name for name in context.settings.workspaces if name not in context.forbidden_workspaces
        ]
        watermark, was_restored = await recovery.check_watermark(
            context.db,
            workspace,
            known_mark=self._known_marks[workspace],
            should_advance=should_advance,
            monitored_workspaces=monitored_workspaces,
        )
        self._known_marks[workspace] = max(self._known_marks[workspace], watermark)
        if was_restored:
            log_fields = {"workspace": workspace, "instructions": " ".join(recovery.ADMINISTRATOR_INSTRUCTIONS)}
            log.error(
                "the database went back in time, as after a restore; executions that may have run are now Lost",
                extra=log_fields,
            )
        if should_advance:
            self.queue.add_key(workspace)

    async def advance_watermark(self, workspace: str) -> None:
        """Increments the watermark.

        If Kubernetes is unavailable, it is kept in memory and copied to the Lease later.
        """
        await self.check_watermark(workspace, should_advance=True)
        with suppress(KubernetesError):
            await self._write_lease(workspace)

    def _parse_watermark(self, lease: KubeObject | None) -> int:
        text = lease["metadata"].get("annotations", {}).get(self._annotation_key, "") if lease else ""
        return int(text) if re.fullmatch("[0-9]{1,18}", text) else 0

    async def _write_lease(self, workspace: str) -> None:
        kube_client = self._context.kube_client
        async with self._locks[workspace]:
            watermark = self._known_marks[workspace]
            if self._written_marks.get(workspace) == watermark:
                return
            lease = await kube_client.fetch_object(LEASES, workspace, LEASE_NAME)
            metadata = {"annotations": {self._annotation_key: str(watermark)}}
            if lease is None:
                await kube_client.create_object(LEASES, LEASES.build_object(workspace, LEASE_NAME, metadata))
            elif self._parse_watermark(lease) < watermark:
                await kube_client.patch_object(LEASES, lease, {"metadata": metadata})
            self._written_marks[workspace] = watermark
