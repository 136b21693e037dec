"""The response model of a notebook with its blocks, outputs and session state."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from kernelyard_store.executions.models import ExecutionPhase, StateLost
from kernelyard_store.notebooks.models import BlockType, Notebook
from kernelyard_store.sessions.models import SessionPhase

ResultMark = Literal["Imported", "OlderRevision", "OlderGeneration"]


class BlockExecution(BaseModel):
    id: UUID
    session_id: UUID
    generation: int
    position: int
    phase: ExecutionPhase
    reason: str | None
    message: str | None
    execution_count: int | None
    truncated: bool
    state_lost: StateLost | None
    started_at: datetime | None
    ended_at: datetime | None


class Result(BaseModel):
    current: bool = Field(description="True if `marks` is empty.")
    marks: list[ResultMark]
    revision_id: UUID = Field(description="The revision that the outputs came from.")
    source_hash: str
    execution: BlockExecution | None = Field(description="Null for imported outputs.")
    execution_count: int | None
    outputs: list[dict[str, Any]]


class Block(BaseModel):
    id: str
    revision_id: UUID
    revision_number: int
    type: BlockType
    source: str
    source_hash: str
    metadata: dict[str, Any]
    attachments: dict[str, Any] | None
    result: Result | None = Field(description="Null if the block has not run, or its outputs were cleared.")


class SessionState(BaseModel):
    id: UUID
    name: str
    phase: SessionPhase
    reason: str | None
    message: str | None
    paused: bool
    generation: int
    live: bool = Field(description="False if that generation has ended.")
    cull_at: datetime | None
    cursor: str


class Queued(BaseModel):
    execution_id: UUID
    phase: Literal["Queued", "Running"]
    block_id: str | None
    revision_id: UUID | None


class NotebookPage(Notebook):
    metadata: dict[str, Any]
    blocks: list[Block]
    queue: list[Queued] = Field(description="The session's unfinished executions, in queue order.")
    session_state: SessionState | None
    cursor: str | None = Field(description="Stream events after this cursor to get all later changes.")
