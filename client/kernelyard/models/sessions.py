"""Sessions and their kernels."""

from datetime import datetime
from typing import Any, NotRequired, TypedDict

from msgspec import Struct


class Session(Struct, kw_only=True):
    """A named set of files with at most one running kernel.

    `phase` is `Starting`, `Idle`, `Busy`, `Unreachable`, `Stopping`, `Stopped`, `Failed` or `Deleted`, and `reason` and
    `message` explain it. `generation` is the number of the latest kernel, which is stopped at `cull_at` if it stays
    idle. `last_event` is the number of the latest event. Events up to `pruned_through` may have been deleted.
    """

    id: str
    workspace: str
    name: str
    profile: str
    origin: str
    owner: str
    shared_with: list[str]
    scratch: bool
    phase: str
    reason: str | None
    message: str | None
    paused: bool
    generation: int
    idle_timeout_seconds: float | None
    cull_at: datetime | None
    protected_until: datetime | None
    lease_until: datetime | None
    delete_at: datetime | None = None
    last_event: int
    pruned_through: int
    created_at: datetime
    deleted_at: datetime | None


class Generation(Struct, kw_only=True):
    """One kernel of a session, with its sandbox.

    `reason` and `message` say why it ended. `evidence` has the start of the invalid record after a protocol violation,
    or the traceback after an internal error. `refused_messages` counts the kernel messages that the sidecar dropped.
    """

    number: int
    sandbox_id: str
    provider: str
    image: str | None
    opened_at: datetime
    ready_at: datetime | None
    expires_at: datetime | None
    ended_at: datetime | None
    failed: bool
    reason: str | None
    message: str | None
    evidence: str | None
    refused_messages: dict[str, int]


class SessionLimits(TypedDict):
    """The resources, storage, egress rules, size limits and timeouts that apply to a session."""

    provider: str
    resources: dict[str, Any]
    storage: dict[str, Any]
    egress: dict[str, Any] | None
    max_output_bytes: int
    max_code_bytes: NotRequired[int]
    idle_timeout_seconds: float
    max_lifetime_seconds: float | None
    lease_seconds: float | None
