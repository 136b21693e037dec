"""`kernelyard erase`."""

from typing import Annotated

import typer

lazy from kernelyard.client import Client
lazy from kernelyard.models import ErasureResult

commands = typer.Typer()


def _print_result(result: ErasureResult) -> None:
    print(f"Executions erased: {result.erased_count}")
    if result.unfinished_count:
        print(f"Not erased, because they have not ended: {result.unfinished_count}")


@commands.command("erase")
def erase_content(
    execution_ids: Annotated[list[str] | None, typer.Argument(metavar="[EXECUTION]...", help="Execution ids.")] = None,
    session: Annotated[
        str | None,
        typer.Option("--session", "-s", help="Erase this session's executions. For a deleted session, give its id."),
    ] = None,
    deleted_sessions: Annotated[
        bool, typer.Option("--deleted-sessions", help="Erase the executions of all your deleted sessions.")
    ] = False,
) -> None:
    """Permanently erase stored code and output. This releases their quota. Files and variables are kept."""
    if [bool(execution_ids), session is not None, deleted_sessions].count(True) != 1:
        raise typer.BadParameter("give exactly one of: execution ids, --session, --deleted-sessions")
    client = Client()
    if session is not None:
        _print_result(client.erase_session(session))
    elif deleted_sessions:
        _print_result(client.erase_deleted_sessions())
    for execution_id in execution_ids or ():
        client.erase_execution(execution_id)
        print(f"Erased {execution_id}")
