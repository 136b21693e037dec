"""`kernelyard suspend`, `unsuspend` and `suspensions`."""

from typing import Annotated

import typer

from kernelyard.cli.durations import format_time_since
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_message, print_rows
from kernelyard.errors import KernelyardError
from kernelyard_admin.database import run_with_database
lazy from kernelyard_store.access import suspensions

commands = typer.Typer()

UserOption = Annotated[
    str | None, typer.Option(metavar="SUBJECT", help="The user. Without --workspace, applies in every workspace.")
]
WorkspaceOption = Annotated[
    str | None, typer.Option("--workspace", "-w", help="The workspace. Without --user, applies to all its users.")
]


def _parse_scope(workspace: str | None, user: str | None) -> tuple[str, str]:
    """Returns (workspace, subject), with "*" for an omitted option."""
    # An empty value, as from an unset shell variable, must not extend a user's suspension to the whole workspace.
    if {workspace, user} & {"", "*"} or (workspace is None and user is None):
        raise typer.BadParameter("give --user, --workspace or both, with values other than '' and '*'")
    return workspace or "*", user or "*"


@commands.command("suspend")
def create_suspension(
    user: UserOption = None,
    workspace: WorkspaceOption = None,
    reason: Annotated[str, typer.Option(help="Included in the error message of each rejected request.")] = "",
) -> None:
    """Block a user or a workspace. Executions are cancelled, and files are kept. Needs KERNELYARD_DATABASE_URL."""
    scope = _parse_scope(workspace, user)
    session_count = run_with_database(lambda db: suspensions.create_suspension(db, *scope, reason=reason))
    print(f"Suspended. Sessions in which work was stopped: {session_count}.")
    if not session_count and not run_with_database(lambda db: suspensions.has_token_or_session(db, *scope)):
        print_message('No token or session has that name. Check its spelling; an OIDC user starts with "oidc:".')


@commands.command("unsuspend")
def delete_suspension(user: UserOption = None, workspace: WorkspaceOption = None) -> None:
    """Remove a suspension. Cancelled executions are not rerun. Needs KERNELYARD_DATABASE_URL."""
    scope = _parse_scope(workspace, user)
    if not run_with_database(lambda db: suspensions.delete_suspension(db, *scope)):
        raise KernelyardError(
            f'There is no suspension for workspace "{scope[0]}" and user "{scope[1]}". '
            "`kernelyard suspensions` lists the active ones."
        )
    print("The suspension was removed.")


@commands.command("suspensions")
def list_suspensions(output: OutputOption = OutputFormat.table) -> None:
    """List the active suspensions. Needs KERNELYARD_DATABASE_URL."""
    print_rows(
        output,
        run_with_database(suspensions.list_suspensions),
        {
            "workspace": lambda suspension: suspension.workspace,
            "user": lambda suspension: suspension.subject,
            "age": lambda suspension: format_time_since(suspension.created_at),
            "message": lambda suspension: suspension.message,
        },
    )
