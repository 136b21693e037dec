"""Notebooks, their blocks and their revisions."""

from datetime import datetime
from typing import Any, TypedDict

from msgspec import Struct

from kernelyard.output_text import format_outputs


class Notebook(Struct, kw_only=True):
    """A notebook without its blocks. A call that changes its structure must pass the current `structure_version`."""

    id: str
    title: str
    owner: str
    profile: str
    session: str | None
    structure_version: int
    block_count: int
    created_at: datetime
    updated_at: datetime


class BlockStateLost(TypedDict):
    """The fields of `StateLost`, as a dict."""

    generation: int
    reason: str
    message: str


class BlockExecution(TypedDict):
    """The execution that produced a block's result. Times are ISO 8601 strings."""

    id: str
    session_id: str
    generation: int
    position: int
    phase: str
    reason: str | None
    message: str | None
    execution_count: int | None
    truncated: bool
    state_lost: BlockStateLost | None
    started_at: str | None
    ended_at: str | None


class BlockResult(Struct, kw_only=True):
    """The latest outputs of a block.

    If they are not `current`, `marks` gives the reasons: `Imported`, `OlderRevision` or `OlderGeneration`.
    """

    current: bool
    marks: list[str]
    revision_id: str
    source_hash: str
    execution: BlockExecution | None
    execution_count: int | None
    outputs: list[dict[str, Any]]

    @property
    def text(self) -> str:
        """The printed output, result and traceback, as plain text."""
        return format_outputs(self.outputs)


class _BlockContent(Struct, kw_only=True):
    id: str
    type: str
    source: str
    metadata: dict[str, Any]
    attachments: dict[str, Any] | None


class Block(_BlockContent, kw_only=True):
    """A notebook cell at its latest revision, with its result."""

    revision_id: str
    revision_number: int
    source_hash: str
    result: BlockResult | None


class QueuedExecution(TypedDict):
    """A queued or running execution of a notebook's session."""

    execution_id: str
    block_id: str | None
    revision_id: str | None
    phase: str


class NotebookSessionState(TypedDict):
    """The status of a notebook's session. `cull_at` is an ISO 8601 string."""

    id: str
    name: str
    phase: str
    reason: str | None
    message: str | None
    generation: int
    live: bool
    paused: bool
    cull_at: str | None
    cursor: str


class NotebookPage(Notebook, kw_only=True):
    """A consistent snapshot of a notebook. To receive later changes, pass `cursor` as `after` to `client.events`."""

    metadata: dict[str, Any]
    blocks: list[Block]
    queue: list[QueuedExecution]
    session_state: NotebookSessionState | None
    cursor: str | None


class Revision(_BlockContent, kw_only=True):
    """An immutable version of a block's content."""

    block_id: str
    number: int
    source_hash: str
    imported: dict[str, Any] | None
    origin: str
    author: str
    created_at: datetime


class Proposal(_BlockContent, kw_only=True):
    """Content that awaits a decision: a proposed patch, or the draft that a conflicting write left."""

    block_id: str | None
    base_revision_id: str | None
    note: str | None
    author: str
    state: str
    decided_by: str | None
    revision_id: str | None
    created_at: datetime


class StructureChange(Struct):
    """The structure version of a notebook after a block was moved or removed."""

    structure_version: int


class AddedBlock(StructureChange):
    """The first revision of a new block, and the notebook's new structure version."""

    revision: Revision


class NotebookRun(Struct):
    """The ids of the executions that `notebooks.run` queued, in order. `cursor` precedes their first event."""

    id: str
    session: str
    executions: list[str]
    cursor: str
