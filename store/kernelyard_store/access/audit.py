"""The append-only audit log."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database, build_limit_clause
from kernelyard_store.errors import ConflictError, LimitExceededError, PermissionDeniedError, RequestError
from kernelyard_store.models import Caller

# One filtered request scans at most this many entries, so a filter that rarely matches cannot make it slow.
_MAX_SCANNED_ENTRIES = 20_000

# A request.deny entry has an HTTP status even if the request came through kubectl, so that all have one format.
_DENIAL_STATUSES: dict[type[RequestError], int] = {
    PermissionDeniedError: 403,
    ConflictError: 409,
    LimitExceededError: 429,
}


class AuditEntry(BaseModel):
    id: int
    at: datetime
    actor: str = Field(description="A subject, or one of `kubectl`, `kernelyard` and `anonymous`.")
    action: str = Field(description="Such as `execution.submit`, `session.pause` or `request.deny`.")
    target: str | None = Field(description="Usually a session's name.")
    detail: dict[str, Any]


async def append_audit_entry(
    db: Database, caller: Caller, *, action: str, target: str | None, **detail: object
) -> None:
    """`action` has the form "noun.verb". `detail` must not contain code or the values of variables."""
    await db.call_routine(
        "append_audit_entry",
        workspace=caller.workspace,
        actor=caller.subject,
        action=action,
        target=target,
        detail=detail,
    )


async def audit_resource_denial(db: Database, workspace: str, *, resource: str, error: RequestError) -> None:
    """Records the rejection of a custom resource, if the cause is a quota, a permission or a name that is in use."""
    if isinstance(error, PermissionDeniedError | LimitExceededError) or error.reason == "NameTaken":
        caller, status = Caller.for_kubectl(workspace), _DENIAL_STATUSES[type(error)]
        await append_audit_entry(db, caller, action="request.deny", target=resource, status=status, reason=error.reason)


async def list_audit_entries(
    db: Database,
    workspace: str,
    before_id: int | None,
    limit: int,
    *,
    actor: str | None = None,
    action: str | None = None,
    target: str | None = None,
) -> tuple[list[AuditEntry], int | None]:
    """Returns a page, newest first, and the next page's `before_id`. A page may be short or empty, yet not the last."""
    if before_id is None:
        before_id = 2**63 - 1
    last_scanned_id: int | None = None
    if (actor, action, target) != (None, None, None):
        query = "select id from audit_entries where workspace = $1 and id < $2 order by id desc offset $3 limit 1"
        last_scanned_id = await db.fetch_value(query, workspace, before_id, _MAX_SCANNED_ENTRIES)
    query = f"""select * from audit_entries
        where workspace = $1 and id < $2 and id >= $3 and actor = coalesce($5, actor)
            and action = coalesce($6, action) and ($7::text is null or target = $7)
        order by id desc {build_limit_clause("$4")}"""
    rows = await db.fetch_rows(query, workspace, before_id, last_scanned_id or 0, limit + 1, actor, action, target)
    entries = [AuditEntry(**row) for row in rows[:limit]]
    return entries, entries[-1].id if len(rows) > limit else last_scanned_id
