"""`client.files`."""

import asyncio
import io
import os
import secrets
from pathlib import Path
from typing import BinaryIO

from kernelyard.errors import KernelyardError
from kernelyard.http.encoding import build_path, quote_segment
from kernelyard.http.transport import NO_RETRY
from kernelyard.models import FileEntry
from kernelyard.resources.base import AsyncResource
from kernelyard.sync_wrapper import SyncWrapper, wrap_coroutine


def _build_file_route(session: str, path: str) -> str:
    quoted_path = "/".join(segment and quote_segment(segment) for segment in path.split("/"))
    return f"{build_path('sessions', session, 'files')}/{quoted_path}"


class AsyncFiles(AsyncResource):
    """Read and write a session's files. `path` is relative to the session's directory, with `/` as the separator."""

    async def list(self, session: str, path: str = "") -> list[FileEntry]:
        """Returns the entries of one directory, sorted by name."""
        return await self.http.list_models(build_path("sessions", session, "files"), FileEntry, filters={"path": path})

    async def read(self, session: str, path: str, *, limit: int | None = None) -> bytes:
        """Returns a file's content. Raises `KernelyardError` if the file is larger than `limit` bytes."""
        async with self.http.open_response("GET", _build_file_route(session, path)) as response:
            if limit is not None and (response.content_length or 0) > limit:
                raise KernelyardError(f"{path} has {response.content_length:,} bytes, and the limit is {limit:,}.")
            return await response.read()

    async def write(self, session: str, path: str, content: bytes | str) -> FileEntry:
        """Creates or replaces a file, and creates missing parent directories. Text is encoded as UTF-8."""
        encoded_content = content.encode() if isinstance(content, str) else content
        return await self._send_file(session, path, io.BytesIO(encoded_content))

    async def upload(self, session: str, source: str | os.PathLike[str], path: str | None = None) -> FileEntry:
        """Streams the local file `source` to `path`, which defaults to the file's name."""
        with open(source, "rb") as file:
            return await self._send_file(session, path or Path(source).name, file)

    async def _send_file(self, session: str, path: str, file: BinaryIO) -> FileEntry:
        # With `Expect: 100-continue`, the API can reject the request before the content is sent.
        route = _build_file_route(session, path)
        async with self.http.open_response("PUT", route, data=file, expect100=True) as response:
            return self.http.decode_reply(await response.read(), FileEntry)

    async def download(self, session: str, path: str, target: str | os.PathLike[str]) -> None:
        """Streams a file to the local path `target`, which is replaced only once the download is complete."""
        target = Path(target).resolve()
        if target.exists() and not target.is_file():
            raise KernelyardError(f"The download target {target} exists and is not a regular file.")
        temporary_path = target.with_name(f".kernelyard-download-{secrets.token_hex(8)}")
        try:
            async with self.http.open_response("GET", _build_file_route(session, path)) as response:
                with temporary_path.open("xb") as file:
                    async for chunk in response.content.iter_any():
                        await asyncio.to_thread(file.write, chunk)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)

    async def delete(self, session: str, path: str, *, recursive: bool = False) -> None:
        """Deletes a file or directory. A directory that is not empty requires `recursive`."""
        route = _build_file_route(session, path)
        await self.http.request_bytes("DELETE", route, query={"recursive": recursive}, retry_timeout=NO_RETRY)


class Files(SyncWrapper[AsyncFiles]):
    list = wrap_coroutine(AsyncFiles.list)
    read = wrap_coroutine(AsyncFiles.read)
    write = wrap_coroutine(AsyncFiles.write)
    upload = wrap_coroutine(AsyncFiles.upload)
    download = wrap_coroutine(AsyncFiles.download)
    delete = wrap_coroutine(AsyncFiles.delete)
