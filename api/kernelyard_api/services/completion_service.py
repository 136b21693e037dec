"""Requests code completion and inspection from a session's kernel."""

from fastapi import Request
from pydantic import BaseModel, ValidationError

from kernelyard_api.relay.kernel_requests import KernelRequestType, send_kernel_request
from kernelyard_api.relay.replies import build_protocol_violation_error
from kernelyard_api.schemas.completion import CodeAtCursor
from kernelyard_store.models import Caller


async def query_kernel[Reply: BaseModel](
    request: Request,
    caller: Caller,
    session_name: str,
    request_type: KernelRequestType,
    body: CodeAtCursor,
    reply_type: type[Reply],
) -> Reply:
    content = await send_kernel_request(request, caller, session_name, request_type, body.model_dump())
    try:
        return reply_type.model_validate(content)
    except ValidationError:
        raise build_protocol_violation_error() from None
