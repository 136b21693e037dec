"""Writes JSON to a file incrementally, so that long strings and arrays are never entirely in memory."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import dataclass
from typing import IO, Any

import msgspec
from pydantic import BaseModel

JsonObject = dict[str, Any]
_SLICE_CHARACTERS = 1 << 16


class LazyObject(dict[str, Any]):
    """A JSON object whose values may also be LazyObject, LazyString, msgspec.Raw, or async iterators for arrays."""


@dataclass
class LazyString:
    chunks: AsyncIterable[str]
    # Writes the array that `str.splitlines(keepends=True)` would give.
    split_lines: bool = False


async def iterate_text(text: str | Iterable[str]) -> AsyncIterator[str]:
    for chunk in [text] if isinstance(text, str) else text:
        yield chunk


async def _slice_chunks(chunks: AsyncIterable[str]) -> AsyncIterator[str]:
    """Yields short, non-empty strings, and never separates CR from LF."""
    carry = ""
    async for chunk in chunks:
        for start in range(0, len(chunk), _SLICE_CHARACTERS):
            text = carry + chunk[start : start + _SLICE_CHARACTERS]
            text, carry = (text[:-1], "\r") if text.endswith("\r") else (text, "")
            if text:
                yield text
    if carry:
        yield carry


def build_lazy_object(model: BaseModel, **lazy_fields: object) -> LazyObject:
    """Returns the JSON fields of `model`, with `lazy_fields` in place of the fields that are too large to validate.

    Build `model` with empty values for those fields. The result then has exactly the fields that the model declares.
    """
    fields = model.model_dump(mode="json")
    if unknown_names := lazy_fields.keys() - fields.keys():
        raise TypeError(f"{type(model).__name__} does not declare the fields {sorted(unknown_names)}.")
    return LazyObject(fields, **lazy_fields)


class JsonWriter:
    """With `formatted`, it uses Jupyter's layout: sorted keys and an indent of one space."""

    def __init__(self, file: IO[bytes], *, formatted: bool = False) -> None:
        self._file, self._formatted = file, formatted

    async def write_value(self, value: object, depth: int = 0) -> None:
        match value:
            case LazyObject():
                await self._write_object(value, depth)
            case LazyString(split_lines=True):
                await self._write_lines(value.chunks, depth)
            case LazyString():
                self._file.write(b'"')
                async for text in _slice_chunks(value.chunks):
                    self._file.write(msgspec.json.encode(text)[1:-1])
                self._file.write(b'"')
            case msgspec.Raw():
                self._file.write(memoryview(value))
            case AsyncIterator():
                await self._write_array(value, depth)
            case _ if self._formatted:
                encoded = msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=1)
                self._file.write(encoded.replace(b"\n", self._get_indent(depth)))
            case _:
                self._file.write(msgspec.json.encode(value))

    def _get_indent(self, depth: int) -> bytes:
        return b"\n" + b" " * depth if self._formatted else b""

    async def _write_object(self, members: LazyObject, depth: int) -> None:
        separator, colon = b"{", b": " if self._formatted else b":"
        for name in sorted(members) if self._formatted else members:
            self._file.write(separator + self._get_indent(depth + 1) + msgspec.json.encode(name) + colon)
            await self.write_value(members[name], depth + 1)
            separator = b","
        self._file.write(self._get_indent(depth) + b"}" if members else b"{}")

    async def _write_array(self, items: AsyncIterator[object], depth: int) -> None:
        separator = b"["
        async for item in items:
            self._file.write(separator + self._get_indent(depth + 1))
            await self.write_value(item, depth + 1)
            separator = b","
        self._file.write(b"[]" if separator == b"[" else self._get_indent(depth) + b"]")

    async def _write_lines(self, chunks: AsyncIterable[str], depth: int) -> None:
        indent = self._get_indent(depth + 1)
        # A line's closing quote is deferred, because the next chunk may continue that line.
        is_empty, prefix = True, b"[" + indent + b'"'
        async for text in _slice_chunks(chunks):
            lines = text.splitlines(keepends=True)
            self._file.write(prefix + (b"," + indent).join(map(msgspec.json.encode, lines))[1:-1])
            ends_line = text[-1].splitlines() == [""]
            is_empty, prefix = False, b'",' + indent + b'"' if ends_line else b""
        self._file.write(b"[]" if is_empty else b'"' + self._get_indent(depth) + b"]")
