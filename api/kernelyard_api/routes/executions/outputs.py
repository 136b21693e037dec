"""Artifacts, safely rendered outputs, and background output."""

from typing import Annotated, Any
from uuid import UUID

from fastapi import Path, Query, Request, Response
from fastapi.responses import StreamingResponse

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.notebooks import BlockId
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.services import output_service
from kernelyard_store.outputs import records

router = create_workspace_router("outputs")

_OutputIndex = Annotated[int, Path(ge=0, description="The zero-based index in `outputs`.")]
_MediaType = Annotated[str | None, Query(max_length=255, description="Default: the output's richest media type.")]
_ANY_MEDIA_TYPE: dict[int | str, dict[str, Any]] = {200: {"content": {"*/*": {}}}}


@router.get("/artifacts/{id}", response_class=StreamingResponse)
async def download_artifact(request: Request, caller: Authenticated, id: UUID) -> Response:
    """Downloads an artifact's original content as an attachment. The ETag is its SHA-256."""
    return await output_service.download_artifact(request, caller, id)


@router.get("/artifacts/{id}/rendered", response_class=Response, responses=_ANY_MEDIA_TYPE)
async def render_artifact(request: Request, caller: Authenticated, id: UUID) -> Response:
    """Returns an artifact sanitized for display, so that it runs no scripts and fetches no URLs."""
    return output_service.render_artifact(request, caller, id)


@router.get("/executions/{id}/outputs/{index}/rendered", response_class=Response, responses=_ANY_MEDIA_TYPE)
async def render_output(
    request: Request, caller: Authenticated, id: UUID, index: _OutputIndex, type: _MediaType = None
) -> Response:
    """Returns one output of an execution sanitized for display, so that it runs no scripts and fetches no URLs."""
    return await output_service.render_execution_output(request, caller, id, index, type)


@router.get(
    "/notebooks/{id}/blocks/{block}/outputs/{index}/rendered", response_class=Response, responses=_ANY_MEDIA_TYPE
)
async def render_block_output(
    request: Request, caller: Authenticated, id: UUID, block: BlockId, index: _OutputIndex, type: _MediaType = None
) -> Response:
    """Returns one output of a block sanitized for display. It may be imported, or updated by a later block."""
    return await output_service.render_block_output(request, caller, id, block, index, type)


@router.get("/sessions/{name}/background", response_model=Page[records.BackgroundOutput])
async def list_background_output(
    request: Request, caller: Authenticated, name: SessionName, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the output that threads and child processes wrote after their cell had ended, oldest first."""
    return await output_service.list_background_output(request, caller, name, cursor, limit)
