"""Session rows as the API returns them, and the warnings that a session can receive."""

from datetime import datetime
from typing import Literal
from uuid import UUID

import msgspec
from pydantic import BaseModel, Field

SessionPhase = Literal["Starting", "Idle", "Busy", "Unreachable", "Stopping", "Stopped", "Failed"]


class Session(BaseModel):
    id: UUID = Field(description="Never changes and is never reused, unlike the name.")
    workspace: str
    name: str
    profile: str
    origin: Literal["api", "kubectl"]
    owner: str
    shared_with: list[str] = Field(description="The subjects that can see and use it, besides its owner and admins.")
    scratch: bool
    phase: SessionPhase
    reason: str | None = Field(description="A one-word code for why the session is waiting, stopped or failed.")
    message: str | None
    paused: bool
    generation: int = Field(description="The number of the latest kernel, from 1.")
    idle_timeout_seconds: float | None = Field(description="The session's own timeout; null uses the profile's.")
    cull_at: datetime | None = Field(description="When the kernel stops if it stays idle.")
    protected_until: datetime | None = Field(description="The session is not culled before this time.")
    lease_until: datetime | None = Field(description="When the lease expires, unless it is renewed.")
    delete_at: datetime | None = Field(
        description="When retention, or its expired lease, deletes the session and its files."
    )
    pruned_through: int = Field(description="Retention may have deleted the events up to and including this id.")
    last_event: int = Field(description="The id of the last event that this state includes.")
    created_at: datetime
    deleted_at: datetime | None


class WarningEvent(msgspec.Struct):
    """The data of a `warning` event in a session's event stream."""

    reason: str
    message: str


class SessionWarning(msgspec.Struct):
    workspace: str
    session_name: str
    warning: WarningEvent
