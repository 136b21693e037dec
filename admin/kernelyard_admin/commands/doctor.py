"""`kernelyard doctor`."""

from typing import Annotated

import typer

from kernelyard.cli.durations import build_duration_option
from kernelyard.cli.formatting import OutputFormat, OutputOption, print_rows
from kernelyard_admin.database import run_with_database
lazy from kernelyard_operator.doctor import diagnose_installation

commands = typer.Typer()


@commands.command("doctor")
def check_installation(
    settle: Annotated[float, build_duration_option("Ignore more recent changes, which may be in progress.")] = "2m",  # type: ignore[assignment]
    output: OutputOption = OutputFormat.table,
) -> None:
    """Check the installation. Compares the database, Kubernetes resources and sandboxes, without changing them.

    Exits with code 1 if it finds a problem.
    """
    findings = run_with_database(lambda db: diagnose_installation(db, settle))
    print_rows(
        output,
        findings,
        {
            "check": lambda finding: finding.check,
            "result": lambda finding: "ok" if finding.ok else "PROBLEM",
            "detail": lambda finding: finding.detail,
        },
    )
    raise typer.Exit(0 if all(finding.ok for finding in findings) else 1)
