"""The workspace's audit log."""

from typing import Annotated

from fastapi import Query, Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, decode_cursor, encode_cursor
from kernelyard_api.state import get_database
from kernelyard_store.access import audit
from kernelyard_store.errors import PermissionDeniedError

router = create_workspace_router("access")

_AuditFilter = Annotated[str | None, Query(max_length=512)]


@router.get("/audit")
async def list_audit(
    request: Request,
    caller: Authenticated,
    actor: _AuditFilter = None,
    action: _AuditFilter = None,
    target: _AuditFilter = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[audit.AuditEntry]:
    """Lists audit entries, newest first, for admins. A filtered page can be short or empty and still have a `next`."""
    if caller.role != "admin":
        raise PermissionDeniedError("AdminOnly", "Only an admin of the workspace can read its audit log.")
    entries, last_id = await audit.list_audit_entries(
        get_database(request),
        caller.workspace,
        decode_cursor(cursor, int),
        limit,
        actor=actor,
        action=action,
        target=target,
    )
    return Page(items=entries, next=encode_cursor(last_id) if last_id else None)
