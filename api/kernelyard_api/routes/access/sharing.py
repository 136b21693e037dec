"""Sharing a session with other users."""

from fastapi import Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.access import Sharing
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.state import get_database
from kernelyard_store.sessions import sharing
from kernelyard_store.sessions.models import Session

router = create_workspace_router("access")


@router.put("/sessions/{name}/sharing")
async def share_session(request: Request, caller: Authenticated, name: SessionName, body: Sharing) -> Session:
    """Replaces the list of users who can access the session, each with their own role. For its owner and admins."""
    return await sharing.share_session(get_database(request), caller, name, subjects=body.shared_with)
