"""File access that is confined to the session's directory. Every method blocks, so callers run it in a thread."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from kernelyard_sidecar.relay.errors import RelayError
from kernelyard_sidecar.relay.listing import decode_name, iterate_names
from kernelyard_sidecar.sandbox import environment
from kernelyard_sidecar.sandbox.uploads import TEMPORARY_PREFIX

_KINDS_BY_FILE_TYPE = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}


def _build_entry(name: str, status: os.stat_result) -> dict[str, Any]:
    kind = _KINDS_BY_FILE_TYPE.get(stat.S_IFMT(status.st_mode), "other")
    size_bytes = status.st_size if kind == "file" else None
    return {"name": decode_name(name), "kind": kind, "size": size_bytes, "modified_at": status.st_mtime}


def _require_regular_file(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(status.st_mode):
        raise RelayError(409, "NotAFile", "The path names a pipe, a socket or a device, not a regular file.")


class SessionDirectory:
    def __init__(self, root: Path) -> None:
        self._root = root

    def _resolve_path(self, path: str | Path) -> Path:
        """Resolves symbolic links in `path`, and returns the result relative to the root."""
        root = os.path.realpath(self._root)
        try:
            return Path(os.path.realpath(Path(root, path))).relative_to(root)
        except ValueError:
            raise RelayError(403, "OutsideFolder", "The path resolves outside the session's directory.") from None

    @contextmanager
    def _open_directory(self, resolved_path: Path, create: bool = False) -> Iterator[int]:
        """Follows no symbolic link, so a link created after `_resolve_path` cannot lead outside the root."""
        directory_fd = os.open(self._root, os.O_DIRECTORY)
        try:
            for component in resolved_path.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(component, dir_fd=directory_fd)
                parent_fd = directory_fd
                directory_fd = os.open(component, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
                os.close(parent_fd)
            yield directory_fd
        finally:
            os.close(directory_fd)

    def list_entries(self, path: str, after_name: str, limit: int) -> list[dict[str, Any]]:
        resolved_path, entries = self._resolve_path(path), []
        state_directory_name = None if resolved_path.parts else environment.STATE_DIRECTORY

        def is_hidden(name: str) -> bool:
            return name == state_directory_name or name.startswith(TEMPORARY_PREFIX)

        with self._open_directory(resolved_path) as directory_fd:
            for name in iterate_names(directory_fd, after_name, is_hidden):
                with suppress(FileNotFoundError):
                    entries.append(_build_entry(name, os.lstat(name, dir_fd=directory_fd)))
                if len(entries) == limit:
                    break
        return entries

    def open_file(self, path: str) -> tuple[BinaryIO, dict[str, Any]]:
        """Returns the file, open for reading, and its entry."""
        resolved_path = self._resolve_path(path)
        with self._open_directory(resolved_path.parent) as directory_fd:
            _require_regular_file(os.lstat(resolved_path.name or ".", dir_fd=directory_fd))
            file_fd = os.open(resolved_path.name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
        return open(file_fd, "rb"), _build_entry(resolved_path.name, os.fstat(file_fd))

    def start_upload(self, path: str, temporary_name: str) -> PendingUpload:
        resolved_path = self._resolve_path(path)
        with self._open_directory(resolved_path.parent, create=True) as directory_fd:
            return PendingUpload(directory_fd, resolved_path.name or ".", temporary_name)

    def delete_path(self, path: str, recursive: bool) -> None:
        """If `path` is a symbolic link, deletes the link and not its target."""
        name = Path(path).name
        if name in ("", ".."):
            raise RelayError(422, "InvalidPath", "The path must name an entry inside the session's directory.")
        with self._open_directory(self._resolve_path(Path(path).parent)) as directory_fd:
            if not stat.S_ISDIR(os.lstat(name, dir_fd=directory_fd).st_mode):
                os.unlink(name, dir_fd=directory_fd)
            elif recursive:
                shutil.rmtree(name, dir_fd=directory_fd)
            else:
                os.rmdir(name, dir_fd=directory_fd)


class PendingUpload:
    """A temporary file that `commit_file` renames to `name`. It keeps the mode of a file that it replaces."""

    def __init__(self, directory_fd: int, name: str, temporary_name: str) -> None:
        self._name, self._temporary_name, self._mode = name, temporary_name, None
        with suppress(FileNotFoundError):
            _require_regular_file(existing_status := os.lstat(name, dir_fd=directory_fd))
            self._mode = stat.S_IMODE(existing_status.st_mode)
        file_fd = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory_fd)
        self.file = open(file_fd, "wb")  # noqa: SIM115 - closed by close()
        self._directory_fd = os.dup(directory_fd)

    def commit_file(self) -> dict[str, Any]:
        """Returns the file's entry."""
        self.file.flush()
        if self._mode is not None:
            os.fchmod(self.file.fileno(), self._mode)
        os.fsync(self.file)
        os.rename(self._temporary_name, self._name, src_dir_fd=self._directory_fd, dst_dir_fd=self._directory_fd)
        return _build_entry(self._name, os.fstat(self.file.fileno()))

    def close(self) -> None:
        """Deletes the temporary file if it was not committed."""
        with suppress(OSError):
            os.unlink(self._temporary_name, dir_fd=self._directory_fd)
        with suppress(OSError):
            self.file.close()
        os.close(self._directory_fd)
