"""Parses and formats durations."""

import re
from datetime import UTC, datetime
from typing import Any

import typer

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_SECONDS = 3650 * _UNIT_SECONDS["d"]
_NUMBER_PATTERN = r"[0-9]*\.?[0-9]+"
_COMPONENT_PATTERN = f"({_NUMBER_PATTERN})(ms|[smhd])"


def parse_duration(text: str) -> float:
    """Converts text such as 90, 90s, 1h30m or 7d to seconds."""
    text_with_unit = f"{text}s" if re.fullmatch(_NUMBER_PATTERN, text) else text
    if re.fullmatch(f"(?:{_COMPONENT_PATTERN})+", text_with_unit):
        components = re.findall(_COMPONENT_PATTERN, text_with_unit)
        seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in components)
        if seconds <= _MAX_SECONDS:
            return seconds
    raise typer.BadParameter(f"expected a duration such as 90s, 30m, 1h30m or 7d, of at most 3650d, but got {text!r}")


def build_duration_option(help_text: str) -> Any:
    """Declares an option whose value the command receives in seconds."""
    return typer.Option(parser=parse_duration, metavar="DURATION", help=help_text)


def format_duration(seconds: float) -> str:
    """Rounds down to the largest unit that gives a value of at least 2."""
    for unit in ("d", "h", "m", "s"):
        if seconds >= 2 * _UNIT_SECONDS[unit]:
            return f"{seconds // _UNIT_SECONDS[unit]:.0f}{unit}"
    return f"{max(seconds, 0) * 1000:.0f}ms"


def format_time_since(timestamp: datetime | None) -> str | None:
    return format_duration((datetime.now(UTC) - timestamp).total_seconds()) if timestamp else None


def format_time_until(timestamp: datetime | None) -> str | None:
    return format_duration((timestamp - datetime.now(UTC)).total_seconds()) if timestamp else None
