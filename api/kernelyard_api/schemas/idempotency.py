"""The Idempotency-Key header, and the request hash that detects reuse of a key for a different request."""

import asyncio
import hashlib
from typing import IO, Annotated

from fastapi import Header, Request
from pydantic import BaseModel

from kernelyard_store.models import NO_IDEMPOTENCY, Idempotency

IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1, max_length=255, description="A request that is repeated with the same key takes effect only once."
    ),
]


def _prepend_path(request: Request, content: bytes) -> bytes:
    return f"{request.scope['path']}\n".encode() + content


def build_idempotency(request: Request, key: str | None, body: BaseModel | bytes) -> Idempotency:
    if key is None:
        return NO_IDEMPOTENCY
    content = body if isinstance(body, bytes) else body.model_dump_json(exclude_defaults=True).encode()
    return Idempotency(key, hashlib.sha256(_prepend_path(request, content)).digest())


async def build_upload_idempotency(request: Request, key: str | None, prefix: bytes, file: IO[bytes]) -> Idempotency:
    """Like `build_idempotency` for a body of `prefix` followed by the content of `file`. It rewinds `file`."""
    if key is None:
        return NO_IDEMPOTENCY
    fingerprint = hashlib.sha256(_prepend_path(request, prefix))
    while chunk := file.read(1 << 18):
        fingerprint.update(chunk)
        await asyncio.sleep(0)
    file.seek(0)
    return Idempotency(key, fingerprint.digest())
