"""The RuntimeSession resource."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from kernelyard_crds.common import DnsLabel, Duration, ResourceModel, Status, build_cel_rules


class SessionSpec(ResourceModel):
    """The desired state of the session."""

    profile: DnsLabel = Field(
        "default",
        description="The RuntimeProfile, in the same namespace, that defines the session's sandboxes.",
        json_schema_extra=build_cel_rules(("self == oldSelf", "a session's profile cannot change")),
    )
    idle_timeout: Duration | None = Field(
        None, description="The idle time after which the kernel is stopped, such as 30m. Default: the profile's."
    )
    paused: bool = Field(False, description="While true, the kernel is stopped. Files are kept.")


class SessionStatus(Status):
    """Mirrors the database. The Ready condition is true while the kernel accepts code."""

    id: str | None = Field(None, description="The session's id, which is never reused.")
    phase: Literal["Starting", "Idle", "Busy", "Unreachable", "Stopping", "Stopped", "Failed"] | None = Field(
        None, description="The session's lifecycle phase."
    )
    reason: str | None = Field(
        None, description="A reason code for why the session is waiting, stopped, failed or was rejected."
    )
    message: str | None = Field(None, description="A human-readable explanation of the reason.")
    generation: int | None = Field(None, description="The number of the session's latest kernel, starting at 1.")
    cull_at: datetime | None = Field(None, description="When the kernel stops if it stays idle.")


class RuntimeSession(ResourceModel):
    """A persistent Jupyter kernel with its own files. Deleting it stops the kernel and deletes the files."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (
                "self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')",
                "a session's name is at most 63 lowercase letters, digits and hyphens",
            )
        )
    )

    spec: SessionSpec = SessionSpec()
    status: SessionStatus | None = None
