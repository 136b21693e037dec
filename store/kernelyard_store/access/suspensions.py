"""Suspensions, which block a user or a workspace. They delete no files and no history."""

from datetime import datetime

from pydantic import BaseModel

from kernelyard_store.db.database import Database

# As a suspension's workspace it matches every workspace, and as its subject every subject.
WILDCARD = "*"


class Suspension(BaseModel):
    workspace: str
    subject: str
    message: str
    created_at: datetime


async def create_suspension(db: Database, workspace: str, subject: str, *, reason: str = "") -> int:
    """Blocks new work, then cancels current work. Returns the number of affected sessions. It is idempotent."""
    scope = f'Workspace "{workspace}"' if subject == WILDCARD else f'User "{subject}"'
    message = f"{scope} is suspended. {reason}".strip()
    await db.call_routine("create_suspension", workspace=workspace, subject=subject, message=message)
    rows = await db.fetch_rows(
        """select id from sessions where worker_id is not null and $1 in (workspace, '*') and ($2 in (owner, '*')
            or exists (select from executions where session_id = sessions.id and ended_at is null and actor = $2))""",
        workspace,
        subject,
    )
    for row in rows:
        await db.call_routine("cancel_subject_work", session_id=row["id"], subject=subject, message=message)
    return len(rows)


async def has_token_or_session(db: Database, workspace: str, subject: str) -> bool:
    """Returns whether any token or session has ever matched both arguments. False suggests a misspelled name."""
    query = """select exists (select from tokens where $2 in (subject, '*') and ($1 = '*' or $1 = any (workspaces)))
        or exists (select from sessions where $1 in (workspace, '*') and $2 in (owner, '*'))"""
    return bool(await db.fetch_value(query, workspace, subject))


async def delete_suspension(db: Database, workspace: str, subject: str) -> bool:
    """Returns whether the suspension existed."""
    return bool(await db.call_routine("delete_suspension", workspace=workspace, subject=subject))


async def list_suspensions(db: Database, subject: str | None = None) -> list[Suspension]:
    """Returns the suspensions that apply to `subject`, or all of them if it is None."""
    query = "select * from suspensions where $1::text is null or subject in ($1, '*') order by workspace, subject"
    return [Suspension(**row) for row in await db.fetch_rows(query, subject)]
