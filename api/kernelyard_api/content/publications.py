"""The job that stores a published file as an artifact."""

import mimetypes

from kernelyard_api.capacity.jobs import JobContext
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.outputs import publications
from kernelyard_store.outputs.publications import Publication
from kernelyard_store.sessions.relay import RelayTarget


async def store_publication(
    caller: Caller, source: RelayTarget, path: str, idempotency: Idempotency, context: JobContext
) -> Publication:
    """The job's file has the content of `path` in the generation `source`."""
    # The leading slash prevents the path from being parsed as a URL.
    media_type, compression = mimetypes.guess_type(f"/{path}")
    return await publications.publish_file(
        context.db,
        caller,
        session_id=source.session_id,
        generation=source.generation,
        path=path,
        media_type=media_type if media_type and not compression else "application/octet-stream",
        content=context.file.read(),
        idempotency=idempotency,
    )
