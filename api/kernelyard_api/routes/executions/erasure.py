"""Erasing stored code and output."""

from uuid import UUID

from fastapi import Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.state import get_database
from kernelyard_store.executions import erasure
from kernelyard_store.executions.erasure import ErasureResult

router = create_workspace_router("erasure")


@router.delete("/executions/{id}/content", status_code=204)
async def erase_execution(request: Request, caller: Authenticated, id: UUID) -> None:
    """Erases an ended execution's code and outputs. For its submitter, its session's owner and admins.

    Its row, its source hash and its audit entries are kept.
    """
    await erasure.erase_execution(get_database(request), caller, id)


@router.delete("/sessions/{name}/content")
async def erase_session(request: Request, caller: Authenticated, name: SessionName) -> ErasureResult:
    """Erases a session's ended executions and background output. For its owner and admins.

    For a deleted session, pass its id as the name.
    """
    return await erasure.erase_session(get_database(request), caller, name)


@router.delete("/deleted-sessions/content")
async def erase_deleted_sessions(request: Request, caller: Authenticated) -> ErasureResult:
    """Erases the content of every deleted session that the caller owned."""
    return await erasure.erase_deleted_sessions(get_database(request), caller)
