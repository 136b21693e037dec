"""Reads notebooks, without their blocks."""

from typing import Any
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError
from kernelyard_store.models import FIRST_PAGE_CURSOR, Caller, TimeCursor
from kernelyard_store.notebooks.models import Notebook, NotebookStructure

# $1 is the caller's workspace, and $2 its visibility subject.
_IS_VISIBLE = "workspace = $1 and can_see_notebook(owner, session_id, $2)"


def build_notebook_not_found_error(notebook_id: UUID) -> NotFoundError:
    return NotFoundError("NotebookNotFound", f"There is no notebook {notebook_id} in this workspace.")


async def _select_columns(db: Database, caller: Caller, notebook_id: UUID, columns: str) -> dict[str, Any]:
    query = f"select {columns} from notebooks where {_IS_VISIBLE} and id = $3"
    if rows := await db.fetch_rows(query, caller.workspace, caller.visibility_subject, notebook_id):
        return dict(rows[0])
    raise build_notebook_not_found_error(notebook_id)


async def get_notebook(db: Database, caller: Caller, notebook_id: UUID) -> Notebook:
    row = await _select_columns(db, caller, notebook_id, "build_notebook_summary(notebooks) as summary")
    return Notebook(**row["summary"])


async def get_notebook_structure(db: Database, caller: Caller, notebook_id: UUID) -> NotebookStructure:
    return NotebookStructure(**await _select_columns(db, caller, notebook_id, "structure_version, block_ids"))


async def list_notebooks(db: Database, caller: Caller, before: TimeCursor | None, limit: int) -> list[Notebook]:
    """Returns the notebooks that the caller can see, newest first."""
    query = f"""select build_notebook_summary(notebooks) from notebooks
        where {_IS_VISIBLE} and (created_at, id) < ($3, $4) order by created_at desc, id desc limit $5"""
    rows = await db.fetch_rows(query, caller.workspace, caller.visibility_subject, *before or FIRST_PAGE_CURSOR, limit)
    return [Notebook(**row[0]) for row in rows]
