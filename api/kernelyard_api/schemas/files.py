"""Models and path parameters for a session's files."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import Path, Query
from pydantic import AfterValidator, BaseModel, Field

from kernelyard_api.schemas.common import RequestBody


def _validate_relative_path(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/") or "\0" in path:
        raise ValueError('the path must be relative to the session directory, with no leading "/", no ".." and no NUL')
    return path


def _validate_file_name(name: str) -> str:
    """The name comes from the sandbox, and clients append it to local paths."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ValueError("the name must be a single path component")
    return name


FilePath = Annotated[
    str,
    Path(max_length=4096, description="Relative to the session directory."),
    AfterValidator(_validate_relative_path),
]
DirectoryPath = Annotated[
    str,
    Query(max_length=4096, description="The directory to list, relative to the session directory."),
    AfterValidator(_validate_relative_path),
]


class FileEntry(BaseModel):
    name: Annotated[str, AfterValidator(_validate_file_name)]
    kind: Literal["file", "directory", "link", "other"]
    size: int | None = Field(ge=0, description="The size in bytes. Null unless `kind` is `file`.")
    modified_at: datetime


class NewPublication(RequestBody):
    path: Annotated[str, Field(min_length=1, max_length=4096), AfterValidator(_validate_relative_path)]
