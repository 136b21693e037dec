"""Request models for workspace variables."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import Field

from kernelyard_api.schemas.common import RequestBody
from kernelyard_store.variables.models import Sensitivity

_IDENTIFIER_PATTERN = r"^[A-Za-z_][A-Za-z0-9_]{0,63}$"
Identifier = Annotated[str, Field(pattern=_IDENTIFIER_PATTERN)]
VariableName = Annotated[str, Path(pattern=_IDENTIFIER_PATTERN)]


class VariableOptions(RequestBody):
    capture: list[Identifier] = Field(
        default_factory=list,
        max_length=16,
        description="Variables to set, each from its `kernel_name`, when the code completes.",
    )
    inputs: list[Identifier] = Field(
        default_factory=list,
        max_length=64,
        description="Variables whose current values are assigned in the kernel, under the same names.",
    )


class Definition(RequestBody):
    sensitivity: Sensitivity = "normal"
    kernel_name: Identifier | None = Field(
        None, description="The name in the kernel from which the variable can be captured."
    )
    description: str = Field("", max_length=4096)


class NewValue(RequestBody):
    value: Any = Field(description="JSON of at most 64 KiB.")


class Retraction(RequestBody):
    reason: str | None = Field(None, max_length=4096)


class Reveal(RequestBody):
    version: int | None = Field(None, ge=1, lt=2**31, strict=True, description="Default: the current version.")
