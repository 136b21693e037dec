"""`kernelyard shell`."""

import typer

from kernelyard.cli.commands.sessions import SessionArgument
lazy from kernelyard.cli.interactive_shell import run_shell

commands = typer.Typer()


@commands.command("shell")
def open_shell(session: SessionArgument) -> None:
    """Open a terminal in a session's sandbox. Its input and output are not recorded. Not available on Windows."""
    raise typer.Exit(run_shell(session))
