"""The Execution resource."""

from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from kernelyard_crds.common import DnsLabel, Duration, ResourceModel, Status, build_cel_rules


class ExecutionSpec(ResourceModel):
    """The code to run, and the session to run it in."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            ("has(self.code) != has(self.mirrorOf)", "code is required"),
            ("has(self.code) == has(oldSelf.code)", "an execution's code cannot change"),
            ("has(self.timeout) == has(oldSelf.timeout)", "an execution's timeout cannot change"),
        )
    )

    session: DnsLabel = Field(
        description="The RuntimeSession to run in. The execution waits while that session is missing or paused.",
        json_schema_extra=build_cel_rules(("self == oldSelf", "an execution's session cannot change")),
    )
    code: str | None = Field(
        None,
        max_length=1 << 20,
        description="The code to run, at most 1 MiB. Immutable: to run other code, create another Execution.",
        json_schema_extra=build_cel_rules(("self == oldSelf", "an execution's code cannot change")),
    )
    timeout: Duration | None = Field(
        None,
        description="The run time after which the code is interrupted, such as 90s. Default: no timeout.",
        json_schema_extra=build_cel_rules(("self == oldSelf", "an execution's timeout cannot change")),
    )
    cancel: bool = Field(False, description="If true, cancels the execution, whether it is queued or running.")
    mirror_of: str | None = Field(
        None,
        max_length=36,
        description="The id of an execution submitted through the API. The operator sets it instead of code.",
    )


class ExecutionStatus(Status):
    """Mirrors the database. The Finished condition is true once it has ended, and Ready only after success."""

    id: str | None = Field(None, description="The execution's id in the API.")
    phase: Literal["Queued", "Running", "Completed", "Failed", "Cancelled", "Lost"] | None = Field(
        None, description="The execution's lifecycle phase."
    )
    reason: str | None = Field(
        None, description="A reason code for why the execution is queued, did not complete or was rejected."
    )
    message: str | None = Field(None, description="A human-readable explanation of the reason.")
    generation: int | None = Field(None, description="The number of the session's kernel that runs the code.")
    source_hash: str | None = Field(None, description="SHA-256 of the code, in hex.")
    state_lost: str | None = Field(
        None, description="Why the previous kernel ended. Set on the first execution of a replacement kernel."
    )
    output: str | None = Field(
        None, description="The end of the text output. Set only for executions created as resources."
    )
    started_at: datetime | None = Field(None, description="When the code started to run.")
    ended_at: datetime | None = Field(None, description="When the execution ended.")


class Execution(ResourceModel):
    """Code that runs at most once in a session. Recreating it under the same name shows the earlier result."""

    spec: ExecutionSpec
    status: ExecutionStatus | None = None
