"""Publications: files that were copied from a session into artifacts, with their provenance."""

from datetime import datetime
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError, PermissionDeniedError
from kernelyard_store.models import FIRST_PAGE_CURSOR, Caller, Idempotency, TimeCursor

MAX_PUBLICATION_BYTES = 64 << 20
# $1 is the caller's workspace, and $2 its visibility subject.
_SELECT_VISIBLE_PUBLICATIONS = """select artifacts.*, publications.*, sessions.name as session
    from publications join artifacts on artifacts.id = artifact_id join sessions on sessions.id = session_id
    where workspace = $1 and can_see_session(owner, shared_with, $2)"""


class Publication(BaseModel):
    id: UUID = Field(description="The artifact's id. It stays valid after the session is deleted.")
    media_type: str
    size: int
    sha256: str
    path: str
    session: str
    session_id: UUID
    generation: int
    image: str | None
    published_by: str
    after_execution: UUID | None = Field(description="The last execution that had started in the session.")
    after_source_hash: str | None
    created_at: datetime


async def get_publication(db: Database, caller: Caller, artifact_id: UUID) -> Publication:
    query = f"{_SELECT_VISIBLE_PUBLICATIONS} and artifacts.id = $3"
    if rows := await db.fetch_rows(query, caller.workspace, caller.visibility_subject, artifact_id):
        return Publication(**rows[0])
    raise NotFoundError("ArtifactNotFound", f"There is no published artifact {artifact_id} in this workspace.")


async def list_publications(db: Database, caller: Caller, before: TimeCursor | None, limit: int) -> list[Publication]:
    """Returns the publications that the caller can see, newest first."""
    query = f"""{_SELECT_VISIBLE_PUBLICATIONS} and (artifacts.created_at, artifacts.id) < ($3, $4)
        order by artifacts.created_at desc, artifacts.id desc limit $5"""
    rows = await db.fetch_rows(query, caller.workspace, caller.visibility_subject, *before or FIRST_PAGE_CURSOR, limit)
    return [Publication(**row) for row in rows]


async def delete_publication(db: Database, caller: Caller, artifact_id: UUID) -> None:
    publication = await get_publication(db, caller, artifact_id)
    if caller.visibility_subject not in (None, publication.published_by):
        raise PermissionDeniedError("NotOwner", "Only its publisher or an admin can delete a published file.")
    await db.call_routine("delete_publication", actor=caller.subject, artifact_id=artifact_id)


async def publish_file(
    db: Database,
    caller: Caller,
    *,
    session_id: UUID,
    generation: int,
    path: str,
    media_type: str,
    content: bytes,
    idempotency: Idempotency,
) -> Publication:
    """`session_id` and `generation` identify the sandbox that `content` was read from."""
    artifact_id = await db.call_routine(
        "publish_file",
        workspace=caller.workspace,
        actor=caller.subject,
        session_id=session_id,
        generation=generation,
        path=path,
        media_type=media_type,
        content=content,
        **idempotency.to_routine_arguments(),
    )
    return await get_publication(db, caller, artifact_id)
