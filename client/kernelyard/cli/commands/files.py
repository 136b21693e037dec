"""`kernelyard cp`, `ls` and `rm`."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Annotated

import typer

from kernelyard.cli.durations import format_time_since
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_rows
from kernelyard.errors import KernelyardError
lazy from kernelyard.cli.file_transfer import download_path, upload_path
lazy from kernelyard.client import Client

commands = typer.Typer()

_REMOTE_LOCATION_PATTERN = re.compile(r"([a-z0-9][-a-z0-9]*):(.*)", re.DOTALL)
LocationArgument = Annotated[str, typer.Argument(help="A local path, or SESSION:PATH.")]
RemoteLocationArgument = Annotated[
    str, typer.Argument(metavar="SESSION[:PATH]", help="PATH is relative to the session's directory.")
]
RecursiveOption = Annotated[bool, typer.Option("--recursive", "-r", help="Include directories and their contents.")]


def parse_remote_location(location: str) -> tuple[str, PurePosixPath] | None:
    """Returns (session, path), or None for a local path."""
    # On Windows, an absolute path such as c:\data also matches the pattern.
    match = None if os.path.isabs(location) else _REMOTE_LOCATION_PATTERN.fullmatch(location)
    return (match[1], PurePosixPath(match[2])) if match else None


@commands.command("cp")
def copy_files(source: LocationArgument, target: LocationArgument, recursive: RecursiveOption = False) -> None:
    """Copy files to or from a session. For example: `cp data.csv demo:` or `cp -r demo:results .`"""
    remote_source, remote_target = parse_remote_location(source), parse_remote_location(target)
    if not (remote := remote_source or remote_target) or (remote_source and remote_target):
        raise typer.BadParameter(
            "exactly one of source and target must be SESSION:PATH. Write a local name that has a colon as ./NAME"
        )
    session, remote_path = remote
    # A trailing separator means that the target is a directory, even if it does not exist yet.
    is_target_directory = target.endswith(("/", os.sep))
    with Client() as client:
        try:
            if remote_source:
                download_path(client.files, session, remote_path, Path(target), recursive, is_target_directory)
            else:
                upload_path(client.files, session, Path(source), remote_path, recursive, is_target_directory)
        except OSError as error:
            raise KernelyardError(f"Cannot copy {source} to {target}: {error.strerror}.") from error


@commands.command("ls")
def list_directory(location: RemoteLocationArgument, output: OutputOption = OutputFormat.table) -> None:
    """List a directory of a session."""
    session, _, path = location.partition(":")
    with Client() as client:
        entries = client.files.list(session, path)
    print_rows(
        output,
        entries,
        {
            "name": lambda entry: entry.name,
            "kind": lambda entry: entry.kind,
            "size": lambda entry: entry.size,
            "age": lambda entry: format_time_since(entry.modified_at),
        },
    )


@commands.command("rm")
def delete_path(location: RemoteLocationArgument, recursive: RecursiveOption = False) -> None:
    """Delete a file or a directory of a session."""
    session, _, path = location.partition(":")
    with Client() as client:
        client.files.delete(session, path, recursive=recursive)
