"""A session's files."""

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.files import DirectoryPath, FileEntry, FilePath
from kernelyard_api.schemas.pagination import Cursor, Limit, Page
from kernelyard_api.services import file_service

router = create_workspace_router("files", "/sessions/{name}/files")

_BINARY_CONTENT = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


@router.get("")
async def list_files(
    request: Request,
    caller: Authenticated,
    name: SessionName,
    path: DirectoryPath = "",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[FileEntry]:
    """Lists one directory, sorted by name. Every file route starts a new generation if the session is stopped."""
    return await file_service.list_files(request, caller, name, path, cursor, limit)


@router.get("/{path:path}", response_class=StreamingResponse, responses={200: _BINARY_CONTENT})
async def download_file(request: Request, caller: Authenticated, name: SessionName, path: FilePath) -> Response:
    """Downloads a file as an attachment."""
    return await file_service.download_file(request, caller, name, path)


@router.put("/{path:path}", openapi_extra={"requestBody": _BINARY_CONTENT})
async def upload_file(request: Request, caller: Authenticated, name: SessionName, path: FilePath) -> FileEntry:
    """Writes the body, of up to 1 GiB, to a file, and creates its directories. A failed upload changes no file."""
    return await file_service.upload_file(request, caller, name, path)


@router.delete("/{path:path}", status_code=204)
async def delete_file(
    request: Request, caller: Authenticated, name: SessionName, path: FilePath, recursive: bool = False
) -> None:
    """Deletes a file, a link or an empty directory. With `recursive`, it deletes a directory and its contents."""
    await file_service.delete_file(request, caller, name, path, is_recursive=recursive)
