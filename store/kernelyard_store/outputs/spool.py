"""Resolves outputs of any size, in a temporary SQLite database. The result equals that of `resolve_cell_outputs`."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from kernelyard_store.outputs import resolution
from kernelyard_store.outputs.control_characters import StreamResolver
from kernelyard_store.outputs.resolution import OutputRecord

_TEXT_CHUNK_CHARACTERS = 1 << 16
_SCHEMA = """
pragma temp_store = file;
pragma journal_mode = off;
create table outputs (id integer primary key, cell text, output blob, display_key text);
create index outputs_cell on outputs (cell);
create index outputs_display on outputs (display_key) where display_key is not null;
create table displays (key text primary key, content blob);
create table text_chunks (id integer primary key, text text);
"""


class CostLimitError(Exception):
    """The cost of resolving the records exceeds the spool's `max_cost`."""


class _OpenStream:
    """The stream output that the next record may extend."""

    def __init__(self, name: str, first_chunk_id: int) -> None:
        self.name, self.first_chunk_id = name, first_chunk_id
        self.resolver = StreamResolver()
        self.pending_text: list[str] = []
        self.pending_length = 0


class OutputSpool:
    """For each kernel, call `start_cell` and `add_records` in execution order, then `finish_kernel`."""

    def __init__(self, max_cost: int | None = None) -> None:
        # An empty name is a private database that spills from its 2 MB cache to an unlinked file.
        self._sqlite = sqlite3.connect("")
        self._sqlite.executescript(_SCHEMA)
        self._remaining_cost = max_cost
        self._kernel_index = self._chunk_count = 0
        self._cell: str | None = None
        self._clear_state = resolution.ClearState()
        self._stream: _OpenStream | None = None
        # Whether an output of the current kernel has a display id.
        self.has_display_ids = False

    def close(self) -> None:
        self._sqlite.close()

    def add_cost(self, cost: int) -> None:
        """`cost` is in the unit of `estimate_resolution_cost`."""
        if self._remaining_cost is not None:
            self._remaining_cost -= cost
            if self._remaining_cost < 0:
                raise CostLimitError

    def start_cell(self, cell: str | None) -> None:
        """Starts a cell's records. If `cell` is None, its records only update the displays of earlier cells."""
        self._finish_stream()
        self._cell, self._clear_state = cell, resolution.ClearState()

    def add_records(self, encoded_records: Sequence[str]) -> None:
        self.add_cost(resolution.estimate_resolution_cost(encoded_records))
        for record in map(msgspec.json.decode, encoded_records):
            display_key = None
            if (display_id := record.get("display_id")) is not None:
                display_key = f"{self._kernel_index}:{display_id}"
                content = msgspec.json.encode(resolution.get_display_content(record))
                self._sqlite.execute("insert or replace into displays values (?, ?)", (display_key, content))
            if self._cell is None:
                continue
            if self._clear_state.should_clear(record):
                self._stream = None
                self._sqlite.execute("delete from outputs where cell = ?", (self._cell,))
            if record["output_type"] == "stream":
                if self._stream is None or self._stream.name != record["name"]:
                    self._finish_stream()
                    self._stream = _OpenStream(record["name"], self._chunk_count)
                self._append_text(self._stream, self._stream.resolver.feed_text(record["text"]))
            elif output := resolution.build_output(record):
                self._finish_stream()
                self._insert_output(output | resolution.OMITTED_REPEAT if display_key else output, display_key)

    def finish_kernel(self) -> None:
        """Detaches the earliest repeats of a display from its content once they exceed MAX_REPEATED_BYTES."""
        self._finish_stream()
        remaining_bytes = resolution.MAX_REPEATED_BYTES
        repeats_query = """select display_key, count(*) - 1,
                (select length(content) from displays where key = display_key)
            from outputs where display_key glob ? group by display_key having count(*) > 1 order by min(id)"""
        detach_statement = """update outputs set display_key = null
            where id in (select id from outputs where display_key = ? order by id limit ?)"""
        for display_key, repeat_count, size in self._sqlite.execute(repeats_query, (f"{self._kernel_index}:*",)):
            kept_count = min(repeat_count, max(0, remaining_bytes) // size)
            remaining_bytes -= repeat_count * size
            self.add_cost(kept_count * size)
            self._sqlite.execute(detach_statement, (display_key, repeat_count - kept_count))
        self._kernel_index, self.has_display_ids = self._kernel_index + 1, False

    def count_outputs(self, cell: str) -> int:
        return int(self._sqlite.execute("select count(*) from outputs where cell = ?", (cell,)).fetchone()[0])

    def iterate_outputs(self, cell: str, offset: int = 0) -> Iterator[OutputRecord]:
        """The `text` of a long stream is an iterator of strings."""
        query = """select output, (select content from displays where key = display_key) from outputs
            where cell = ? order by id limit -1 offset ?"""
        for encoded_output, content in self._sqlite.execute(query, (cell, offset)):
            output = msgspec.json.decode(encoded_output)
            if content:
                output |= msgspec.json.decode(content)
            elif isinstance(chunk_range := output.get("text"), list):
                chunks_query = "select text from text_chunks where id >= ? and id < ? order by id"
                output["text"] = (text for (text,) in self._sqlite.execute(chunks_query, chunk_range))
            yield output

    def _insert_output(self, output: OutputRecord, display_key: str | None = None) -> None:
        self.has_display_ids |= display_key is not None
        values = (self._cell, msgspec.json.encode(output), display_key)
        self._sqlite.execute("insert into outputs values (null, ?, ?, ?)", values)

    def _append_text(self, stream: _OpenStream, texts: Iterable[str]) -> None:
        for text in texts:
            stream.pending_text.append(text)
            stream.pending_length += len(text)
            if stream.pending_length >= _TEXT_CHUNK_CHARACTERS:
                self._store_chunk(stream)

    def _store_chunk(self, stream: _OpenStream) -> None:
        values = (self._chunk_count, "".join(stream.pending_text))
        self._sqlite.execute("insert into text_chunks values (?, ?)", values)
        self._chunk_count += 1
        stream.pending_text, stream.pending_length = [], 0

    def _finish_stream(self) -> None:
        stream, self._stream = self._stream, None
        if stream is None:
            return
        self._append_text(stream, stream.resolver.flush_line())
        text: str | list[int] = "".join(stream.pending_text)
        if self._chunk_count > stream.first_chunk_id:
            self._store_chunk(stream)
            text = [stream.first_chunk_id, self._chunk_count]
        self._insert_output({"output_type": "stream", "name": stream.name, "text": text})
