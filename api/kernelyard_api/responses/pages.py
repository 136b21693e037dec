"""Paginated responses. A page is read in short, throttled batches, so that a long page delays no other request."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import IO
from uuid import UUID

import msgspec
from fastapi import Request, Response
from pydantic import BaseModel

from kernelyard_api.capacity.budgets import get_user_key
from kernelyard_api.responses.streaming import SpooledResponse
from kernelyard_api.schemas.pagination import decode_cursor, encode_cursor
from kernelyard_api.state import get_app_state
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.models import TimeCursor
from kernelyard_store.notebooks.models import Notebook
from kernelyard_store.outputs.publications import Publication

_MAX_BATCH_ITEMS, _MAX_BATCH_BYTES = 100, 1 << 20


def build_page_response[Item: BaseModel, Position](
    request: Request,
    read_items: Callable[[Position | None, int], Awaitable[Sequence[Item]]],
    get_position: Callable[[Item], Position],
    start: Position | None,
    limit: int,
    max_item_bytes: int = 1024,
) -> Response:
    """Streams a Page of up to `limit` items. `read_items(position, count)` returns the items after `position`."""
    throttle, user = get_app_state(request).budgets.database, get_user_key(request.scope)
    batch_size = min(_MAX_BATCH_ITEMS, _MAX_BATCH_BYTES // max_item_bytes)

    async def write_batch(file: IO[bytes], position: Position | None, count: int, separator: bytes) -> Position | None:
        """Writes up to `count` items. Returns the position of the last one, or None if no item follows it."""
        async with throttle.acquire_slice(user):
            items = await read_items(position, count + 1)
            if items:
                file.write(separator + ",".join(item.model_dump_json() for item in items[:count]).encode())
        return get_position(items[count - 1]) if len(items) > count else None

    async def write_page(file: IO[bytes]) -> None:
        position = start
        file.write(b'{"items":[')
        for offset in range(0, limit, batch_size):
            position = await write_batch(file, position, min(batch_size, limit - offset), b"," if offset else b"")
            if position is None:
                break
        file.write(b'],"next":%b}' % msgspec.json.encode(None if position is None else encode_cursor(position)))

    return SpooledResponse(request, write_page, limit * max_item_bytes)


def build_newest_first_response[Item: ExecutionSummary | Notebook | Publication](
    request: Request,
    read_items: Callable[[TimeCursor | None, int], Awaitable[Sequence[Item]]],
    cursor: str | None,
    limit: int,
) -> Response:
    """Streams a Page of a list that is sorted by `created_at` and `id`."""
    start = decode_cursor(cursor, tuple[datetime, UUID])
    return build_page_response(request, read_items, lambda item: (item.created_at, item.id), start, limit)
