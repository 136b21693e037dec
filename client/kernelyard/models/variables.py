"""Workspace variables."""

from datetime import datetime
from typing import Any, TypedDict

from msgspec import Struct


class VariableInput(TypedDict):
    """The version of a variable that an execution received as an input."""

    id: str
    variable: str
    version: int


class VariableValue(Struct, kw_only=True):
    """One version of a variable, with its provenance.

    For a sensitive variable, `hidden` is true and `value` is None, except in the reply of `variables.reveal`.
    """

    id: str
    version: int
    value: Any
    hidden: bool
    origin: str
    actor: str
    execution_id: str | None
    revision_id: str | None
    source_hash: str | None
    image_digest: str | None
    inputs: list[VariableInput]
    created_at: datetime
    retracted_at: datetime | None
    retracted_by: str | None
    retraction_reason: str | None


class Variable(Struct, kw_only=True):
    """A named JSON value of a workspace. `current` is its latest version that has not been retracted."""

    name: str
    description: str
    sensitivity: str
    kernel_name: str | None
    owner: str
    created_at: datetime
    current: VariableValue | None


class Capture(Struct):
    """The result of copying a kernel's value into `variable`: the `version` that was stored, or the `error`."""

    variable: str
    state: str
    version: int | None
    error: str | None
