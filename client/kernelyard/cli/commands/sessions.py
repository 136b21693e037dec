"""`kernelyard sessions`."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Annotated

import typer

from kernelyard.cli.commands.executions import EXECUTION_COLUMNS
from kernelyard.cli.durations import build_duration_option, format_time_since, format_time_until
from kernelyard.cli.formatting import (
    Columns,
    OutputFormat,
    OutputOption,
    print_json,
    print_row,
    print_rows,
    sanitize_text,
)
lazy from kernelyard.client import Client
lazy from kernelyard.models import Generation, Session

commands = typer.Typer()
group = typer.Typer(help="List sessions, or manage one.", invoke_without_command=True)
commands.add_typer(group, name="sessions")

SessionArgument = Annotated[str, typer.Argument(help="The session's name.")]

_MAX_EVIDENCE_LENGTH = 300
_SESSION_COLUMNS: Columns[Session] = {
    "name": lambda session: session.name,
    "profile": lambda session: session.profile,
    "owner": lambda session: session.owner,
    "phase": lambda session: session.phase,
    "reason": lambda session: session.reason,
    "generation": lambda session: session.generation,
    "cull in": lambda session: format_time_until(session.cull_at),
    "age": lambda session: format_time_since(session.created_at),
}


@group.callback()
def list_by_default(context: typer.Context, output: OutputOption = OutputFormat.table) -> None:
    if context.invoked_subcommand is None:
        list_sessions(output)
    else:
        # Options that precede the subcommand become its defaults.
        context.default_map = {context.invoked_subcommand: context.params}


@group.command("list")
def list_sessions(output: OutputOption = OutputFormat.table) -> None:
    """List the sessions that you can access."""
    print_rows(output, Client().list_sessions(), _SESSION_COLUMNS)


@group.command("create")
def create_session(
    name: Annotated[str | None, typer.Argument(help="The session's name. Default: a generated name.")] = None,
    profile: Annotated[str | None, typer.Option(help="The session's profile. Default: default.")] = None,
    idle_timeout: Annotated[
        float | None, build_duration_option("Stop the kernel after this idle time. Default: the profile's.")
    ] = None,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Create a session, or show it if it exists."""
    print_row(output, Client().create_session(name, profile, idle_timeout=idle_timeout), _SESSION_COLUMNS)


@group.command("extend")
def extend_session(
    name: SessionArgument,
    protect: Annotated[
        float | None, build_duration_option("Also prevent culling for this long. 0 removes the protection.")
    ] = None,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Reset a session's idle timer."""
    protected_until = None if protect is None else datetime.now(UTC) + timedelta(seconds=protect)
    print_row(output, Client().extend(name, protected_until), _SESSION_COLUMNS)


@group.command("share")
def share_session(
    name: SessionArgument,
    subjects: Annotated[
        list[str] | None, typer.Argument(help="The complete list of users. Omit it to stop sharing.")
    ] = None,
) -> None:
    """Set which other users can access a session."""
    session = Client().share(name, subjects or [])
    print(f"Shared with: {sanitize_text(', '.join(session.shared_with) or 'nobody')}.")


def _add_session_command(command_name: str, send_request: Callable[[str], Session], help_text: str) -> None:
    @group.command(command_name, help=help_text)
    def run_command(name: SessionArgument, output: OutputOption = OutputFormat.table) -> None:
        print_row(output, send_request(name), _SESSION_COLUMNS)


_add_session_command("get", lambda name: Client().get_session(name), "Show one session.")
_add_session_command("interrupt", lambda name: Client().interrupt(name), "Cancel the running execution.")
_add_session_command("restart", lambda name: Client().restart(name), "Replace a session's kernel and keep its files.")
_add_session_command("pause", lambda name: Client().pause(name), "Stop a session's kernel and keep its files.")
_add_session_command("resume", lambda name: Client().resume(name), "Start a kernel for a session that has none.")
_add_session_command("delete", lambda name: Client().delete_session(name), "Delete a session and its files.")


def _build_timeline(session: Session, generations: list[Generation]) -> Iterator[tuple[datetime, str]]:
    """Yields (timestamp, description) pairs, oldest first. `generations` is ordered newest first."""
    yield session.created_at, f"{session.owner} created the session, with id {session.id}."
    for generation in reversed(generations):
        label = f"Generation {generation.number}"
        yield generation.opened_at, f"{label} opened, in sandbox {generation.sandbox_id}."
        if generation.ready_at:
            yield generation.ready_at, f"{label} became ready."
        if generation.ended_at:
            outcome = "failed" if generation.failed else "ended"
            yield generation.ended_at, f"{label} {outcome} ({generation.reason}). {generation.message}"
            if generation.evidence:
                yield generation.ended_at, f"The sandbox had sent: {generation.evidence[:_MAX_EVIDENCE_LENGTH]}"


@group.command("describe")
def describe_session(name: SessionArgument, output: OutputOption = OutputFormat.table) -> None:
    """Show a session's status and history. This includes why each kernel ended, and the latest executions."""
    client = Client()
    session = client.get_session(name)
    generations = client.list_generations(name)
    executions = client.list_executions(name, limit=10)
    if output is OutputFormat.json:
        print_json({"session": session, "generations": generations, "executions": executions})
        return
    print_row(output, session, _SESSION_COLUMNS)
    if session.message:
        print(f"\n{sanitize_text(session.message)}")
    if session.protected_until and session.protected_until > datetime.now(UTC):
        print(f"\nThe session is protected from culling for {format_time_until(session.protected_until)}.")
    print()
    for timestamp, description in _build_timeline(session, generations):
        print(f"{timestamp:%Y-%m-%d %H:%M:%S %Z}  {sanitize_text(description)}")
    if executions:
        print("\nLatest executions:")
        print_rows(output, executions, EXECUTION_COLUMNS)
