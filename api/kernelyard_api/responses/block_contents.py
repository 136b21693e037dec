"""Responses that contain block revisions or proposals, whose content can be up to 64 MiB each."""

from functools import partial
from itertools import accumulate
from typing import Any

from fastapi import Request, Response

from kernelyard_api.content.block_contents import write_contents
from kernelyard_api.responses.streaming import build_job_response
from kernelyard_api.schemas.pagination import encode_cursor
from kernelyard_store.notebooks.contents import ContentRef

_MAX_PAGE_BYTES = 64 << 20
# A fixed amount for each row, which accounts for its other fields and for the cost of its query.
_ROW_BYTES = 4096


def build_content_response(request: Request, template: object, refs: list[ContentRef], **options: Any) -> Response:
    """Streams `template` with each ContentRef replaced by its row. `refs` must list the ContentRefs in it."""
    size_bytes = sum(ref.size_bytes + _ROW_BYTES for ref in refs)
    return build_job_response(request, partial(write_contents, template), size_bytes, repr(template), **options)


def build_single_content_response(request: Request, ref: ContentRef, status_code: int = 200) -> Response:
    return build_content_response(request, ref, [ref], status_code=status_code)


def build_content_page_response(request: Request, refs: list[ContentRef], limit: int) -> Response:
    """Streams a Page. Read `refs` with a limit of `limit` + 1. The page ends early once it has _MAX_PAGE_BYTES."""
    offsets = accumulate((ref.size_bytes for ref in refs), initial=0)
    items = [ref for ref, offset in zip(refs[:limit], offsets, strict=False) if offset < _MAX_PAGE_BYTES]
    cursor = None
    if len(refs) > len(items):
        last = items[-1]
        cursor = encode_cursor(last.sort_key if last.table == "revisions" else (last.sort_key, last.id))
    return build_content_response(request, {"items": items, "next": cursor}, items)
