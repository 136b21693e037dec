"""Lists, transfers, deletes and publishes a session's files through the relay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import partial
from urllib.parse import quote

from fastapi import Request, Response
from pydantic import BaseModel

from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.capacity.jobs import create_spool_file
from kernelyard_api.capacity.uploads import spool_chunks
from kernelyard_api.content.publications import store_publication
from kernelyard_api.middleware.body_limit import set_body_limit
from kernelyard_api.relay.connection import RelayConnection, call_relay, open_relay, resolve_relay_target
from kernelyard_api.relay.replies import EmptyReply, build_protocol_violation_error
from kernelyard_api.relay.responses import RelayStreamingResponse
from kernelyard_api.responses.streaming import UNTRUSTED_DOWNLOAD_HEADERS
from kernelyard_api.schemas.files import FileEntry
from kernelyard_api.schemas.pagination import Page, build_page, decode_cursor
from kernelyard_api.state import get_app_state
from kernelyard_store.errors import InvalidRequestError, RequestError, TooLargeError
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.outputs import publications
from kernelyard_store.outputs.publications import Publication

MAX_UPLOAD_BYTES = 1 << 30


class _FileListReply(BaseModel):
    items: list[FileEntry]


async def list_files(
    request: Request, caller: Caller, session_name: str, path: str, cursor: str | None, limit: int
) -> Page[FileEntry]:
    after_name = decode_cursor(cursor, str) or ""
    target = await resolve_relay_target(request, caller, session_name)
    reply = await call_relay(
        request, caller, target, "list", _FileListReply, path=path, after=after_name, limit=limit + 1
    )
    return build_page(reply.items, limit, lambda entry: entry.name)


async def _iterate_file_chunks(relay: RelayConnection, remaining_bytes: int) -> AsyncIterator[bytes]:
    while remaining_bytes:
        chunk = await relay.receive_message()
        if isinstance(chunk, str) or len(chunk) > remaining_bytes:
            raise build_protocol_violation_error()
        relay.has_activity = True
        remaining_bytes -= len(chunk)
        yield chunk


async def download_file(request: Request, caller: Caller, session_name: str, path: str) -> Response:
    target = await resolve_relay_target(request, caller, session_name)
    async with AsyncExitStack() as exit_stack:
        relay = await exit_stack.enter_async_context(open_relay(request, caller, target, "download", path=path))
        size_bytes = (await relay.receive_reply(FileEntry)).size or 0
        headers = {
            "Content-Length": str(size_bytes),
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(path.rpartition('/')[2], safe='')}",
            "Cache-Control": "no-store",
            **UNTRUSTED_DOWNLOAD_HEADERS,
        }
        chunks = _iterate_file_chunks(relay, size_bytes)
        return RelayStreamingResponse(chunks, exit_stack, headers=headers, media_type="application/octet-stream")


async def upload_file(request: Request, caller: Caller, session_name: str, path: str) -> FileEntry:
    set_body_limit(request, MAX_UPLOAD_BYTES)
    if (size_bytes := int(request.headers.get("content-length", 0))) > MAX_UPLOAD_BYTES:
        message = f"The file is {size_bytes:,} bytes, and may be at most 1 GiB. Split it, or fetch it from a cell."
        raise TooLargeError("FileTooLarge", message)
    if path.endswith("/"):
        raise InvalidRequestError("InvalidPath", f'The path "{path:.200}" must end with a file name, not with "/".')
    target = await resolve_relay_target(request, caller, session_name)
    async with open_relay(request, caller, target, "upload", path=path) as relay:
        await relay.receive_reply(EmptyReply)
        # The sidecar can reject the upload at any time, for example if the volume is full.
        reply_task = asyncio.create_task(relay.receive_reply(FileEntry), name="receive upload reply")
        try:
            async for chunk in request.stream():
                if reply_task.done():
                    break
                relay.has_activity = True
                await relay.send_message(chunk)
            # An empty JSON object ends the upload. If sending it fails, `reply_task` has the cause.
            with suppress(RequestError):
                await relay.send_message({})
            return await reply_task
        finally:
            reply_task.cancel()
            await asyncio.gather(reply_task, return_exceptions=True)


async def delete_file(request: Request, caller: Caller, session_name: str, path: str, *, is_recursive: bool) -> None:
    target = await resolve_relay_target(request, caller, session_name)
    await call_relay(request, caller, target, "delete", EmptyReply, path=path, recursive=is_recursive)


async def publish_file(
    request: Request, caller: Caller, session_name: str, path: str, idempotency: Idempotency
) -> Publication:
    target = await resolve_relay_target(request, caller, session_name)
    budgets, user = get_app_state(request).budgets, get_user_key(request.scope)
    # Reserve the maximum size before opening the relay. The actual size is known only once the download has started,
    # and waiting for disk space at that point would keep the relay's buffers in memory.
    async with budgets.upload_disk.reserve_capacity(user, publications.MAX_PUBLICATION_BYTES):
        with create_spool_file() as file:
            async with open_relay(request, caller, target, "download", path=path) as relay:
                size_bytes = (await relay.receive_reply(FileEntry)).size or 0
                if size_bytes > publications.MAX_PUBLICATION_BYTES:
                    message = f"The file is {size_bytes:,} bytes, and a published file may be at most 64 MiB."
                    raise TooLargeError("FileTooLarge", f"{message} Download it instead.")
                await spool_chunks(_iterate_file_chunks(relay, size_bytes), file, budgets.stall_timeout)
            job = partial(store_publication, caller, target, path, idempotency)
            return await budgets.jobs.run_job(user, job, file, size_bytes)
