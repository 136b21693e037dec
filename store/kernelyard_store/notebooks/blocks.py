"""A notebook's revisions and proposals. A proposal is a patch, or the draft that a stale write leaves behind."""

from typing import Literal, Self
from uuid import UUID, uuid4

from kernelyard_store.db.database import Database
from kernelyard_store.errors import ConflictError, NotFoundError, PermissionDeniedError
from kernelyard_store.executions.models import ExecutionSummary
from kernelyard_store.executions.summaries import select_summaries
from kernelyard_store.models import FIRST_PAGE_CURSOR, Caller, Idempotency, TimeCursor
from kernelyard_store.notebooks.contents import ContentRef
from kernelyard_store.notebooks.models import BlockContent, ProposalKind, ProposalState
from kernelyard_store.notebooks.queries import get_notebook
from kernelyard_store.notebooks.structure import build_stale_structure_error

_CONTENT_BYTES = "octet_length(source)::bigint + octet_length(metadata) + coalesce(octet_length(attachments), 0)"


class BlockRepository:
    """The blocks of one notebook. Its read methods assume that the notebook is visible to `caller`."""

    def __init__(self, db: Database, caller: Caller, notebook_id: UUID) -> None:
        self._db, self.caller, self.notebook_id = db, caller, notebook_id

    @classmethod
    async def open_notebook(cls, db: Database, caller: Caller, notebook_id: UUID) -> Self:
        """Raises NotFoundError if the notebook is not visible to the caller."""
        await get_notebook(db, caller, notebook_id)
        return cls(db, caller, notebook_id)

    async def get_revision(self, block_id: str, revision_id: UUID) -> ContentRef:
        if revisions := await self._select_revisions("block_id = $2 and id = $3", block_id, revision_id):
            return revisions[0]
        raise NotFoundError("RevisionNotFound", f'The notebook has no block "{block_id}" with revision {revision_id}.')

    async def list_revisions(self, block_id: str, before_number: int | None, limit: int) -> list[ContentRef]:
        """Returns the block's revisions, newest first. A deleted block keeps its revisions."""
        condition = "block_id = $2 and number < $3::bigint order by number desc limit $4"
        if revisions := await self._select_revisions(condition, block_id, before_number or 2**31, limit):
            return revisions
        raise NotFoundError("BlockNotFound", f'The notebook has no block "{block_id}".')

    async def list_executions(self, block_id: str, before: TimeCursor | None, limit: int) -> list[ExecutionSummary]:
        """Returns the block's executions in the sessions that the caller can see, newest first.

        It omits scratch sessions, which are the temporary sessions of `client.scratch()`.
        """
        # Raises NotFoundError if the block never existed.
        await self.list_revisions(block_id, None, 1)
        condition = """revision_id in (select id from revisions where notebook_id = $1 and block_id = $2)
            and can_see_session(session.owner, shared_with, $3) and not scratch
            and (execution.created_at, execution.id) < ($4, $5)
            order by execution.created_at desc, execution.id desc limit $6"""
        cursor = before or FIRST_PAGE_CURSOR
        return await select_summaries(
            self._db, condition, self.notebook_id, block_id, self.caller.visibility_subject, *cursor, limit
        )

    async def add_block(
        self, content: BlockContent, *, structure_version: int, index: int | None, idempotency: Idempotency
    ) -> ContentRef:
        """Returns the block's revision. If `structure_version` is stale, it stores a draft and raises ConflictError."""
        content_id = await self._db.call_routine(
            "add_block",
            **self.caller.to_routine_arguments(),
            notebook_id=self.notebook_id,
            structure_version=structure_version,
            index=index,
            content_id=uuid4(),
            content=content,
            **idempotency.to_routine_arguments(),
        )
        if revisions := await self._select_revisions("id = $2", content_id):
            return revisions[0]
        raise await build_stale_structure_error(self._db, self.caller, self.notebook_id, draft_id=content_id)

    async def save_block(
        self, *, base: ContentRef, content: BlockContent, origin: Literal["edit", "revert"], idempotency: Idempotency
    ) -> ContentRef:
        """Returns the block's head revision. If `base` is not the head, it stores a draft and raises ConflictError."""
        content_id = await self._db.call_routine(
            "save_block",
            **self.caller.to_routine_arguments(),
            notebook_id=self.notebook_id,
            block_id=base.block_id,
            base_revision_id=base.id,
            content_id=uuid4(),
            content=content,
            origin=origin,
            **idempotency.to_routine_arguments(),
        )
        if revisions := await self._select_revisions("id = $2", content_id):
            return revisions[0]
        raise await self._build_stale_revision_error(str(base.block_id), draft_id=content_id)

    async def get_proposal(self, kind: ProposalKind, proposal_id: UUID) -> ContentRef:
        if proposals := await self._select_proposals(kind, "id = $3", proposal_id):
            return proposals[0]
        raise NotFoundError(f"{kind.title()}NotFound", f"The notebook has no {kind} {proposal_id}.")

    async def list_proposals(
        self, kind: ProposalKind, state: ProposalState | None, before: TimeCursor | None, limit: int
    ) -> list[ContentRef]:
        condition = """state = coalesce($3, state) and (created_at, id) < ($4, $5)
            order by created_at desc, id desc limit $6"""
        return await self._select_proposals(kind, condition, state, *before or FIRST_PAGE_CURSOR, limit)

    async def discard_draft(self, draft_id: UUID) -> None:
        draft = await self.get_proposal("draft", draft_id)
        if self.caller.visibility_subject not in (None, draft.author):
            raise PermissionDeniedError("NotOwner", "Only its author or an admin can discard a draft.")
        await self._db.call_routine(
            "discard_draft",
            workspace=self.caller.workspace,
            visibility_subject=self.caller.visibility_subject,
            notebook_id=self.notebook_id,
            draft_id=draft_id,
        )

    async def propose_patch(
        self, *, base: ContentRef, content: BlockContent, note: str | None, idempotency: Idempotency
    ) -> ContentRef:
        patch_id = await self._db.call_routine(
            "propose_patch",
            **self.caller.to_routine_arguments(),
            notebook_id=self.notebook_id,
            block_id=base.block_id,
            base_revision_id=base.id,
            patch_id=uuid4(),
            content=content,
            note=note,
            **idempotency.to_routine_arguments(),
        )
        return await self.get_proposal("patch", patch_id)

    async def decide_patch(
        self, patch_id: UUID, *, state: Literal["accepted", "rejected"], base_revision_id: UUID | None = None
    ) -> ContentRef:
        """Accepts or rejects a patch, according to `state`.

        `base_revision_id` is the revision that an accepted patch replaces. It defaults to the revision against which
        the patch was proposed.
        """
        patch = await self.get_proposal("patch", patch_id)
        try:
            await self._db.call_routine(
                "decide_patch",
                **self.caller.to_routine_arguments(),
                notebook_id=self.notebook_id,
                patch_id=patch_id,
                state=state,
                base_revision_id=base_revision_id,
            )
        except ConflictError as error:
            if error.reason == "StaleRevision":
                raise await self._build_stale_revision_error(str(patch.block_id)) from None
            raise
        return await self.get_proposal("patch", patch_id)

    async def _select_revisions(self, condition: str, *args: object) -> list[ContentRef]:
        query = f"""select id, block_id, author, {_CONTENT_BYTES} + coalesce(octet_length(imported), 0), number, null
            from revisions where notebook_id = $1 and {condition}"""
        return [ContentRef("revisions", *row) for row in await self._db.fetch_rows(query, self.notebook_id, *args)]

    async def _select_proposals(self, kind: ProposalKind, condition: str, *args: object) -> list[ContentRef]:
        query = f"""select id, block_id, author, {_CONTENT_BYTES} + coalesce(octet_length(note), 0), created_at, state
            from proposals where notebook_id = $1 and kind = $2 and {condition}"""
        rows = await self._db.fetch_rows(query, self.notebook_id, kind, *args)
        return [ContentRef("proposals", *row) for row in rows]

    async def _build_stale_revision_error(self, block_id: str, **details: object) -> ConflictError:
        condition = "id = (select get_head_revision(notebooks, $2) from notebooks where notebooks.id = $1)"
        head_revisions = await self._select_revisions(condition, block_id)
        if not head_revisions:
            message = f'Block "{block_id}" was deleted. Move it back into the notebook first.'
            return ConflictError("BlockDeleted", message, current=None, **details)
        message = f'Block "{block_id}" has a newer revision. Merge with `current`, and send its id as base_revision_id.'
        return ConflictError("StaleRevision", message, current=head_revisions[0], **details)
