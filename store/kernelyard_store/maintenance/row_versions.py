"""A version number for each row that the controllers reconcile. Comparing two readings finds the rows that changed."""

from typing import NamedTuple

from kernelyard_store.db.database import Database


class RowVersions(NamedTuple):
    """Each field maps a row's id to its version. Rows of deleted objects are omitted."""

    # The id of the session's last event.
    sessions: dict[str, int]
    # Increases when the sandbox is claimed, and when it is released (marked for deletion).
    sandboxes: dict[str, int]
    # Only for volumes that are released (marked for deletion): the number of sandboxes that still mount the volume.
    volumes: dict[str, int]


async def read_row_versions(db: Database) -> RowVersions:
    [row] = await db.fetch_rows(
        """select (select json_object_agg(id, last_event) from sessions where deleted_at is null),
            (select json_object_agg(id, num_nonnulls(session_id, released_at)) from sandboxes where gone_at is null),
            (select json_object_agg(id, mount_count) from (
                select volumes.id, count(sandboxes.id) as mount_count
                from volumes left join sandboxes on sandboxes.volume_id = volumes.id and sandboxes.gone_at is null
                where volumes.released_at is not null and volumes.gone_at is null group by volumes.id) released)"""
    )
    return RowVersions(*(versions or {} for versions in row))
