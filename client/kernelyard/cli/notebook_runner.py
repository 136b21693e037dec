"""Implements `kernelyard run NOTEBOOK.ipynb -o OUT.ipynb`."""

import os
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kernelyard.cli.exit_status import EXIT_CODES_BY_PHASE, CancelSignals
from kernelyard.cli.formatting import print_message
from kernelyard.client import Client
from kernelyard.errors import KernelyardError
from kernelyard.models import NotebookRun

_CANCEL_RETRY_SECONDS = 1


def run_notebook(
    input_path: Path, output_path: Path, profile: str | None, timeout: float | None, *, stop_on_error: bool
) -> None:
    """Imports the file as a temporary notebook and runs it. Writes `output_path` even if cells fail."""
    if output_path.suffix.lower() != ".ipynb":
        raise typer.BadParameter("name the notebook to write, as in -o OUT.ipynb", param_hint="--output")
    if output_path.is_dir() or not os.access(output_path if output_path.exists() else output_path.parent, os.W_OK):
        raise typer.BadParameter(f"{output_path} is a directory, or is not writable", param_hint="--output")
    try:
        content = input_path.read_bytes()
    except OSError as error:
        raise typer.BadParameter(f"cannot read {input_path}: {error.strerror}") from None
    signals = CancelSignals()
    with Client() as client:
        notebook_id = client.notebooks.import_ipynb(content, profile=profile).id
        try:
            signals.exit_if_received()
            run = client.notebooks.run(notebook_id, stop_on_error=stop_on_error, timeout=timeout)
            phases = _monitor_run(client, run, signals)
        except typer.Exit, KernelyardError:
            _delete_notebook(client, notebook_id)
            raise
        try:
            output_path.write_bytes(client.notebooks.export_ipynb(notebook_id))
        except (OSError, KernelyardError) as error:
            raise KernelyardError(f"Cannot write {output_path}, so notebook {notebook_id} is kept. {error}") from None
        _delete_notebook(client, notebook_id)
    print_message(f"Wrote {output_path}: {phases.count('Completed')} of {len(phases)} code cells completed.")
    signals.exit_if_received()
    raise typer.Exit(next((EXIT_CODES_BY_PHASE[phase] for phase in phases if phase != "Completed"), 0))


def _delete_notebook(client: Client, notebook_id: str) -> None:
    try:
        client.notebooks.delete(notebook_id)
    except KernelyardError as error:
        print_message(f"Cannot delete the temporary notebook {notebook_id}. {error}")


def _monitor_run(client: Client, run: NotebookRun, signals: CancelSignals) -> list[str]:
    """Shows a progress bar until the run ends, and returns the final phase of each execution, in order."""
    cell_numbers = {execution_id: number for number, execution_id in enumerate(run.executions, 1)}
    final_phases: dict[str, str] = {}
    ended_event = threading.Event()
    canceller_arguments = (client, run, final_phases, signals, ended_event)
    threading.Thread(target=_cancel_on_signal, args=canceller_arguments, daemon=True).start()
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    has_reported_failure = False
    try:
        with Progress(*columns, console=Console(file=sys.stderr)) as progress:
            task_id = progress.add_task("Starting", total=len(cell_numbers))
            for event in client.notebooks.stream(run):
                status: dict[str, Any] = event.data
                execution_id = str(event.execution_id)
                if event.kind == "session" and status["message"]:
                    print_message(f"Waiting ({status['reason']}). {status['message']}")
                elif event.kind == "execution" and status["phase"] == "Running":
                    progress.update(task_id, description=f"Running code cell {cell_numbers[execution_id]}")
                elif event.kind == "execution" and (phase := status["phase"]) != "Queued":
                    # One cause often cancels or loses all remaining cells, so only the first of those is reported.
                    if phase == "Failed" or (phase != "Completed" and not has_reported_failure):
                        has_reported_failure = True
                        print_message(f"Code cell {cell_numbers[execution_id]}: {phase}. {status['message']}")
                    final_phases[execution_id] = phase
                    progress.update(task_id, advance=1, description=phase)
    finally:
        ended_event.set()
    return [final_phases[execution_id] for execution_id in run.executions]


def _cancel_on_signal(
    client: Client, run: NotebookRun, final_phases: dict[str, str], signals: CancelSignals, ended_event: threading.Event
) -> None:
    """Cancels in reverse order, so that no queued cell starts when the running one stops."""
    signals.received_event.wait()
    print_message("Cancelling. Press Ctrl-C again to exit without writing the notebook.")
    for execution_id in reversed(run.executions):
        while not ended_event.is_set() and execution_id not in final_phases:
            with suppress(KernelyardError):
                client.cancel(execution_id)
                break
            ended_event.wait(_CANCEL_RETRY_SECONDS)
