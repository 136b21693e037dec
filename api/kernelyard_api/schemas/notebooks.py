"""Request models for notebooks and blocks, and the responses to structure changes."""

from typing import Annotated, Any
from uuid import UUID

from fastapi import Path
from pydantic import BaseModel, Field, StrictBool

from kernelyard_api.schemas.common import Name, RequestBody, Seconds
from kernelyard_api.schemas.variables import VariableOptions
from kernelyard_store.notebooks.models import MAX_BLOCKS, BlockType, Revision

BLOCK_ID_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
TITLE_PATTERN = r"^[^\x00-\x1f]{1,255}$"
# Without a kernelspec in the metadata, Jupyter prompts for a kernel when it opens the exported file.
_DEFAULT_METADATA = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}

Title = Annotated[str, Field(pattern=TITLE_PATTERN)]
StructureVersion = Annotated[
    int, Field(ge=1, lt=2**31, strict=True, description="The structure version that the caller last read.")
]
BlockId = Annotated[str, Path(pattern=BLOCK_ID_PATTERN)]
BlockIndex = Annotated[int, Field(ge=0, le=MAX_BLOCKS, strict=True, description="The block's new zero-based index.")]


class NewNotebook(RequestBody):
    title: Title = "Untitled"
    profile: Name | None = Field(None, description="The profile of the notebook's session. Default: `default`.")
    metadata: dict[str, Any] = Field(_DEFAULT_METADATA, description="nbformat notebook metadata.")


class NotebookUpdate(RequestBody):
    structure_version: StructureVersion
    title: Title | None = None
    metadata: dict[str, Any] | None = None


class NewRun(VariableOptions):
    stop_on_error: StrictBool = Field(True, description="Cancels the remaining blocks if a block does not complete.")
    restart: StrictBool = Field(False, description="Restarts the kernel before the run.")
    blocks: list[Annotated[str, Field(pattern=BLOCK_ID_PATTERN)]] | None = Field(
        None, max_length=MAX_BLOCKS, description="The ids of the blocks to run, in notebook order. Default: all."
    )
    structure_version: StructureVersion | None = None
    timeout_seconds: Seconds | None = Field(None, description="The timeout of each block.")


class NewBlock(RequestBody):
    structure_version: StructureVersion
    index: BlockIndex | None = Field(None, description="The block's zero-based index. Default: after the last block.")
    type: BlockType = "code"
    source: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)
    attachments: dict[str, Any] | None = None


class Move(RequestBody):
    structure_version: StructureVersion
    index: BlockIndex


class Change(RequestBody):
    """Omitted fields keep their values from the base revision."""

    base_revision_id: UUID
    type: BlockType | None = None
    source: str | None = None
    metadata: dict[str, Any] | None = None
    attachments: dict[str, Any] | None = None

    def get_changed_fields(self) -> dict[str, Any]:
        content_fields = ("type", "source", "metadata", "attachments")
        return {name: value for name, value in self if name in content_fields and value is not None}


class NewPatch(Change):
    note: str | None = Field(None, max_length=4096)


class Revert(RequestBody):
    base_revision_id: UUID
    revision_id: UUID = Field(description="The earlier revision whose content is restored.")


class Accept(RequestBody):
    base_revision_id: UUID | None = Field(None, description="The revision to replace. Default: the patch's base.")


class StructureChange(BaseModel):
    structure_version: int


class AddedBlock(StructureChange):
    revision: Revision
