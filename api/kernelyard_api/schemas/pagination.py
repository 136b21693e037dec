"""Cursor pagination. A cursor is the sort key of the previous page's last item, as base64url-encoded JSON."""

import base64
from collections.abc import Callable
from typing import Annotated

import msgspec
from fastapi import Query
from pydantic import BaseModel, Field

from kernelyard_store.errors import InvalidRequestError

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(max_length=512, description="The `next` value of the previous page.")]


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The `cursor` for the next page. Null on the last page.")


def encode_cursor(sort_key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(sort_key)).decode().rstrip("=")


def decode_cursor[SortKey](cursor: str | None, key_type: type[SortKey]) -> SortKey | None:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=key_type) if cursor else None
    except ValueError, msgspec.DecodeError:
        raise InvalidRequestError(
            "InvalidCursor", "The cursor is invalid. Pass the `next` value of this list."
        ) from None


def build_page[Item](items: list[Item], limit: int, get_sort_key: Callable[[Item], object]) -> Page[Item]:
    """Read `items` with a limit of `limit` + 1: the extra item shows that another page follows."""
    return Page(items=items[:limit], next=encode_cursor(get_sort_key(items[limit - 1])) if len(items) > limit else None)
