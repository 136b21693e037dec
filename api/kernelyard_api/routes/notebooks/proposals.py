"""Changes to a block that are stored but not applied: patches, and the drafts that conflicting writes leave."""

from datetime import datetime
from uuid import UUID

from fastapi import Request, Response

from kernelyard_api.auth.dependencies import create_workspace_router
from kernelyard_api.responses.block_contents import build_content_page_response, build_single_content_response
from kernelyard_api.schemas.idempotency import IdempotencyKey, build_idempotency
from kernelyard_api.schemas.notebooks import Accept, BlockId, NewPatch
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, decode_cursor
from kernelyard_api.services import block_service
from kernelyard_api.services.block_service import NotebookBlocks
from kernelyard_store.notebooks.models import Proposal, ProposalKind, ProposalState

router = create_workspace_router("blocks", "/notebooks/{id}")


@router.post("/blocks/{block}/patches", status_code=201, response_model=Proposal)
async def propose_patch(
    request: Request, blocks: NotebookBlocks, block: BlockId, body: NewPatch, idempotency_key: IdempotencyKey = None
) -> Response:
    """Stores a change to a block as a patch, without applying it."""
    patch = await block_service.propose_patch(
        request, blocks, block, body, build_idempotency(request, idempotency_key, body)
    )
    return build_single_content_response(request, patch, 201)


@router.post("/patches/{patch}/accept", response_model=Proposal)
async def accept_patch(request: Request, blocks: NotebookBlocks, patch: UUID, body: Accept | None = None) -> Response:
    """Saves a patch as a revision. Returns 409 with the `current` revision if the block changed after its base."""
    accepted_patch = await blocks.decide_patch(
        patch, state="accepted", base_revision_id=body.base_revision_id if body else None
    )
    return build_single_content_response(request, accepted_patch)


@router.post("/patches/{patch}/reject", response_model=Proposal)
async def reject_patch(request: Request, blocks: NotebookBlocks, patch: UUID) -> Response:
    """Rejects a patch. Its block is unchanged."""
    return build_single_content_response(request, await blocks.decide_patch(patch, state="rejected"))


@router.delete("/drafts/{proposal}", status_code=204)
async def discard_draft(blocks: NotebookBlocks, proposal: UUID) -> None:
    """Deletes a draft, which is the saved content of a write that got a 409 conflict."""
    await blocks.discard_draft(proposal)


def _add_read_routes(kind: ProposalKind, plural: str) -> None:
    @router.get(
        f"/{plural}",
        name=f"list_{plural}",
        description=f"Lists the notebook's {plural}, newest first.",
        response_model=Page[Proposal],
    )
    async def list_proposals(
        request: Request,
        blocks: NotebookBlocks,
        state: ProposalState | None = None,
        cursor: Cursor = None,
        limit: Limit = 100,
    ) -> Response:
        before = decode_cursor(cursor, tuple[datetime, UUID])
        return build_content_page_response(request, await blocks.list_proposals(kind, state, before, limit + 1), limit)

    @router.get(
        f"/{plural}/{{proposal}}",
        name=f"get_{kind}",
        description=f"Returns a {kind} with its content.",
        response_model=Proposal,
    )
    async def get_proposal(request: Request, blocks: NotebookBlocks, proposal: UUID) -> Response:
        return build_single_content_response(request, await blocks.get_proposal(kind, proposal))


_add_read_routes("draft", "drafts")
_add_read_routes("patch", "patches")
