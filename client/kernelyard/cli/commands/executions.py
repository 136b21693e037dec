"""`kernelyard executions`."""

from typing import Annotated

import typer

from kernelyard.cli.durations import format_duration, format_time_since
from kernelyard.cli.formatting import Columns, OutputFormat, OutputOption, print_row, print_rows, sanitize_text
lazy from kernelyard.client import Client
lazy from kernelyard.models import Execution

commands = typer.Typer()
group = typer.Typer(help="List executions, or show or cancel one.", invoke_without_command=True)
commands.add_typer(group, name="executions")

ExecutionArgument = Annotated[str, typer.Argument(help="The execution's id.")]
SessionOption = Annotated[str | None, typer.Option("--session", "-s", help="Only this session's executions.")]
LimitOption = Annotated[int, typer.Option(min=1, help="The maximum number of executions.")]


def _format_run_time(execution: Execution) -> str | None:
    if execution.started_at is None or execution.ended_at is None:
        return None
    return format_duration((execution.ended_at - execution.started_at).total_seconds())


EXECUTION_COLUMNS: Columns[Execution] = {
    "id": lambda execution: execution.id,
    "session": lambda execution: execution.session,
    "generation": lambda execution: execution.generation,
    "phase": lambda execution: execution.phase,
    "reason": lambda execution: execution.reason,
    "took": _format_run_time,
    "age": lambda execution: format_time_since(execution.created_at),
}


@group.callback()
def list_by_default(
    context: typer.Context,
    session: SessionOption = None,
    limit: LimitOption = 50,
    output: OutputOption = OutputFormat.table,
) -> None:
    if context.invoked_subcommand is None:
        list_executions(session, limit, output)
    else:
        # Options that precede the subcommand become its defaults.
        context.default_map = {context.invoked_subcommand: context.params}


@group.command("list")
def list_executions(
    session: SessionOption = None, limit: LimitOption = 50, output: OutputOption = OutputFormat.table
) -> None:
    """List the executions that you can access, newest first."""
    print_rows(output, Client().list_executions(session, limit=limit), EXECUTION_COLUMNS)


def _print_execution(execution: Execution, output_format: OutputFormat) -> None:
    print_row(output_format, execution, EXECUTION_COLUMNS)
    if output_format is OutputFormat.json:
        return
    if execution.erased_at:
        print(f"\nThe code and output were erased at {execution.erased_at:%Y-%m-%d %H:%M:%S %Z}.")
    for title, text in (("Message", execution.message), ("Code", execution.code), ("Output", execution.text)):
        if text:
            print(f"\n{title}:", *(f"  {sanitize_text(line.expandtabs())}" for line in text.splitlines()), sep="\n")


@group.command("get")
def show_execution(execution_id: ExecutionArgument, output: OutputOption = OutputFormat.table) -> None:
    """Show an execution with its code and output."""
    _print_execution(Client().get_execution(execution_id), output)


@group.command("cancel")
def cancel_execution(execution_id: ExecutionArgument, output: OutputOption = OutputFormat.table) -> None:
    """Cancel an execution, and wait until it ends."""
    client = Client()
    _print_execution(client.wait(client.cancel(execution_id).id), output)
