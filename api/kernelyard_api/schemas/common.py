"""Parameter types and the request base class that many routes use."""

from typing import Annotated

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

from kernelyard_store.models import NAME_PATTERN

WORKSPACE_PREFIX = "/v1/workspaces/{workspace}"

Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Seconds = Annotated[float, Field(ge=0.001, le=3650 * 86400, strict=True)]
SessionName = Annotated[str, Path(pattern=NAME_PATTERN)]
WaitSeconds = Annotated[
    float, Query(ge=0, le=3600, description="The maximum number of seconds to wait for the execution to end.")
]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
