"""Variables, their values and captures, as the API returns them."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field, Json

Sensitivity = Literal["normal", "sensitive"]


class Input(BaseModel):
    variable: str
    version: int
    id: UUID


class Value(BaseModel):
    id: UUID
    version: int
    value: Json[Any] | None = Field(description="Null when `hidden`.")
    hidden: bool = Field(description="True if it is sensitive and not revealed, or retracted.")
    origin: Literal["manual", "capture"]
    actor: str
    execution_id: UUID | None
    revision_id: UUID | None
    source_hash: str | None
    image_digest: str | None = Field(description="Null unless it was captured in a sandbox with an image.")
    inputs: list[Input]
    created_at: datetime
    retracted_at: datetime | None
    retracted_by: str | None
    retraction_reason: str | None


class Variable(BaseModel):
    name: str
    description: str
    sensitivity: Sensitivity
    kernel_name: str | None
    owner: str
    created_at: datetime
    current: Value | None = Field(description="The newest value that is not retracted.")


class Capture(BaseModel):
    variable: str
    state: Literal["Pending", "Captured", "Failed"]
    version: int | None
    error: str | None
