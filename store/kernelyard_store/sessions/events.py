"""Reads a session's event stream in pages."""

from typing import NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database, build_limit_clause

_PAGE_ROWS, _PAGE_BYTES = 1000, 512 << 10
_SMALL_PAGE_ROWS, _SMALL_PAGE_BYTES = 64, 32 << 10


class SessionEvent(NamedTuple):
    id: int
    kind: str
    generation: int
    execution_id: UUID | None
    # Encoded JSON.
    data: str


async def list_events_after(db: Database, session_id: UUID, after_id: int) -> list[SessionEvent]:
    """Returns one page, limited in rows and in bytes. It includes the next event even if that exceeds the limit."""
    rows = await db.fetch_rows(
        f"""select id, kind, generation, execution_id, data from (
            select *, sum(octet_length(data)) over (order by id) - octet_length(data) as preceding_bytes from (
                select * from events where session_id = $1 and id > $2 order by id {build_limit_clause(_PAGE_ROWS)}
            ) candidates
        ) sized where preceding_bytes < $3 order by id""",
        session_id,
        after_id,
        _PAGE_BYTES,
    )
    return [SessionEvent(*row) for row in rows]


async def read_small_backlog(db: Database, session_id: UUID, after_id: int) -> list[SessionEvent] | None:
    """Returns all events after `after_id` if they fit a small page. Otherwise returns None, and transfers no data."""
    rows = await db.fetch_rows(
        f"""select id, kind, generation, execution_id, case
            when count(*) over () < {_SMALL_PAGE_ROWS} and sum(octet_length(data)) over () <= {_SMALL_PAGE_BYTES}
            then data end as data
        from (
            select * from events where session_id = $1 and id > $2 order by id {build_limit_clause(_SMALL_PAGE_ROWS)}
        ) candidates order by id""",
        session_id,
        after_id,
    )
    return None if rows and rows[0]["data"] is None else [SessionEvent(*row) for row in rows]


def is_event_page_full(page: list[SessionEvent]) -> bool:
    """False means that no event followed the page. True may be wrong, since it assumes four bytes per character."""
    return len(page) == _PAGE_ROWS or 4 * sum(len(event.data) for event in page) >= _PAGE_BYTES
