"""Deletes the volumes that are released: their rows have `released_at`, which marks them for deletion."""

from datetime import UTC, datetime
from uuid import UUID

from kernelyard_operator.controllers.compute.sandboxes import get_retry_delay
from kernelyard_operator.controllers.maintenance.watermarks import WatermarkController
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.errors import TransientProviderError
from kernelyard_store.compute.volumes import list_deletable_volumes, mark_volume_deleted


class VolumeController:
    def __init__(self, context: Context, watermarks: WatermarkController) -> None:
        self._context, self._watermarks = context, watermarks
        self._first_attempt_times: dict[UUID, datetime] = {}
        self.queue: WorkQueue[UUID] = WorkQueue("volumes", self.reconcile)

    async def enqueue_all(self) -> None:
        for volume in await list_deletable_volumes(self._context.db):
            self.queue.add_key(volume.id)

    async def reconcile(self, volume_id: UUID) -> float | None:
        for volume in await list_deletable_volumes(self._context.db, volume_id):
            await self._watermarks.check_watermark(volume.workspace)
        # Read the row again. After a database restore, the watermark check cancels the release of a warm volume, which
        # may hold the files of a session that the backup lacks.
        for volume in await list_deletable_volumes(self._context.db, volume_id):
            providers = self._context.providers
            if volume.provider not in providers:
                raise TransientProviderError(
                    "ProviderRefused", self._context.describe_missing_provider(volume.provider)
                )
            if not await providers[volume.provider].delete_volume(volume):
                return get_retry_delay(self._first_attempt_times.setdefault(volume_id, datetime.now(UTC)))
            await mark_volume_deleted(self._context.db, volume.id)
        self._first_attempt_times.pop(volume_id, None)
        return None
