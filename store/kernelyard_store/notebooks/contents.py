"""Reads the content of a revision or a proposal. It can be 64 MiB, so other modules pass a ContentRef instead."""

from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError
from kernelyard_store.notebooks.models import BlockContent, Proposal, ProposalState, Revision

_JSON_FIELDS = {"metadata", "attachments", "imported"}


class ContentRef(NamedTuple):
    """A revision or a proposal without its content. Equal values mean equal rows."""

    table: Literal["revisions", "proposals"]
    id: UUID
    block_id: str | None
    author: str
    size_bytes: int
    # A revision's number, or a proposal's creation time.
    sort_key: int | datetime
    state: ProposalState | None


async def read_content_fields(db: Database, ref: ContentRef) -> dict[str, Any]:
    """Returns the fields of a Revision or a Proposal. Stored JSON stays encoded, as msgspec.Raw."""
    model: type[Revision | Proposal] = Revision if ref.table == "revisions" else Proposal
    columns = (f"convert_to({name}, 'UTF8') as {name}" if name in _JSON_FIELDS else name for name in model.model_fields)
    rows = await db.fetch_rows(f"select {', '.join(columns)} from {ref.table} where id = $1", ref.id)
    if not rows:
        raise _build_deleted_error(ref)
    [row] = rows
    json_fields = {name: msgspec.Raw(value) for name, value in row.items() if name in _JSON_FIELDS and value}
    return dict(row) | json_fields | {"source": row["source"].decode()}


async def read_block_content(db: Database, ref: ContentRef) -> BlockContent:
    query = f"select type, source, metadata, attachments from {ref.table} where id = $1"
    if rows := await db.fetch_rows(query, ref.id):
        return BlockContent(*rows[0])
    raise _build_deleted_error(ref)


def _build_deleted_error(ref: ContentRef) -> NotFoundError:
    reason = "RevisionNotFound" if ref.table == "revisions" else "DraftNotFound"
    return NotFoundError(reason, f"The content {ref.id} was deleted while it was being read.")
