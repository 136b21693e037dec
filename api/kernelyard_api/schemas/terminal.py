"""Models for terminal tickets and for the text messages of a terminal's WebSocket."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kernelyard_api.schemas.common import RequestBody

UNTRACKED_NOTICE = "This terminal is untracked: what you type and see here is not recorded."
TerminalDimension = Annotated[int, Field(ge=1, le=10_000)]


class TerminalTicket(BaseModel):
    ticket: str
    path: str = Field(description="The WebSocket path. It works once, before `expires_at`, and needs no token.")
    expires_at: datetime
    generation: int
    tracked: Literal[False] = Field(False, description=UNTRACKED_NOTICE)


class ResizeMessage(RequestBody):
    type: Literal["resize"]
    rows: TerminalDimension
    columns: TerminalDimension


class InputMessage(RequestBody):
    type: Literal["input"]
    data: str
