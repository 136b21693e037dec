"""Prints tables, JSON and messages.

rich's tables are not used: they take about 50 times as long to print, and fit rows to the terminal's width.
"""

import sys
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any

import typer
lazy import msgspec

from kernelyard.output_text import strip_ansi_escapes


class OutputFormat(StrEnum):
    table = "table"
    json = "json"


OutputOption = Annotated[OutputFormat, typer.Option("--output", "-o", help="The output format.")]
# Maps each column's title to a function that returns its value for a row.
type Columns[Row] = Mapping[str, Callable[[Row], object]]


def sanitize_text(value: object) -> str:
    """Removes escape sequences and control characters, so that text from a sandbox cannot control the terminal."""
    if value is None:
        return "-"
    return "".join(character if character.isprintable() else " " for character in strip_ansi_escapes(str(value)))


def print_message(message: str) -> None:
    """Prints to standard error, so that standard output has only the command's result."""
    print(f"kernelyard: {sanitize_text(message)}", file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    """`value` may contain msgspec structs and pydantic models."""
    encoded = msgspec.json.encode(value, enc_hook=lambda model: model.model_dump(mode="json"))
    print(msgspec.json.format(encoded).decode())


def print_rows[Row](output_format: OutputFormat, rows: Iterable[Row], columns: Columns[Row]) -> None:
    """A table has one line for each row, never wrapped or truncated, so that grep and awk can process it."""
    rows = list(rows)
    if output_format is OutputFormat.json:
        print_json(rows)
        return
    if not rows:
        print("None.", file=sys.stderr)
        return
    lines = [[title.upper() for title in columns]]
    lines += ([sanitize_text(get_value(row)) for get_value in columns.values()] for row in rows)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def print_row[Row](output_format: OutputFormat, row: Row, columns: Columns[Row]) -> None:
    """Prints a table with one row, or a JSON object that is not in a list."""
    if output_format is OutputFormat.json:
        print_json(row)
    else:
        print_rows(output_format, [row], columns)
