"""Claiming and answering the tool calls of a running cell. A client receives each call as a `tool_call` event."""

from uuid import UUID

from fastapi import Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.executions import Answer, Claim
from kernelyard_api.services import execution_service
from kernelyard_api.state import get_database
from kernelyard_store.executions import tool_calls

router = create_workspace_router("agents", "/executions/{id}/tool-calls/{call}")


@router.post("/claim", status_code=204)
async def claim_tool_call(request: Request, caller: Authenticated, id: UUID, call: UUID, body: Claim) -> None:
    """Claims a tool call. Run the tool only on success, which one claimant gets, and only while the cell waits."""
    await tool_calls.claim_tool_call(get_database(request), caller, id, call_id=call, claimant=body.claimant)


@router.post("/answer", status_code=204)
async def answer_tool_call(request: Request, caller: Authenticated, id: UUID, call: UUID, body: Answer) -> None:
    """Sends a tool's result or error to the waiting cell. Only the first answer takes effect."""
    await execution_service.answer_tool_call(get_database(request), caller, id, call, body)
