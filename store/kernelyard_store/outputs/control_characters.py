"""Applies carriage returns and backspaces as JupyterLab's output area does, in linear time."""

import re
from collections.abc import Iterable, Iterator
from io import StringIO

_OVERWRITTEN_LINE = re.compile(r"^[^\n\r\x08]*+[\r\x08].*", re.MULTILINE)
_TOKEN = re.compile(r"\r+|\x08+|[^\r\x08]+")
_CHUNK_CHARACTERS = 1 << 16


class _TextStack:
    """Text that grows and shrinks at its end.

    StringIO takes four bytes per character, so only the end is in `_tail_buffer`. The rest is UTF-8 in `_chunks`.
    """

    def __init__(self) -> None:
        self._tail_buffer = StringIO()
        self._chunks: list[bytes] = []

    def push_text(self, text: str) -> None:
        self._tail_buffer.write(text)
        if self._tail_buffer.tell() > 2 * _CHUNK_CHARACTERS:
            tail_text = self._tail_buffer.getvalue()
            *chunks, last_chunk = (
                tail_text[start : start + _CHUNK_CHARACTERS] for start in range(0, len(tail_text), _CHUNK_CHARACTERS)
            )
            self._chunks += map(str.encode, chunks)
            self._tail_buffer = StringIO()
            self._tail_buffer.write(last_chunk)

    def drop_characters(self, max_count: int) -> int:
        """Removes up to `max_count` characters from the end, and returns the number removed."""
        dropped_count = 0
        while True:
            count = min(max_count - dropped_count, self._tail_buffer.tell())
            self._tail_buffer.truncate(self._tail_buffer.seek(self._tail_buffer.tell() - count))
            dropped_count += count
            if dropped_count == max_count or not self._chunks:
                return dropped_count
            self._tail_buffer.write(self._chunks.pop().decode())

    def pop_reversed(self) -> Iterator[str]:
        """Empties the stack, and yields its text in reverse order."""
        tail_buffer, self._tail_buffer = self._tail_buffer, StringIO()
        yield tail_buffer.getvalue()[::-1]
        while self._chunks:
            yield self._chunks.pop().decode()[::-1]

    def pop_in_order(self) -> Iterator[str]:
        chunks, tail_buffer, self._chunks, self._tail_buffer = self._chunks, self._tail_buffer, [], StringIO()
        yield from map(bytes.decode, chunks)
        yield tail_buffer.getvalue()


class StreamResolver:
    """Resolves a stream incrementally. It retains only the current line, which later text can still overwrite."""

    def __init__(self) -> None:
        # The text after the cursor is stored reversed, so that every edit is at the top of a stack.
        self._before_cursor, self._after_cursor = _TextStack(), _TextStack()

    def feed_text(self, text: str) -> Iterator[str]:
        """Yields the text of the lines that `text` completes."""
        first_line, newline, remainder = text.partition("\n")
        self._edit_line(first_line)
        if newline:
            yield from self.flush_line()
            complete_lines, last_newline, last_line = remainder.rpartition("\n")
            if _has_control_characters(complete_lines):
                complete_lines = _OVERWRITTEN_LINE.sub(self._resolve_line, complete_lines.replace("\r\n", "\n"))
            yield f"\n{complete_lines}{last_newline}"
            self._edit_line(last_line)

    def flush_line(self) -> Iterator[str]:
        yield from self._before_cursor.pop_in_order()
        yield from self._after_cursor.pop_reversed()

    def _resolve_line(self, line: re.Match[str]) -> str:
        self._edit_line(line[0])
        return "".join(self.flush_line())

    def _edit_line(self, text: str) -> None:
        before, after = self._before_cursor, self._after_cursor
        for token in (match[0] for match in _TOKEN.finditer(text)) if _has_control_characters(text) else [text]:
            if token.startswith("\r"):
                for chunk in before.pop_reversed():
                    after.push_text(chunk)
            elif token.startswith("\b"):
                # JupyterLab deletes the character under the cursor along with the one before it.
                after.drop_characters(before.drop_characters(len(token)))
            else:
                before.push_text(token)
                after.drop_characters(len(token))


def _has_control_characters(text: str) -> bool:
    return "\r" in text or "\b" in text


def apply_control_characters(pieces: Iterable[str]) -> str:
    """Returns the text that is displayed after a stream has written all of `pieces`."""
    text = "".join(pieces)
    if not _has_control_characters(text):
        return text
    resolver = StreamResolver()
    return "".join([*resolver.feed_text(text), *resolver.flush_line()])
