"""Identities, tokens and the audit log."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class Caller(Struct):
    """The identity of the client's token. `role` is `viewer`, `member` or `admin`."""

    subject: str
    role: str


class Token(Struct, kw_only=True):
    """An API token. Only the reply of `create_token` includes its `secret`."""

    id: str
    subject: str
    role: str
    workspaces: list[str]
    groups: list[str] | None
    personal: bool
    description: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    secret: str | None = None


class AuditEntry(Struct):
    """One entry of the audit log: `actor` performed `action` on `target`, which is usually a session name."""

    id: int
    at: datetime
    actor: str
    action: str
    target: str | None
    detail: dict[str, Any]
