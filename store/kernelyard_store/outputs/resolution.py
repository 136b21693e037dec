"""Resolves stored output records into the nbformat outputs that a notebook would show.

Resolving merges stream text, and applies clears, display updates, carriage returns and backspaces.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from kernelyard_store.outputs.control_characters import apply_control_characters

OutputRecord = dict[str, Any]

_ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Displays that share an id repeat one record's content, so a small record could otherwise resolve to gigabytes.
MAX_REPEATED_BYTES = 64 << 20
OMITTED_REPEAT = {"data": {"text/plain": "[Left out: a later output shows the same display.]"}, "metadata": {}}
# Present in every encoded record that has a display id.
DISPLAY_ID_MARKER = '"display_id":"'
# Resolving one carriage return or backspace takes about as long as copying this many bytes of plain text.
_CONTROL_CHARACTER_COST = 128


def decode_records(encoded_records: Iterable[str]) -> list[OutputRecord]:
    return [msgspec.json.decode(record) for record in encoded_records]


def resolve_outputs(records: Iterable[OutputRecord]) -> list[OutputRecord]:
    return resolve_cell_outputs([records])[0]


def resolve_cell_outputs(cells: Iterable[Iterable[OutputRecord]]) -> list[list[OutputRecord]]:
    """`cells` has each cell's records, in execution order. An update also changes the displays of earlier cells."""
    latest_by_display_id: dict[str, OutputRecord] = {}
    cell_outputs = [_apply_clears(records, latest_by_display_id) for records in cells]
    displays: dict[str, list[OutputRecord]] = {}
    for outputs in cell_outputs:
        for output in outputs:
            if output["output_type"] == "stream":
                output["text"] = apply_control_characters(output["text"])
            elif (display_id := output.pop("display_id", None)) is not None:
                displays.setdefault(display_id, []).append(output)
    remaining_bytes = MAX_REPEATED_BYTES
    for display_id, (*earlier_outputs, last_output) in displays.items():
        content = get_display_content(latest_by_display_id[display_id])
        last_output.update(content)
        size = len(msgspec.json.encode(content)) if earlier_outputs else 0
        for output in reversed(earlier_outputs):
            remaining_bytes -= size
            output.update(content if remaining_bytes >= 0 else OMITTED_REPEAT)
    return cell_outputs


def _apply_clears(records: Iterable[OutputRecord], latest_by_display_id: dict[str, OutputRecord]) -> list[OutputRecord]:
    """Returns the outputs that remain after one cell's clears, and records each display id's last record."""
    outputs: list[OutputRecord] = []
    clear_state = ClearState()
    for record in records:
        kind, display_id = record["output_type"], record.get("display_id")
        if display_id is not None:
            latest_by_display_id[display_id] = record
        if clear_state.should_clear(record):
            outputs = []
        if kind == "stream":
            if not (outputs and outputs[-1].get("name") == record["name"]):
                outputs.append({"output_type": kind, "name": record["name"], "text": []})
            outputs[-1]["text"].append(record["text"])
        elif output := build_output(record):
            outputs.append(output if display_id is None else output | {"display_id": display_id})
    return outputs


class ClearState:
    """Tracks one cell's `clear_output(wait=True)`, which takes effect at the next output."""

    def __init__(self) -> None:
        self._is_pending = False

    def should_clear(self, record: OutputRecord) -> bool:
        """Returns whether the outputs are cleared before `record` applies. Call it for every record, in order."""
        if record["output_type"] == "update_display_data":
            return False
        if record["output_type"] == "clear_output":
            self._is_pending = record["wait"]
            return not self._is_pending
        was_pending, self._is_pending = self._is_pending, False
        return was_pending


def build_output(record: OutputRecord) -> OutputRecord | None:
    """Returns the output that a non-stream record adds, or None for a clear or an update."""
    match kind := record["output_type"]:
        case "clear_output" | "update_display_data":
            return None
        case "error":
            return record
    count = {"execution_count": record["execution_count"]} if kind == "execute_result" else {}
    return {"output_type": kind, **get_display_content(record), **count}


def estimate_resolution_cost(encoded_records: Sequence[str]) -> int:
    """Returns the CPU cost of resolving the records, in equivalent bytes of plain text, without repeated displays."""
    text = "".join(encoded_records)
    return len(text) + _CONTROL_CHARACTER_COST * (text.count("\\r") + text.count("\\b"))


def estimate_repeated_bytes(encoded_records: Sequence[str]) -> int:
    """Returns an upper bound on the bytes that displays with a shared id add when the records are resolved."""
    sizes = [len(record) for record in encoded_records if DISPLAY_ID_MARKER in record]
    return (len(sizes) - 1) * max(sizes, default=0)


def get_display_content(record: OutputRecord) -> OutputRecord:
    """The metadata key `kernelyard` is reserved for artifact links, so a kernel's own value for it is dropped."""
    metadata = {key: value for key, value in record["metadata"].items() if key != "kernelyard"}
    if record.get("artifacts"):
        metadata["kernelyard"] = {"artifacts": record["artifacts"]}
    return {"data": record["data"], "metadata": metadata}


def render_plain_text(output: OutputRecord) -> str:
    """Returns the text of one resolved output, without ANSI escape sequences."""
    match output["output_type"]:
        case "stream":
            text = output["text"]
        case "error":
            text = ("\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}") + "\n"
        case _:
            text = f"{output['data'].get('text/plain', '')}\n"
    return _ANSI_ESCAPE.sub("", text)
