"""`kernelyard usage`."""

from typing import Annotated

import typer

from kernelyard.cli.durations import build_duration_option
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_rows
from kernelyard_admin.database import run_with_database
lazy from kernelyard_store.maintenance.usage import build_usage_report

commands = typer.Typer()


@commands.command("usage")
def show_usage(
    since: Annotated[float, build_duration_option("The period over which compute hours are summed.")] = "30d",  # type: ignore[assignment]
    workspace: Annotated[str | None, typer.Option(help="Only this workspace.")] = None,
    output: OutputOption = OutputFormat.table,
) -> None:
    """Show compute hours and storage usage. There is one row for each workspace, user and profile."""
    rows = run_with_database(lambda db: build_usage_report(db, since))
    print_rows(
        output,
        [row for row in rows if workspace in (None, row.workspace)],
        {
            "workspace": lambda row: row.workspace,
            "user": lambda row: row.user or "(warm pool)",
            "profile": lambda row: row.profile,
            "compute hours": lambda row: f"{row.compute_hours:.2f}",
            "volumes": lambda row: row.volumes,
            "volume GiB": lambda row: f"{row.volume_bytes / 2**30:.1f}",
            "output MiB": lambda row: f"{row.output_bytes / 2**20:.1f}",
        },
    )
