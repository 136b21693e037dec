"""Reads artifacts: content that is too large for an output record, and is stored in chunks."""

from collections.abc import AsyncIterator
from typing import NamedTuple
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError
from kernelyard_store.models import Caller


class Artifact(NamedTuple):
    id: UUID
    media_type: str
    size: int
    sha256: str


async def get_artifact(db: Database, caller: Caller, artifact_id: UUID) -> Artifact:
    query = """select artifacts.id, media_type, size, sha256 from artifacts join sessions on sessions.id = session_id
        where artifacts.id = $3 and sealed_at is not null
            and workspace = $1 and can_see_session(owner, shared_with, $2)"""
    if rows := await db.fetch_rows(query, caller.workspace, caller.visibility_subject, artifact_id):
        return Artifact(*rows[0])
    raise NotFoundError("ArtifactNotFound", f"There is no artifact {artifact_id} in this workspace.")


async def find_notebook_artifact(db: Database, notebook_id: UUID, artifact_id: UUID) -> Artifact | None:
    """Returns None unless an execution of this notebook created it, because a sandbox can link to any artifact id."""
    rows = await db.fetch_rows(
        """select artifacts.id, media_type, size, sha256
        from artifacts join executions on executions.id = execution_id join revisions on revisions.id = revision_id
        where artifacts.id = $2 and sealed_at is not null and size > 0 and notebook_id = $1""",
        notebook_id,
        artifact_id,
    )
    return Artifact(*rows[0]) if rows else None


async def read_artifact_chunk(db: Database, artifact: Artifact, offset: int) -> bytes:
    """Returns the chunk that starts at `offset`. A chunk has at most 512 KiB."""
    query = "select data from artifact_chunks where artifact_id = $1 and start = $2"
    chunk: bytes | None = await db.fetch_value(query, artifact.id, offset)
    if chunk is None:
        raise NotFoundError("ArtifactNotFound", f"Artifact {artifact.id} was deleted while it was being read.")
    return chunk


async def iterate_artifact_chunks(db: Database, artifact: Artifact) -> AsyncIterator[bytes]:
    offset = 0
    while offset < artifact.size:
        chunk = await read_artifact_chunk(db, artifact, offset)
        offset += len(chunk)
        yield chunk


async def read_artifact(db: Database, artifact: Artifact) -> bytes:
    return b"".join([chunk async for chunk in iterate_artifact_chunks(db, artifact)])
