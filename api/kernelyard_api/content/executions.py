"""Writes an execution whose outputs are too large to resolve in memory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any
from uuid import UUID

from kernelyard_api.capacity.jobs import JobContext
from kernelyard_api.content.json_writer import JsonWriter, LazyObject, LazyString, build_lazy_object, iterate_text
from kernelyard_store.executions.contents import get_execution_header
from kernelyard_store.executions.models import Execution
from kernelyard_store.outputs import records
from kernelyard_store.outputs.spool import OutputSpool

# The cell name under which an OutputSpool stores the outputs of a single execution.
EXECUTION_CELL = ""


async def iterate_lazy_outputs(spool: OutputSpool, cell: str) -> AsyncIterator[dict[str, Any]]:
    """Yields the outputs of `cell` as values for JsonWriter."""
    for output in spool.iterate_outputs(cell):
        if isinstance(output.get("text", ""), str):
            yield output
        else:
            yield LazyObject(output, text=LazyString(iterate_text(output["text"])))


@asynccontextmanager
async def open_execution(context: JobContext, execution_id: UUID) -> AsyncIterator[tuple[Execution, OutputSpool]]:
    """Yields the execution with empty `outputs`, and a spool that has its outputs under EXECUTION_CELL."""
    with closing(OutputSpool(context.max_cost)) as spool:
        async with context.db.open_snapshot() as db:
            fields, record_range = await get_execution_header(db, execution_id)
            spool.start_cell(EXECUTION_CELL)
            async for page in records.iterate_record_pages(db, record_range):
                spool.add_records(page)
        spool.finish_kernel()
        yield Execution(**fields, outputs=[]), spool


async def write_execution(execution_id: UUID, context: JobContext) -> None:
    async with open_execution(context, execution_id) as (execution, spool):
        document = build_lazy_object(execution, outputs=iterate_lazy_outputs(spool, EXECUTION_CELL))
        await JsonWriter(context.file).write_value(document)
