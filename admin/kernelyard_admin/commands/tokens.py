"""`kernelyard token`: manages the API tokens of any subject, with database access as the only credential."""

import sys
from datetime import timedelta
from enum import StrEnum
from typing import Annotated
from uuid import UUID

import typer

from kernelyard.cli.durations import build_duration_option, format_time_since
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_json, print_rows
from kernelyard.errors import KernelyardError
from kernelyard_admin.database import run_with_database
lazy from kernelyard_store.access import tokens

commands = typer.Typer()
group = typer.Typer(help="Create, list and revoke API tokens. Needs KERNELYARD_DATABASE_URL.", no_args_is_help=True)
commands.add_typer(group, name="token")


class Role(StrEnum):
    viewer = "viewer"
    member = "member"
    admin = "admin"


@group.command("create")
def create_token(
    subject: Annotated[str, typer.Argument(help="The token's identity. Tokens of one subject share its sessions.")],
    workspaces: Annotated[
        list[str], typer.Option("--workspace", "-w", help="A workspace that the token can access. Repeatable.")
    ],
    role: Annotated[Role, typer.Option(help="The token's role in each workspace.")] = Role.member,
    expires: Annotated[float | None, build_duration_option("The lifetime, such as 30d. Default: unlimited.")] = None,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Create a token and print its secret. The secret cannot be retrieved later."""
    lifetime = None if expires is None else timedelta(seconds=expires)
    token, secret = run_with_database(
        lambda db: tokens.create_token(db, subject, role=role.value, workspaces=workspaces, lifetime=lifetime),
        migrate=True,
    )
    if output is OutputFormat.json:
        print_json(token.model_dump(mode="json") | {"secret": secret})
    else:
        print(secret)


@group.command("list")
def list_tokens(output: OutputOption = OutputFormat.table) -> None:
    """List every token, without its secret."""
    print_rows(
        output,
        run_with_database(tokens.list_tokens),
        {
            "id": lambda token: token.id,
            "subject": lambda token: token.subject,
            "role": lambda token: token.role,
            "workspaces": lambda token: ",".join(token.workspaces),
            "age": lambda token: format_time_since(token.created_at),
            "expires": lambda token: token.expires_at and token.expires_at.isoformat(timespec="seconds"),
            "revoked": lambda token: token.revoked_at and token.revoked_at.isoformat(timespec="seconds"),
        },
    )


@group.command("revoke")
def revoke_token(token_id: Annotated[UUID, typer.Argument(metavar="ID", help="An id from `token list`.")]) -> None:
    """Revoke a token, and close its open streams."""
    if not run_with_database(lambda db: tokens.revoke_token(db, token_id)):
        raise KernelyardError(f"There is no token {token_id}. `kernelyard token list` shows the ids.")
    print(f"Revoked {token_id}.", file=sys.stderr)


@group.command("reinstate")
def reinstate_tokens(
    token_ids: Annotated[list[UUID], typer.Argument(metavar="ID...", help="Ids from `recover` or `token list`.")],
) -> None:
    """Reactivate tokens that `recover` revoked. Give only tokens that nobody revoked after the backup."""
    run_with_database(lambda db: tokens.reinstate_tokens(db, token_ids))
    print(f"Reinstated {', '.join(map(str, token_ids))}.", file=sys.stderr)
