"""API tokens. Only the SHA-256 of a secret is stored. A secret has 256 random bits, so it needs no slow hash."""

import hashlib
import re
import secrets
from datetime import datetime, timedelta
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.db.database import Database
from kernelyard_store.errors import InvalidRequestError, NotFoundError
from kernelyard_store.models import NAME_PATTERN, Caller, Idempotency, Role

TOKEN_PREFIX = "ky_"
# The actors of the platform's own audit entries, and the wildcard of suspensions.
_RESERVED_SUBJECTS = ("kubectl", "kernelyard", "anonymous", "*")
_IS_VALID = "revoked_at is null and coalesce(expires_at > now(), true)"
# $1 is the caller's workspace, and $2 its visibility subject.
_IS_VISIBLE_PERSONAL = "personal and workspaces = array[$1] and subject = coalesce($2, subject)"


class Token(BaseModel):
    id: UUID
    subject: str
    role: Role
    workspaces: list[str]
    description: str
    personal: bool = Field(description="True if its subject created it through the HTTP API.")
    groups: list[str] | None = Field(description="If created with an OIDC token: the groups that determine its role.")
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


def _hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()


def _generate_secret() -> str:
    return TOKEN_PREFIX + secrets.token_urlsafe(32)


def is_valid_subject(text: str) -> bool:
    is_well_formed = 0 < len(text) <= 255 and text.isprintable() and text == text.strip()
    return is_well_formed and text.lower() not in _RESERVED_SUBJECTS


async def create_token(
    db: Database, subject: str, *, role: Role, workspaces: list[str], lifetime: timedelta | None = None
) -> tuple[Token, str]:
    """Returns the token and its secret, which cannot be read again."""
    if not is_valid_subject(subject):
        message = f"A subject must be 1 to 255 printable characters, and none of: {', '.join(_RESERVED_SUBJECTS)}."
        raise InvalidRequestError("InvalidSubject", message)
    if not all(re.fullmatch(NAME_PATTERN, workspace) for workspace in workspaces):
        raise InvalidRequestError(
            "InvalidWorkspace", "Each workspace must be a Kubernetes namespace name, such as notebooks."
        )
    secret = _generate_secret()
    query = """insert into tokens (hash, subject, role, workspaces, expires_at)
        values ($1, $2, $3, $4, now() + $5::interval) returning *, audit_token(tokens, 'kernelyard', 'token.create')"""
    [row] = await db.fetch_rows(query, _hash_secret(secret), subject, role, list(dict.fromkeys(workspaces)), lifetime)
    return Token(**row), secret


async def create_personal_token(
    db: Database,
    caller: Caller,
    *,
    description: str,
    expires_at: datetime,
    role_source: UUID | list[str],
    idempotency: Idempotency,
) -> tuple[Token, str]:
    """Returns the token and its secret. `role_source` is the id of the caller's API token, or its OIDC groups."""
    secret = _generate_secret()
    parent_id, groups = (role_source, None) if isinstance(role_source, UUID) else (None, role_source)
    row = await db.call_routine(
        "create_personal_token",
        workspace=caller.workspace,
        subject=caller.subject,
        role=caller.role,
        hash=_hash_secret(secret),
        description=description,
        expires_at=expires_at,
        parent_id=parent_id,
        groups=groups,
        **idempotency.to_routine_arguments(),
    )
    return Token(**row), secret


async def _select_tokens(db: Database, condition: str, *args: object) -> list[Token]:
    return [Token(**row) for row in await db.fetch_rows(f"select * from tokens where {condition}", *args)]


async def find_valid_token(db: Database, secret: str) -> Token | None:
    """Returns None if the token is unknown, expired or revoked."""
    return next(iter(await _select_tokens(db, f"hash = $1 and {_IS_VALID}", _hash_secret(secret))), None)


async def is_revoked_by_recovery(db: Database, secret: str) -> bool:
    query = "select exists (select from tokens join recovery_revocations on token_id = id where hash = $1)"
    return bool(await db.fetch_value(query, _hash_secret(secret)))


async def reinstate_tokens(db: Database, token_ids: list[UUID]) -> None:
    """Reverses the revocation by recovery of all of `token_ids`, or raises ConflictError and changes none."""
    await db.call_routine("reinstate_tokens", token_ids=token_ids)


async def list_tokens(db: Database) -> list[Token]:
    return await _select_tokens(db, "true order by created_at")


async def list_personal_tokens(db: Database, caller: Caller, after_id: UUID | None, limit: int) -> list[Token]:
    """Returns the caller's valid personal tokens. An admin gets those of every subject in the workspace."""
    condition = f"{_IS_VISIBLE_PERSONAL} and {_IS_VALID} and id > $3 order by id limit $4"
    return await _select_tokens(
        db, condition, caller.workspace, caller.visibility_subject, after_id or UUID(int=0), limit
    )


async def revoke_token(db: Database, token_id: UUID, *, actor: str = "kernelyard") -> bool:
    """Also revokes the personal tokens that were created with it. Returns whether the token exists."""
    return bool(await db.call_routine("revoke_token", token_id=token_id, actor=actor))


async def revoke_personal_token(db: Database, caller: Caller, token_id: UUID) -> Token:
    query = f"select true from tokens where {_IS_VISIBLE_PERSONAL} and id = $3"
    is_visible = await db.fetch_value(query, caller.workspace, caller.visibility_subject, token_id)
    if not is_visible or not await revoke_token(db, token_id, actor=caller.subject):
        raise NotFoundError("TokenNotFound", f"You have no personal token {token_id} in this workspace.")
    return (await _select_tokens(db, "id = $1", token_id))[0]
