"""Code completion and inspection by the session's kernel."""

from fastapi import Request

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.schemas.common import SessionName
from kernelyard_api.schemas.completion import CodeAtCursor, Completion, Inspection, InspectionRequest
from kernelyard_api.services.completion_service import query_kernel

router = create_workspace_router("completion", "/sessions/{name}")


@router.post("/complete")
async def complete_code(request: Request, caller: Authenticated, name: SessionName, body: CodeAtCursor) -> Completion:
    """Returns completions for the code at the cursor, or 409 if the kernel is busy or stopped."""
    return await query_kernel(request, caller, name, "complete", body, Completion)


@router.post("/inspect")
async def inspect_code(
    request: Request, caller: Authenticated, name: SessionName, body: InspectionRequest
) -> Inspection:
    """Returns documentation for the name at the cursor, or 409 if the kernel is busy or stopped."""
    return await query_kernel(request, caller, name, "inspect", body, Inspection)
