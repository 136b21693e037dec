"""`kernelyard whoami`, `my-tokens` and `audit`."""

from typing import Annotated
lazy import json

import typer

from kernelyard.cli.durations import build_duration_option, format_time_since, format_time_until
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_json, print_row, print_rows
lazy from kernelyard.client import Client

commands = typer.Typer()
group = typer.Typer(help="Create, list and revoke your personal tokens.", no_args_is_help=True)
commands.add_typer(group, name="my-tokens")


@commands.command("whoami")
def show_caller(output: OutputOption = OutputFormat.table) -> None:
    """Show your token's subject and role in the workspace."""
    caller = Client().get_caller()
    print_row(output, caller, {"subject": lambda caller: caller.subject, "role": lambda caller: caller.role})


@group.command("create")
def create_token(
    description: Annotated[str, typer.Argument(help="The token's purpose.")] = "",
    role: Annotated[str | None, typer.Option(help="viewer, member or admin. Default and maximum: your role.")] = None,
    expires: Annotated[float | None, build_duration_option("The token's lifetime. Default: 7d.")] = None,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Create a token and print its secret. The secret cannot be retrieved later."""
    token = Client().create_token(description, role=role, lifetime_seconds=expires)
    if output is OutputFormat.json:
        print_json(token)
    else:
        print(token.secret)


@group.command("list")
def list_tokens(output: OutputOption = OutputFormat.table) -> None:
    """List your valid tokens. An admin sees those of all users."""
    print_rows(
        output,
        Client().list_tokens(),
        {
            "id": lambda token: token.id,
            "subject": lambda token: token.subject,
            "role": lambda token: token.role,
            "age": lambda token: format_time_since(token.created_at),
            "expires in": lambda token: format_time_until(token.expires_at),
            "description": lambda token: token.description,
        },
    )


@group.command("revoke")
def revoke_token(token_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `my-tokens list`.")]) -> None:
    """Revoke a token, and close its open streams."""
    print(f"Revoked {Client().revoke_token(token_id).id}.")


@commands.command("audit")
def list_audit_entries(
    actor: Annotated[str | None, typer.Option(help="Only this subject's entries.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action, such as request.deny.")] = None,
    target: Annotated[str | None, typer.Option(help="Only this target, which is usually a session name.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="The maximum number of entries. 0 shows all.")] = 100,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Show the workspace's audit log, newest first. Requires the admin role."""
    print_rows(
        output,
        Client().list_audit_entries(actor=actor, action=action, target=target, limit=limit or None),
        {
            "at": lambda entry: entry.at.isoformat(timespec="seconds"),
            "actor": lambda entry: entry.actor,
            "action": lambda entry: entry.action,
            "target": lambda entry: entry.target,
            "detail": lambda entry: json.dumps(entry.detail),
        },
    )
