"""Publishing a session's file as an artifact."""

from functools import partial
from uuid import UUID

from fastapi import Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.pages import build_newest_first_response
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.files import NewPublication
from kernelyard_api.schemas.idempotency import IdempotencyKey, build_idempotency
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.services import file_service
from kernelyard_api.state import get_database
from kernelyard_store.outputs import publications
from kernelyard_store.outputs.publications import Publication

router = create_workspace_router("agents")


@router.post("/sessions/{name}/publications", status_code=201)
async def publish_file(
    request: Request,
    caller: Authenticated,
    name: SessionName,
    body: NewPublication,
    idempotency_key: IdempotencyKey = None,
) -> Publication:
    """Copies a file of at most 64 MiB to an immutable artifact, which is kept after the session is deleted."""
    return await file_service.publish_file(
        request, caller, name, body.path, build_idempotency(request, idempotency_key, body)
    )


@router.get("/artifacts/{id}/provenance")
async def get_publication(request: Request, caller: Authenticated, id: UUID) -> Publication:
    """Returns the provenance of a published artifact."""
    return await publications.get_publication(get_database(request), caller, id)


@router.get("/publications", response_model=Page[Publication])
async def list_publications(
    request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the published files that the caller can see, newest first."""
    read_items = partial(publications.list_publications, get_database(request), caller)
    return build_newest_first_response(request, read_items, cursor, limit)


@router.delete("/artifacts/{id}", status_code=204)
async def delete_publication(request: Request, caller: Authenticated, id: UUID) -> None:
    """Deletes a published file and releases its storage quota. For its publisher and admins."""
    await publications.delete_publication(get_database(request), caller, id)
