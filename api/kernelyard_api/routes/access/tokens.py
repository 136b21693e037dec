"""The caller's identity and personal tokens."""

from uuid import UUID

from fastapi import Request, Response

from kernelyard_api.auth.dependencies import Authenticated, AuthenticatedAnyRole, create_workspace_router
from kernelyard_api.schemas.access import CallerIdentity, CreatedToken, NewToken
from kernelyard_api.schemas.idempotency import IdempotencyKey
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, build_page, decode_cursor
from kernelyard_api.services import token_service
from kernelyard_api.state import get_database
from kernelyard_store.access import tokens

router = create_workspace_router("access")


@router.get("/me")
async def get_me(caller: Authenticated) -> CallerIdentity:
    """Returns the caller's subject and role in this workspace."""
    return CallerIdentity(subject=caller.subject, role=caller.role)


@router.post("/tokens", status_code=201)
async def create_token(
    request: Request,
    response: Response,
    caller: AuthenticatedAnyRole,
    body: NewToken | None = None,
    idempotency_key: IdempotencyKey = None,
) -> CreatedToken:
    """Creates an expiring personal token that acts as the caller in this workspace. It cannot create other tokens."""
    response.headers["Cache-Control"] = "no-store"
    return await token_service.create_token(request, caller, body or NewToken(), idempotency_key)


@router.get("/tokens")
async def list_tokens(
    request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100
) -> Page[tokens.Token]:
    """Lists the caller's personal tokens that are not expired or revoked. An admin gets those of all users."""
    items = await tokens.list_personal_tokens(get_database(request), caller, decode_cursor(cursor, UUID), limit + 1)
    return build_page(items, limit, lambda token: token.id)


@router.delete("/tokens/{id}")
async def revoke_token(request: Request, caller: AuthenticatedAnyRole, id: UUID) -> tokens.Token:
    """Revokes a personal token and closes its open streams. A personal token can revoke only itself."""
    return await token_service.revoke_token(request, caller, id)
