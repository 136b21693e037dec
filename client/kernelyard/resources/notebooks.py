"""`client.notebooks`."""

from collections.abc import AsyncGenerator, Sequence
from typing import Any

from kernelyard.http.encoding import build_path
from kernelyard.http.event_stream import stream_execution_events
from kernelyard.http.transport import NO_RETRY, generate_idempotency_key
from kernelyard.models import (
    AddedBlock,
    Event,
    Execution,
    Notebook,
    NotebookPage,
    NotebookRun,
    Proposal,
    Revision,
    Session,
    StructureChange,
)
from kernelyard.resources.base import AsyncResource
from kernelyard.sync_wrapper import SyncWrapper, wrap_coroutine, wrap_generator


def _build_route(*segments: str) -> str:
    return build_path("notebooks", *segments)


class AsyncNotebooks(AsyncResource):
    """Edit and run notebooks.

    A write with an outdated `structure_version` or `base_revision_id` raises `ApiError` with status 409. Its `problem`
    has the `current` state, and the `draft_id` under which the rejected content was saved. `**content` takes a block's
    `type`, `metadata` and `attachments`.
    """

    async def create(
        self, title: str | None = None, profile: str | None = None, metadata: dict[str, Any] | None = None
    ) -> Notebook:
        """Creates an empty notebook, without starting a kernel."""
        body = {"title": title, "profile": profile, "metadata": metadata}
        return await self.http.create_model(_build_route(), Notebook, body)

    async def import_ipynb(self, data: bytes, title: str | None = None, profile: str | None = None) -> Notebook:
        """Creates a notebook from the content of an .ipynb file."""
        query, headers = {"title": title, "profile": profile}, {"Idempotency-Key": generate_idempotency_key()}
        reply = await self.http.request_bytes("POST", _build_route("import"), data, query=query, headers=headers)
        return self.http.decode_reply(reply, Notebook)

    async def export_ipynb(self, notebook_id: str) -> bytes:
        """Returns the notebook and its outputs as the content of an .ipynb file."""
        return await self.http.request_bytes("GET", _build_route(notebook_id, "export"))

    async def get(self, notebook_id: str, *, offset: int | None = None, limit: int | None = None) -> NotebookPage:
        """Returns a snapshot with up to `limit` blocks from the index `offset`, by default all blocks."""
        query = {"offset": offset, "limit": limit}
        return await self.http.request_model("GET", _build_route(notebook_id), NotebookPage, query=query)

    async def list_notebooks(self, limit: int | None = None) -> list[Notebook]:
        """Returns the notebooks that the caller can access."""
        return await self.http.list_models(_build_route(), Notebook, limit)

    async def update(
        self,
        notebook_id: str,
        structure_version: int,
        *,
        title: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Notebook:
        """Changes the notebook's title or metadata."""
        body = {"structure_version": structure_version, "title": title, "metadata": metadata}
        return await self.http.request_model("PATCH", _build_route(notebook_id), Notebook, body, retry_timeout=NO_RETRY)

    async def delete(self, notebook_id: str) -> None:
        """Deletes the notebook, its revisions, its session and the session's files."""
        await self.http.request_bytes("DELETE", _build_route(notebook_id), retry_timeout=NO_RETRY)

    async def open_session(self, notebook_id: str) -> Session:
        """Returns the notebook's session, and creates it if it does not exist."""
        return await self.http.request_model("POST", _build_route(notebook_id, "session"), Session)

    async def add(
        self, /, notebook_id: str, structure_version: int, source: str = "", *, index: int | None = None, **content: Any
    ) -> AddedBlock:
        """Inserts a block at `index`, by default at the end."""
        body = {"structure_version": structure_version, "index": index, "source": source, **content}
        return await self.http.create_model(_build_route(notebook_id, "blocks"), AddedBlock, body)

    async def move(self, notebook_id: str, structure_version: int, block_id: str, index: int) -> int:
        """Moves a block to `index`, and returns the new structure version. Moving a removed block restores it."""
        path = _build_route(notebook_id, "blocks", block_id, "move")
        body = {"structure_version": structure_version, "index": index}
        change = await self.http.request_model("POST", path, StructureChange, body, retry_timeout=NO_RETRY)
        return change.structure_version

    async def remove(self, notebook_id: str, structure_version: int, block_id: str) -> int:
        """Removes a block, and returns the new structure version."""
        path, query = _build_route(notebook_id, "blocks", block_id), {"structure_version": structure_version}
        change = await self.http.request_model("DELETE", path, StructureChange, query=query, retry_timeout=NO_RETRY)
        return change.structure_version

    async def save(
        self, /, notebook_id: str, block_id: str, base_revision_id: str, source: str | None = None, **content: Any
    ) -> Revision:
        """Saves a new revision of a block. `base_revision_id` identifies the revision that was edited."""
        body = {"base_revision_id": base_revision_id, "source": source, **content}
        return await self.http.create_model(_build_route(notebook_id, "blocks", block_id), Revision, body, method="PUT")

    async def list_revisions(self, notebook_id: str, block_id: str, limit: int | None = 100) -> list[Revision]:
        """Returns a block's revisions, newest first."""
        return await self.http.list_models(_build_route(notebook_id, "blocks", block_id, "revisions"), Revision, limit)

    async def revert(self, notebook_id: str, block_id: str, base_revision_id: str, revision_id: str) -> Revision:
        """Saves a new revision with the content of the earlier revision `revision_id`."""
        body = {"base_revision_id": base_revision_id, "revision_id": revision_id}
        return await self.http.create_model(_build_route(notebook_id, "blocks", block_id, "revert"), Revision, body)

    async def list_drafts(self, notebook_id: str) -> list[Proposal]:
        """Returns the drafts that conflicting writes left."""
        return await self.http.list_models(_build_route(notebook_id, "drafts"), Proposal)

    async def discard(self, notebook_id: str, draft_id: str) -> None:
        """Deletes a draft."""
        await self.http.request_bytes("DELETE", _build_route(notebook_id, "drafts", draft_id), retry_timeout=NO_RETRY)

    async def propose(
        self,
        /,
        notebook_id: str,
        block_id: str,
        base_revision_id: str,
        source: str | None = None,
        note: str | None = None,
        **content: Any,
    ) -> Proposal:
        """Creates a patch, which changes the block only if it is accepted."""
        body = {"base_revision_id": base_revision_id, "source": source, "note": note, **content}
        return await self.http.create_model(_build_route(notebook_id, "blocks", block_id, "patches"), Proposal, body)

    async def list_patches(self, notebook_id: str) -> list[Proposal]:
        """Returns the notebook's patches."""
        return await self.http.list_models(_build_route(notebook_id, "patches"), Proposal)

    async def accept(self, notebook_id: str, patch_id: str, base_revision_id: str | None = None) -> Proposal:
        """Applies a patch. If the block has changed since the patch, pass its latest revision as `base_revision_id`."""
        path = _build_route(notebook_id, "patches", patch_id, "accept")
        return await self.http.request_model("POST", path, Proposal, {"base_revision_id": base_revision_id})

    async def reject(self, notebook_id: str, patch_id: str) -> Proposal:
        """Closes a patch without applying it."""
        return await self.http.request_model("POST", _build_route(notebook_id, "patches", patch_id, "reject"), Proposal)

    async def run(
        self,
        notebook_id: str,
        blocks: Sequence[str] | None = None,
        *,
        stop_on_error: bool = True,
        restart: bool = False,
        timeout: float | None = None,
        capture: Sequence[str] = (),
        inputs: Sequence[str] = (),
    ) -> NotebookRun:
        """Queues the blocks whose ids are in `blocks`, by default all code blocks, and returns immediately.

        `restart` replaces the kernel first. `timeout` is in seconds for each block. The workspace variables in `inputs`
        are bound before the first block, and those in `capture` are stored after the last.
        """
        body = {
            "blocks": blocks,
            "stop_on_error": stop_on_error,
            "restart": restart,
            "timeout_seconds": timeout,
            "capture": capture,
            "inputs": inputs,
        }
        return await self.http.create_model(_build_route(notebook_id, "run"), NotebookRun, body)

    def stream(self, run: NotebookRun) -> AsyncGenerator[Event]:
        """Yields the events of `run`, and its session's phase changes, until all its executions have ended."""
        return stream_execution_events(self.http, run.session, run.cursor, run.executions)

    async def list_executions(self, notebook_id: str, block_id: str, limit: int | None = 100) -> list[Execution]:
        """Returns a block's executions, newest first and without code or outputs."""
        path = _build_route(notebook_id, "blocks", block_id, "executions")
        return await self.http.list_models(path, Execution, limit)

    async def clear(self, notebook_id: str, block_id: str | None = None) -> None:
        """Hides the outputs of one block, by default of all blocks. The executions keep their outputs."""
        block_segments = () if block_id is None else ("blocks", block_id)
        path = _build_route(notebook_id, *block_segments, "outputs")
        await self.http.request_bytes("DELETE", path, retry_timeout=NO_RETRY)


class Notebooks(SyncWrapper[AsyncNotebooks]):
    create = wrap_coroutine(AsyncNotebooks.create)
    import_ipynb = wrap_coroutine(AsyncNotebooks.import_ipynb)
    export_ipynb = wrap_coroutine(AsyncNotebooks.export_ipynb)
    get = wrap_coroutine(AsyncNotebooks.get)
    list_notebooks = wrap_coroutine(AsyncNotebooks.list_notebooks)
    update = wrap_coroutine(AsyncNotebooks.update)
    delete = wrap_coroutine(AsyncNotebooks.delete)
    open_session = wrap_coroutine(AsyncNotebooks.open_session)
    add = wrap_coroutine(AsyncNotebooks.add)
    move = wrap_coroutine(AsyncNotebooks.move)
    remove = wrap_coroutine(AsyncNotebooks.remove)
    save = wrap_coroutine(AsyncNotebooks.save)
    list_revisions = wrap_coroutine(AsyncNotebooks.list_revisions)
    revert = wrap_coroutine(AsyncNotebooks.revert)
    list_drafts = wrap_coroutine(AsyncNotebooks.list_drafts)
    discard = wrap_coroutine(AsyncNotebooks.discard)
    propose = wrap_coroutine(AsyncNotebooks.propose)
    list_patches = wrap_coroutine(AsyncNotebooks.list_patches)
    accept = wrap_coroutine(AsyncNotebooks.accept)
    reject = wrap_coroutine(AsyncNotebooks.reject)
    run = wrap_coroutine(AsyncNotebooks.run)
    stream = wrap_generator(AsyncNotebooks.stream)
    list_executions = wrap_coroutine(AsyncNotebooks.list_executions)
    clear = wrap_coroutine(AsyncNotebooks.clear)
