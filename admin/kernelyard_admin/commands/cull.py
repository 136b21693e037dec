"""`kernelyard cull`."""

from fnmatch import fnmatchcase
from typing import Annotated

import typer

from kernelyard.cli.durations import build_duration_option, format_time_since
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_rows
from kernelyard_admin.database import run_with_database
lazy from kernelyard_store.db.database import Database
lazy from kernelyard_store.sessions import deadlines

commands = typer.Typer()


@commands.command("cull")
def cull_sessions(
    idle: Annotated[float, build_duration_option("The minimum idle time.")],
    workspace: Annotated[str, typer.Option(help="Only this workspace. Each selector can be a glob pattern.")] = "*",
    profile: Annotated[str, typer.Option(help="Only this profile.")] = "*",
    owner: Annotated[str, typer.Option(help="Only this user's sessions.")] = "*",
    name: Annotated[str, typer.Option(help="Only sessions with this name, such as 'etl-*'.")] = "*",
    protected: Annotated[bool, typer.Option("--protected", help="Include protected sessions.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the sessions without stopping them.")] = False,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Stop idle kernels now. Files are kept, except with ephemeral storage.

    A session with a queued or running execution is never stopped.
    """
    patterns = {"workspace": workspace, "profile": profile, "owner": owner, "name": name}

    async def cull_matching_sessions(db: Database) -> list[deadlines.IdleSession]:
        culled_sessions = []
        for session in await deadlines.list_idle_sessions(db, min_idle_seconds=idle, include_protected=protected):
            if not all(fnmatchcase(getattr(session, field), pattern) for field, pattern in patterns.items()):
                continue
            if dry_run or await deadlines.cull_session(
                db, session.id, min_idle_seconds=idle, include_protected=protected
            ):
                culled_sessions.append(session)
        return culled_sessions

    print_rows(
        output,
        run_with_database(cull_matching_sessions),
        {
            "workspace": lambda session: session.workspace,
            "name": lambda session: session.name,
            "profile": lambda session: session.profile,
            "owner": lambda session: session.owner,
            "idle": lambda session: format_time_since(session.idle_since),
            "result": lambda session: "would be culled" if dry_run else "culled",
        },
    )
