"""The spool resolves records to the same outputs as the in-memory resolver."""

import random
from contextlib import closing

import msgspec
import pytest

from kernelyard_store.outputs import control_characters, resolution
from kernelyard_store.outputs.spool import CostLimitError, OutputSpool


def build_record(rng):
    content = {"data": {"text/plain": str(rng.random())}, "metadata": {}, "display_id": rng.choice([None, "a", "b"])}
    text = "".join(rng.choices(["ab", "\r", "\b", "\n", "\0é", "x" * 50_000], [9, 3, 3, 2, 1, 1], k=rng.randrange(8)))
    return rng.choice(
        [
            *[{"output_type": "stream", "name": name, "text": text} for name in ["stdout"] * 5 + ["stderr"]],
            {"output_type": "display_data", **content},
            {"output_type": "update_display_data", **content},
            {"output_type": "execute_result", "execution_count": 1, **content},
            {"output_type": "error", "ename": "E", "evalue": "", "traceback": []},
            {"output_type": "clear_output", "wait": rng.random() < 0.5},
        ]
    )


def encode_records(records):
    return [msgspec.json.encode(record).decode() for record in records]


def join_text(output):
    return output | {"text": "".join(output["text"])} if "text" in output else output


@pytest.mark.parametrize("max_repeated_bytes", [100, resolution.MAX_REPEATED_BYTES])
def test_seeded_kernels_resolve_as_in_memory(monkeypatch, max_repeated_bytes):
    monkeypatch.setattr(resolution, "MAX_REPEATED_BYTES", max_repeated_bytes)
    rng = random.Random(0)
    kernels = [[[build_record(rng) for _ in range(rng.randrange(15))] for _ in range(4)] for _ in range(50)]
    with closing(OutputSpool()) as spool:
        for kernel_index, cells in enumerate(kernels):
            for cell_index, records in enumerate(cells):
                spool.start_cell(f"{kernel_index}/{cell_index}")
                spool.add_records(encode_records(records))
            spool.finish_kernel()
        for kernel_index, cells in enumerate(kernels):
            for cell_index, expected in enumerate(resolution.resolve_cell_outputs(cells)):
                assert list(map(join_text, spool.iterate_outputs(f"{kernel_index}/{cell_index}"))) == expected


def test_a_long_line_is_edited_across_chunks():
    pieces = ["aé" * 200_000, "\r", "b" * 150_000, "\b" * 140_000, "c"]
    assert control_characters.apply_control_characters(pieces) == "b" * 10_000 + "c" + ("aé" * 200_000)[290_001:]


def test_repeated_displays_count_towards_the_cost_limit():
    display = {"output_type": "display_data", "data": {}, "metadata": {}, "display_id": "a"}
    with closing(OutputSpool(max_cost=100_000)) as spool:
        spool.start_cell("cell")
        spool.add_records(encode_records([display] * 100 + [display | {"data": {"text/plain": "x" * 10_000}}]))
        with pytest.raises(CostLimitError):
            spool.finish_kernel()
