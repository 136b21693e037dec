"""Encodes request paths and bodies."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import msgspec

from kernelyard.errors import KernelyardError

_EXCERPT_RADIUS = 20


@contextmanager
def _translate_unicode_errors() -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        excerpt = ascii(error.object[max(0, error.start - _EXCERPT_RADIUS) : error.start + _EXCERPT_RADIUS])
        raise KernelyardError(
            f"The request was not sent: {excerpt} is not valid Unicode. Decode the text with its correct encoding."
        ) from None


def quote_segment(name: str) -> str:
    """Percent-encodes `name` so that it stays one path segment, even if it is empty, is `..` or contains `/`."""
    with _translate_unicode_errors():
        return quote(name, safe="").replace(".", "%2E") or "%20"


def build_path(*segments: str) -> str:
    return "/" + "/".join(map(quote_segment, segments))


def encode_json_body(fields: Mapping[str, Any]) -> bytes:
    """Omits the fields whose value is None, so that the API applies its defaults."""
    with _translate_unicode_errors():
        return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})
