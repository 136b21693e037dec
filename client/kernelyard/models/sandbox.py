"""Replies about the contents of a sandbox: files, packages, terminals and the kernel's namespace."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class FileEntry(Struct):
    """A directory entry. `kind` is `file`, `directory`, `link` or `other`, and `size` is in bytes."""

    name: str
    kind: str
    size: int | None
    modified_at: datetime


class Publication(Struct):
    """An immutable copy of a session's file. `client.artifact(id)` returns its content.

    `after_execution` is the id of the last execution that had started when the file was published.
    """

    id: str
    media_type: str
    size: int
    sha256: str
    path: str
    session: str
    session_id: str
    generation: int
    image: str | None
    published_by: str
    after_execution: str | None
    after_source_hash: str | None
    created_at: datetime


class Package(Struct):
    """An installed Python distribution. `source` is `image` or `session`."""

    name: str
    version: str
    source: str


class PackageList(Struct):
    """All packages of a session. `client.packages.list` returns its `items`."""

    items: list[Package]


class Completion(Struct):
    """Code completions. Each of `matches` replaces the code from `cursor_start` to `cursor_end`."""

    matches: list[str]
    cursor_start: int
    cursor_end: int
    metadata: dict[str, Any] = {}


class Inspection(Struct):
    """The documentation of the object at the cursor. `data` maps media types to content."""

    found: bool
    data: dict[str, Any] = {}


class TerminalTicket(Struct):
    """A single-use credential for the terminal WebSocket at `path`. `AsyncClient.terminal` requests and uses it."""

    ticket: str
    path: str
    generation: int
    expires_at: datetime
    tracked: bool = False
