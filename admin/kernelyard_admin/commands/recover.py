"""`kernelyard recover`."""

from typing import Annotated

import typer

from kernelyard.cli.formatting import OutputFormat, OutputOption, print_message, print_rows
from kernelyard_admin.database import run_with_database
lazy from kernelyard_store.maintenance import recovery

commands = typer.Typer()


@commands.command("recover")
def recover_database(
    workspace: Annotated[str | None, typer.Option(help="Only this workspace. Default: all workspaces.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the changes without making them.")] = False,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Prepare a database that was restored from a backup.

    Revokes all tokens, unshares sessions and ends unfinished executions as Lost. No files are deleted.
    """
    steps = run_with_database(
        lambda db: recovery.recover_database(db, workspace, is_dry_run=dry_run), migrate=not dry_run
    )
    print_rows(
        output,
        steps,
        {
            "workspace": lambda step: step.workspace,
            "kind": lambda step: step.kind,
            "name": lambda step: step.name,
            "result": lambda step: f"{step.result} (dry run)" if dry_run else step.result,
        },
    )
    for instruction in recovery.ADMINISTRATOR_INSTRUCTIONS:
        print_message(instruction)
    if workspace is not None:
        print_message(
            f'Only workspace "{workspace}" is covered. Run without --workspace to revoke the tokens of all others.'
        )
    if dry_run:
        print_message("This was a dry run: nothing was changed.")
