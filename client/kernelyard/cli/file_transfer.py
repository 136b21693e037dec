"""Copies files and directory trees for `kernelyard cp`."""

import os
import sys
from pathlib import Path, PurePosixPath

from kernelyard.cli.formatting import print_message
from kernelyard.errors import ApiError, KernelyardError
from kernelyard.resources.files import Files


def _is_remote_directory(files: Files, session: str, path: PurePosixPath) -> bool:
    try:
        files.list(session, str(path))
    except ApiError as error:
        if error.reason in ("FileNotFound", "NotADirectory"):
            return False
        raise
    return True


def _is_valid_local_name(name: str) -> bool:
    """A name from a sandbox is untrusted, and must not select a path outside the target directory."""
    if sys.platform == "win32" and os.path.isreserved(name):
        return False
    return name not in ("", "..") and Path(name).name == name


def _upload_tree(files: Files, session: str, source: Path, target: PurePosixPath) -> None:
    if not source.is_dir():
        files.upload(session, source, str(target))
        return
    for child in sorted(source.iterdir()):
        if child.is_file() or (child.is_dir() and not child.is_symlink()):
            _upload_tree(files, session, child, target / child.name)
        else:
            print_message(f"Skipped {child}, which is not a regular file or a directory.")


def _download_tree(files: Files, session: str, source: PurePosixPath, target: Path) -> None:
    target.mkdir(exist_ok=True)
    for entry in files.list(session, str(source)):
        if not _is_valid_local_name(entry.name):
            print_message(f"Skipped {entry.name!r} in {source}, which is not a valid file name on this system.")
        elif entry.kind == "directory":
            _download_tree(files, session, source / entry.name, target / entry.name)
        elif entry.kind == "file":
            files.download(session, str(source / entry.name), target / entry.name)
        else:
            print_message(f"Skipped {source / entry.name}, which is not a regular file or a directory.")


def upload_path(
    files: Files, session: str, source: Path, target: PurePosixPath, is_recursive: bool, is_target_directory: bool
) -> None:
    """Copies `source` into `target` if that is a directory, and otherwise to `target`."""
    if source.is_dir() and not is_recursive:
        raise KernelyardError(f"{source} is a directory. Copy it with --recursive.")
    if _is_remote_directory(files, session, target) or is_target_directory:
        target /= source.name
    _upload_tree(files, session, source, target)


def download_path(
    files: Files, session: str, source: PurePosixPath, target: Path, is_recursive: bool, is_target_directory: bool
) -> None:
    """Copies `source` into `target` if that is a directory, and otherwise to `target`."""
    is_source_directory = _is_remote_directory(files, session, source)
    if is_source_directory and not is_recursive:
        raise KernelyardError(f"{session}:{source} is a directory. Copy it with --recursive.")
    if is_target_directory:
        target.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        target /= source.name
    if is_source_directory:
        _download_tree(files, session, source, target)
    else:
        files.download(session, str(source), target)
