"""Formats Markdown tables."""

from collections.abc import Iterable, Sequence


def _format_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def format_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join([_format_row(titles), "|" + "---|" * len(titles), *map(_format_row, rows)])
