"""Writes a NotebookPage: the blocks with their outputs, and marks on the outputs that are out of date."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import msgspec

from kernelyard_api.capacity.jobs import JobContext
from kernelyard_api.content.executions import iterate_lazy_outputs
from kernelyard_api.content.json_writer import JsonWriter, LazyObject, build_lazy_object
from kernelyard_api.schemas.notebook_view import Block, BlockExecution, NotebookPage, Result, ResultMark, SessionState
from kernelyard_store.db.database import Database
from kernelyard_store.notebooks import snapshots
from kernelyard_store.notebooks.snapshots import BlockRow, EncodedBlockContent, NotebookSnapshot, NotebookVersion
from kernelyard_store.outputs.spool import OutputSpool


class RawResult(msgspec.Struct):
    """Decodes an imported result or a BlockExecution without parsing its outputs."""

    execution_count: int | None
    outputs: msgspec.Raw = msgspec.Raw(b"[]")


def split_imported_outputs(content: EncodedBlockContent) -> list[msgspec.Raw]:
    assert content.imported
    return msgspec.json.decode(msgspec.json.decode(content.imported, type=RawResult).outputs, type=list[msgspec.Raw])


@asynccontextmanager
async def open_notebook(
    context: JobContext, notebook: NotebookVersion
) -> AsyncIterator[tuple[Database, NotebookSnapshot, OutputSpool]]:
    """Yields a database snapshot, the notebook's rows in that snapshot, and an empty output spool."""
    with closing(OutputSpool(context.max_cost)) as spool:
        async with context.db.open_snapshot() as db:
            yield db, await snapshots.read_notebook_snapshot(db, notebook), spool


def _build_result(
    row: BlockRow, content: EncodedBlockContent, spool: OutputSpool, session: SessionState | None
) -> LazyObject | None:
    marks: list[ResultMark] = []
    execution = BlockExecution.model_validate_json(row.execution_json) if row.execution_json else None
    outputs: object
    if execution:
        outputs, execution_count = iterate_lazy_outputs(spool, row.id), execution.execution_count
        live_generation = (session.id, session.generation) if session and session.live else None
        if (execution.session_id, execution.generation) != live_generation:
            marks.append("OlderGeneration")
    elif content.imported:
        imported = msgspec.json.decode(content.imported, type=RawResult)
        outputs, execution_count = imported.outputs, imported.execution_count
        marks.append("Imported")
    else:
        return None
    if row.output_revision_id != row.revision_id:
        marks.append("OlderRevision")
    result = Result(
        current=not marks,
        marks=marks,
        revision_id=row.output_revision_id,
        source_hash=row.output_source_hash,
        execution=execution,
        execution_count=execution_count,
        outputs=[],
    )
    return build_lazy_object(result, outputs=outputs)


def _build_block(row: BlockRow, content: EncodedBlockContent, result: LazyObject | None) -> LazyObject:
    block = Block(
        id=row.id,
        revision_id=row.revision_id,
        revision_number=row.number,
        type=row.type,
        source="",
        source_hash=row.source_hash,
        metadata={},
        attachments=None,
        result=None,
    )
    return build_lazy_object(
        block,
        source=content.source.decode(),
        metadata=msgspec.Raw(content.metadata),
        attachments=content.attachments and msgspec.Raw(content.attachments),
        result=result,
    )


async def write_notebook_page(notebook: NotebookVersion, offset: int, limit: int, context: JobContext) -> None:
    """Writes a NotebookPage with up to `limit` blocks from index `offset`."""
    async with open_notebook(context, notebook) as (db, (header, all_rows), spool):
        rows, session = all_rows[offset : offset + limit], header["session"]
        await snapshots.load_block_outputs(db, spool, all_rows, {row.id for row in rows})
        page = NotebookPage(
            **header["notebook"],
            queue=header["queue"],
            session_state=session,
            cursor=session and session["cursor"],
            metadata={},
            blocks=[],
        )
        blocks = (
            _build_block(row, content, _build_result(row, content, spool, page.session_state))
            async for row, content in snapshots.iterate_block_contents(db, rows)
        )
        metadata = msgspec.Raw(await snapshots.read_notebook_metadata(db, notebook.id))
        await JsonWriter(context.file).write_value(build_lazy_object(page, metadata=metadata, blocks=blocks))
