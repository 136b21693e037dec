"""Relay operations on the session's files."""

from asyncio import to_thread

from kernelyard_sidecar.relay.directory import SessionDirectory
from kernelyard_sidecar.relay.request import CHUNK_BYTES, RelayRequest


async def list_directory(request: RelayRequest, path: str, after: str, limit: int) -> None:
    entries = await to_thread(SessionDirectory(request.files_directory).list_entries, path, after, limit)
    await request.send_reply(items=entries)


async def download_file(request: RelayRequest, path: str) -> None:
    """Replies with the file's entry, and then sends the entry's `size` in bytes, or fewer if the file shrinks."""
    file, entry = await to_thread(SessionDirectory(request.files_directory).open_file, path)
    with file:
        await request.send_reply(**entry)
        remaining_bytes = entry["size"]
        while chunk := await to_thread(file.read, min(remaining_bytes, CHUNK_BYTES)):
            await request.connection.send(chunk)
            remaining_bytes -= len(chunk)


async def upload_file(request: RelayRequest, path: str) -> None:
    """Replies when it is ready for content, and again after the text message that ends the content."""
    with request.runner.uploads.track_upload() as temporary_name:
        upload = await to_thread(SessionDirectory(request.files_directory).start_upload, path, temporary_name)
        try:
            await request.send_reply()
            while isinstance(chunk := await request.connection.recv(), bytes):
                await to_thread(upload.file.write, chunk)
            entry = await to_thread(upload.commit_file)
        finally:
            await to_thread(upload.close)
    await request.send_reply(**entry)


async def delete_path(request: RelayRequest, path: str, recursive: bool) -> None:
    await to_thread(SessionDirectory(request.files_directory).delete_path, path, recursive)
    await request.send_reply()
