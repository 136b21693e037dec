"""Creates and deletes the Daytona volumes that store sessions' files."""

from uuid import UUID

from daytona import AsyncDaytonaV2Client, v2

from kernelyard_operator.errors import PermanentProviderError, TransientProviderError
from kernelyard_operator.providers.conventions import FILES_DIRECTORY, format_volume_name
from kernelyard_operator.providers.daytona import specs
from kernelyard_operator.providers.interface import Sandbox


def _format_remote_name(volume_id: UUID) -> str:
    return f"kernelyard-{format_volume_name(volume_id)}"


async def _find_volume(sdk: AsyncDaytonaV2Client, volume_id: UUID) -> v2.Volume | None:
    try:
        volume = await sdk.volumes.get(_format_remote_name(volume_id))
    except v2.NotFoundError:
        return None
    return None if volume.status == "deleted" else volume


async def ensure_mounts(sdk: AsyncDaytonaV2Client, sandbox: Sandbox) -> list[v2.VolumeMount]:
    """Creates the sandbox's volume if it is new, and returns its mount. Raises a ProviderError unless it is ready."""
    if sandbox.volume_id is None:
        return []
    name, volume = _format_remote_name(sandbox.volume_id), await _find_volume(sdk, sandbox.volume_id)
    if volume is None and not sandbox.is_volume_used:
        volume = await sdk.volumes.create(name=name, type="disk", size_gib=specs.get_volume_gib(sandbox.spec))
    if volume is None or volume.status == "deleting":
        message = f"The Daytona volume {name}, which contained the session's files, was deleted."
        raise PermanentProviderError("VolumeLost", message)
    if volume.status != "ready":
        message = f"The Daytona volume {name} is not ready: {volume.error or volume.raw_status}"
        raise TransientProviderError("VolumeUnbound", message)
    return [v2.VolumeMount(volume_id=volume.id, mount_path=FILES_DIRECTORY)]


async def delete_volume(sdk: AsyncDaytonaV2Client, volume_id: UUID) -> bool:
    """Starts the deletion, and returns whether it has completed."""
    volume = await _find_volume(sdk, volume_id)
    if volume and volume.status != "deleting":
        await sdk.volumes.delete(volume.id)
    return volume is None
