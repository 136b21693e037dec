"""The volumes that hold sessions' files."""

from uuid import UUID

from pydantic import BaseModel

from kernelyard_store.db.database import Database


class VolumeRow(BaseModel):
    id: UUID
    workspace: str
    provider: str
    session_id: UUID | None


async def list_deletable_volumes(db: Database, volume_id: UUID | None = None) -> list[VolumeRow]:
    """Returns the released volumes that no sandbox mounts. `volume_id` restricts the result to one volume."""
    rows = await db.fetch_rows(
        """select * from volumes where released_at is not null and gone_at is null and coalesce(id = $1, true)
            and not exists (select from sandboxes where gone_at is null and volume_id = volumes.id)""",
        volume_id,
    )
    return [VolumeRow(**row) for row in rows]


async def mark_volume_deleted(db: Database, volume_id: UUID) -> None:
    await db.call_routine("mark_volume_deleted", volume_id=volume_id)
