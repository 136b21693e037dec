"""Queues and cancels executions."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from kernelyard_store.db.database import Database
from kernelyard_store.errors import TooLargeError
from kernelyard_store.models import MAX_CODE_BYTES, NO_IDEMPOTENCY, Caller, Idempotency


def encode_code(code: str) -> bytes:
    """Raises TooLargeError if the UTF-8 encoding exceeds MAX_CODE_BYTES."""
    encoded_code = code.encode()
    if len(encoded_code) > MAX_CODE_BYTES:
        raise TooLargeError(
            "CodeTooLarge",
            f"The code is {len(encoded_code):,} bytes, and the limit is 1 MiB. Put data in a file, not in the code.",
        )
    return encoded_code


async def submit_execution(
    db: Database,
    caller: Caller,
    session_name: str,
    *,
    execution_id: UUID,
    source: str | UUID,
    timeout_seconds: float | None = None,
    generation: int | None = None,
    options: dict[str, Any] | None = None,
    capture_names: Sequence[str] = (),
    input_names: Sequence[str] = (),
    idempotency: Idempotency = NO_IDEMPOTENCY,
) -> UUID:
    """Returns `execution_id`, or the id of the execution that an earlier request with the same idempotency key queued.

    `source` is code, or the id of a notebook block's revision. `execution_id` should come from `uuid.uuid7`: ids in
    time order keep the primary key index compact. `capture_names` and `input_names` name workspace variables.
    """
    code, revision_id = (None, source) if isinstance(source, UUID) else (encode_code(source), None)
    arguments = {
        **caller.to_routine_arguments(),
        "session_name": session_name,
        "execution_id": execution_id,
        "code": code,
        "timeout_seconds": timeout_seconds,
        "generation": generation,
        "options": options,
        **idempotency.to_routine_arguments(),
    }
    if revision_id or capture_names or input_names:
        submitted_id: UUID = await db.call_routine(
            "submit_linked_execution",
            **arguments,
            revision_id=revision_id,
            capture_names=capture_names,
            input_names=input_names,
        )
    else:
        submitted_id = await db.call_routine("submit_execution", **arguments)
    return submitted_id


async def submit_resource_execution(
    db: Database, workspace: str, resource_name: str, *, session_name: str, code: str, timeout_seconds: float | None
) -> None:
    """Queues an Execution resource. Does nothing if a resource with this name was ever queued in the workspace."""
    await db.call_routine(
        "submit_resource_execution",
        workspace=workspace,
        resource_name=resource_name,
        session_name=session_name,
        code=encode_code(code),
        timeout_seconds=timeout_seconds,
    )


async def cancel_execution(db: Database, caller: Caller, execution_id: UUID) -> None:
    """Does nothing if the execution has ended or is not visible to the caller."""
    await db.call_routine("cancel_execution", **caller.to_routine_arguments(), execution_id=execution_id)
