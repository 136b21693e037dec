"""Validates a sidecar's replies to relay operations. They are untrusted, because user code runs in the same sandbox."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from kernelyard_api.errors.request_errors import RelayError
from kernelyard_store.errors import ConflictError, RequestError, SidecarError
from kernelyard_store.util.internal_errors import report_internal_error


class EmptyReply(BaseModel):
    """An acknowledgement without fields."""


class _Rejection(BaseModel):
    status: Literal[403, 404, 409, 422, 500]
    reason: Annotated[str, Field(pattern=r"^[A-Za-z]{1,64}$")]
    message: Annotated[str, Field(max_length=1000)]
    traceback: Annotated[str, Field(max_length=8192)] | None = None


class _Envelope(BaseModel):
    refused: _Rejection | None = None


def build_protocol_violation_error() -> RequestError:
    return ConflictError("ProtocolViolation", "The sandbox sent an invalid relay reply. Restart the session.")


def parse_reply[Reply: BaseModel](message: str | bytes, reply_type: type[Reply]) -> Reply:
    """Raises RelayError if `message` rejects the operation, and ConflictError if it is not a valid `reply_type`."""
    try:
        if rejection := _Envelope.model_validate_json(message).refused:
            if rejection.traceback:
                report_internal_error("sidecar", SidecarError(rejection.traceback))
            raise RelayError(rejection.reason, rejection.message, rejection.status)
        return reply_type.model_validate_json(message)
    except ValidationError:
        raise build_protocol_violation_error() from None
