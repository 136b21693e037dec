"""Reports which KERNELYARD_ variable is missing or invalid, without its value, which may be a secret."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

lazy from pydantic import ValidationError
lazy from pydantic_settings import SettingsError

from kernelyard.errors import KernelyardError


def _format_field_error(field_error: Mapping[str, Any]) -> str:
    message: str = field_error["msg"].removeprefix("Value error, ")
    if not field_error["loc"]:
        return message
    field_name, *nested_keys = map(str, field_error["loc"])
    location = ".".join([f"KERNELYARD_{field_name.upper()}", *nested_keys])
    return f"{location} is not set" if field_error["type"] == "missing" else f"{location}: {message}"


@contextmanager
def translate_settings_errors(advice: str) -> Iterator[None]:
    """Converts the validation errors of any class named `*Settings` to a KernelyardError that ends with `advice`."""
    try:
        yield
    except ValidationError as error:
        if not error.title.endswith("Settings"):
            raise
        raise KernelyardError(f"{'; '.join(map(_format_field_error, error.errors()))}. {advice}") from None
    except SettingsError as error:
        # The field's name is available only in the message, between double quotes.
        field_name = str(error).split('"')[1]
        raise KernelyardError(
            f'KERNELYARD_{field_name.upper()} is not JSON. Write a list as ["a", "b"], a map as {{"a": 1}}.'
        ) from None
