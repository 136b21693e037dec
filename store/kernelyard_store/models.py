"""Types and constants that all subpackages of the store share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args
from uuid import UUID

NAME_PATTERN = r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
MAX_CODE_BYTES = 1 << 20

Role = Literal["viewer", "member", "admin"]
# In order of increasing privilege.
ROLES: tuple[Role, ...] = get_args(Role)

# The `created_at` and `id` of a page's last row, in a list that is sorted by both, newest first.
type TimeCursor = tuple[datetime, UUID]
FIRST_PAGE_CURSOR: TimeCursor = (datetime.max, UUID(int=0))


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated subject, with its role in one workspace."""

    workspace: str
    subject: str
    role: Role

    @property
    def visibility_subject(self) -> str | None:
        """The subject that must own or share a session for the caller to see it. None for an admin, who sees all."""
        return None if self.role == "admin" else self.subject

    @classmethod
    def for_kubectl(cls, workspace: str) -> Caller:
        """A custom resource does not identify its author, so all changes through kubectl have one admin subject."""
        return cls(workspace, "kubectl", "admin")

    def to_routine_arguments(self) -> dict[str, str | None]:
        return {"workspace": self.workspace, "actor": self.subject, "visibility_subject": self.visibility_subject}


@dataclass(frozen=True, slots=True)
class Idempotency:
    """A request's Idempotency-Key, and a hash of the request that detects reuse of the key for a different one."""

    key: str | None = None
    fingerprint: bytes | None = None

    def to_routine_arguments(self) -> dict[str, str | bytes | None]:
        return {"idempotency_key": self.key, "fingerprint": self.fingerprint}


NO_IDEMPOTENCY = Idempotency()
