"""Creates, imports, reads, exports and updates whole notebooks."""

import asyncio
from functools import partial
from urllib.parse import quote
from uuid import UUID

from fastapi import Request, Response

from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.capacity.jobs import create_spool_file
from kernelyard_api.capacity.processes import ResourceLimitError
from kernelyard_api.capacity.uploads import spool_chunks
from kernelyard_api.middleware.body_limit import set_body_limit
from kernelyard_api.notebooks.ipynb_export import EXPORT_PREFIX, write_ipynb
from kernelyard_api.notebooks.ipynb_import import MAX_IMPORT_BYTES, import_notebook_file
from kernelyard_api.notebooks.validation import validate_notebook_metadata
from kernelyard_api.notebooks.view import write_notebook_page
from kernelyard_api.responses.streaming import build_job_response
from kernelyard_api.schemas.idempotency import build_idempotency, build_upload_idempotency
from kernelyard_api.schemas.notebooks import NewNotebook, NotebookUpdate
from kernelyard_api.state import get_app_state, get_database
from kernelyard_store.db.database import Database
from kernelyard_store.errors import TooLargeError
from kernelyard_store.models import Caller
from kernelyard_store.notebooks import lifecycle, queries, snapshots
from kernelyard_store.notebooks.models import Notebook, NotebookDocument
from kernelyard_store.notebooks.snapshots import NotebookVersion

IPYNB_MEDIA_TYPE = "application/x-ipynb+json"


async def create_notebook(request: Request, caller: Caller, body: NewNotebook, idempotency_key: str | None) -> Notebook:
    metadata = await asyncio.to_thread(validate_notebook_metadata, body.metadata)
    return await lifecycle.create_notebook(
        get_database(request),
        caller,
        title=body.title,
        profile=body.profile,
        document=NotebookDocument(metadata, []),
        idempotency=build_idempotency(request, idempotency_key, body),
    )


async def import_notebook(
    request: Request, caller: Caller, title: str, profile: str | None, idempotency_key: str | None
) -> Notebook:
    """Reads the .ipynb file from the body of `request`."""
    set_body_limit(request, MAX_IMPORT_BYTES)
    budgets, user = get_app_state(request).budgets, get_user_key(request.scope)
    declared_bytes = int(request.headers.get("content-length", MAX_IMPORT_BYTES))
    async with budgets.upload_disk.reserve_capacity(user, min(declared_bytes, MAX_IMPORT_BYTES)):
        with create_spool_file() as file:
            size_bytes = await spool_chunks(request.stream(), file, budgets.stall_timeout)
            idempotency = await build_upload_idempotency(
                request, idempotency_key, f"{title}\n{profile}\n".encode(), file
            )
            job = partial(import_notebook_file, caller, title, profile, idempotency)
            try:
                return await budgets.jobs.run_job(user, job, file, size_bytes, parses_document=True)
            except ResourceLimitError as error:
                message = f"The notebook cannot be imported: {error}. Clear its outputs, or split it."
                raise TooLargeError("NotebookTooLarge", message) from None


async def get_notebook_version(request: Request, caller: Caller, notebook_id: UUID) -> NotebookVersion:
    """The query is throttled, because it reads a row for each block."""
    state = get_app_state(request)
    async with state.budgets.database.acquire_slice(get_user_key(request.scope)):
        return await snapshots.get_notebook_version(state.db, caller, notebook_id)


async def get_notebook_page(request: Request, caller: Caller, notebook_id: UUID, offset: int, limit: int) -> Response:
    notebook = await get_notebook_version(request, caller, notebook_id)
    job = partial(write_notebook_page, notebook, offset, limit)
    return build_job_response(request, job, notebook.size_bytes, (notebook, offset, limit))


async def export_notebook(request: Request, caller: Caller, notebook_id: UUID) -> Response:
    notebook = await get_notebook_version(request, caller, notebook_id)
    file_stem = quote(notebook.title.removesuffix(".ipynb"), safe="")
    return build_job_response(
        request,
        partial(write_ipynb, notebook),
        notebook.size_bytes,
        (notebook, IPYNB_MEDIA_TYPE),
        media_type=IPYNB_MEDIA_TYPE,
        headers={"Content-Disposition": f"attachment; filename*=UTF-8''{file_stem}.ipynb"},
        known_prefix=EXPORT_PREFIX,
    )


async def update_notebook(db: Database, caller: Caller, notebook_id: UUID, body: NotebookUpdate) -> Notebook:
    metadata = None if body.metadata is None else await asyncio.to_thread(validate_notebook_metadata, body.metadata)
    await lifecycle.update_notebook(
        db, caller, notebook_id, structure_version=body.structure_version, title=body.title, metadata=metadata
    )
    notebook = await queries.get_notebook(db, caller, notebook_id)
    # The row may already have a later version, whose changes the caller has not seen.
    return notebook.model_copy(update={"structure_version": body.structure_version + 1})
