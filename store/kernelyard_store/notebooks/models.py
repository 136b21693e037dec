"""Notebooks, revisions and proposals, as they are stored and as the API returns them."""

from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

from pydantic import BaseModel, Field, Json

MAX_BLOCKS = 10_000

BlockType = Literal["code", "markdown", "raw"]
ProposalKind = Literal["draft", "patch"]
ProposalState = Literal["open", "accepted", "rejected"]


class BlockContent(NamedTuple):
    """A block's content in its stored form, the SQL type block_content. `metadata` and `attachments` are JSON."""

    type: str
    source: bytes
    metadata: str
    attachments: str | None


class NotebookDocument(NamedTuple):
    """The content of a new notebook. Each cell is its id, the fields of BlockContent, and its imported outputs."""

    metadata: str
    cells: list[tuple[str, str, bytes, str, str | None, str | None]]


class Notebook(BaseModel):
    id: UUID
    title: str
    owner: str
    profile: str
    session: str | None = Field(description="The name of its session. Null until it is opened or first runs.")
    structure_version: int = Field(description="Increases by one with each add, move, delete and update.")
    block_count: int
    created_at: datetime
    updated_at: datetime


class NotebookStructure(BaseModel):
    structure_version: int
    block_ids: list[str]


class ContentFields(BaseModel):
    type: BlockType
    source: str
    metadata: Json[dict[str, Any]]
    attachments: Json[dict[str, Any]] | None


class Revision(ContentFields):
    id: UUID
    block_id: str
    number: int
    source_hash: str
    imported: Json[dict[str, Any]] | None = Field(description="The `outputs` and `execution_count` of the .ipynb.")
    origin: Literal["import", "edit", "patch", "revert"]
    author: str
    created_at: datetime


class Proposal(ContentFields):
    """A patch, or the draft of a stale write."""

    id: UUID
    block_id: str | None = Field(description="Null for the draft of a block that was never added.")
    base_revision_id: UUID | None
    note: str | None
    author: str
    created_at: datetime
    state: ProposalState
    decided_by: str | None
    revision_id: UUID | None = Field(description="The revision that was created by accepting it.")


class Run(BaseModel):
    id: UUID
    session: str
    executions: list[UUID] = Field(description="In the order in which they run.")
    cursor: str = Field(description="Stream the session's events after this one to follow the run.")
