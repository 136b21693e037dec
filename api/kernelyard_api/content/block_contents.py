"""Writes block revisions and proposals, reading one row at a time."""

from collections.abc import AsyncIterator

from kernelyard_api.capacity.jobs import JobContext
from kernelyard_api.content.json_writer import JsonWriter, LazyObject, LazyString, iterate_text
from kernelyard_store.notebooks.contents import ContentRef, read_content_fields


async def write_contents(template: object, context: JobContext) -> None:
    """Writes `template` with each ContentRef in it replaced by the fields of its Revision or Proposal."""

    async def iterate_items(items: list[object]) -> AsyncIterator[object]:
        for item in items:
            yield await expand_refs(item)

    async def expand_refs(value: object) -> object:
        match value:
            case ContentRef():
                fields = await read_content_fields(context.db, value)
                return LazyObject(fields, source=LazyString(iterate_text(fields["source"])))
            case dict():
                return LazyObject({name: await expand_refs(member) for name, member in value.items()})
            case list():
                return iterate_items(value)
        return value

    await JsonWriter(context.file).write_value(await expand_refs(template))
