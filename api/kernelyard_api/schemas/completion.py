"""Models for code completion and inspection."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from kernelyard_api.schemas.common import RequestBody
from kernelyard_store.models import MAX_CODE_BYTES


class CodeAtCursor(RequestBody):
    code: str = Field(max_length=MAX_CODE_BYTES)
    cursor_pos: int | None = Field(
        None, ge=0, strict=True, description="In Unicode code points. Default: the end of the code."
    )

    @model_validator(mode="after")
    def _resolve_cursor_pos(self) -> Self:
        if self.cursor_pos is None:
            self.cursor_pos = len(self.code)
        elif self.cursor_pos > len(self.code):
            raise ValueError(
                f"cursor_pos is {self.cursor_pos}, and must be at most the length of code, {len(self.code)}"
            )
        return self


class InspectionRequest(CodeAtCursor):
    detail_level: Literal[0, 1] = Field(0, description="1 also returns the object's source code.")


class Completion(BaseModel):
    matches: list[str] = Field(description="Replacements for the code from `cursor_start` to `cursor_end`.")
    cursor_start: int
    cursor_end: int
    metadata: dict[str, Any] = {}


class Inspection(BaseModel):
    found: bool
    data: dict[str, Any] = Field({}, description="Content by media type. It is untrusted, so display it as text.")
