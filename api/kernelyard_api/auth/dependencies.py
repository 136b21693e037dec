"""The router class and the FastAPI dependencies that authenticate a request to a workspace route."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection

from kernelyard_api.access.identity import IDENTITY_SCOPE_KEY, Identity
from kernelyard_api.auth import revalidation
from kernelyard_api.schemas.common import WORKSPACE_PREFIX
from kernelyard_api.state import get_app_state
from kernelyard_store.errors import AuthenticationError, PermissionDeniedError
from kernelyard_store.models import Caller


async def authenticate_connection(connection: HTTPConnection, workspace: str) -> Caller:
    """The first call for a connection consumes a rate limit permit, and starts the revalidation of its access."""
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    # Jupyter Server uses the scheme "token".
    if scheme.lower() not in ("bearer", "token") or not secret.strip():
        raise AuthenticationError("MissingToken", "Send an API token in the header Authorization: Bearer TOKEN.")
    state, scope = get_app_state(connection), connection.scope
    is_first_call = IDENTITY_SCOPE_KEY not in scope
    identity = scope[IDENTITY_SCOPE_KEY] = await state.identity_resolver.resolve_token(secret.strip())
    caller = identity.get_caller(workspace, is_audit_request=scope["path"] == f"/v1/workspaces/{workspace}/audit")
    if is_first_call:
        await state.rate_limiter.consume_permit(caller)
        revalidation.start_revalidation(connection, caller)
    return caller


def get_identity(connection: HTTPConnection) -> Identity:
    identity: Identity = connection.scope[IDENTITY_SCOPE_KEY]
    return identity


class AuthenticatedRoute(APIRoute):
    """Authenticates before the body is read. FastAPI would parse the body first, even for a request without a token."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()

        async def authenticate_and_handle(request: Request) -> Response:
            await authenticate_connection(request, request.path_params["workspace"])
            return await handler(request)

        return authenticate_and_handle if self.body_field else handler


def create_workspace_router(tag: str, prefix: str = "") -> APIRouter:
    """Returns a router for paths under /v1/workspaces/{workspace}, followed by `prefix`."""
    return APIRouter(prefix=WORKSPACE_PREFIX + prefix, tags=[tag], route_class=AuthenticatedRoute)


class _BearerAuthenticator(HTTPBearer):
    """Declares the OpenAPI security scheme and authenticates, in one dependency, because each adds latency."""

    def __init__(self, *, can_viewers_write: bool) -> None:
        super().__init__(scheme_name="token")
        self._can_viewers_write = can_viewers_write

    async def __call__(self, request: Request, workspace: Annotated[str, Path()]) -> Caller:  # type: ignore[override]
        caller = await authenticate_connection(request, workspace)
        if caller.role == "viewer" and request.method not in ("GET", "HEAD") and not self._can_viewers_write:
            raise PermissionDeniedError(
                "ReadOnly", "The viewer role is read-only. This request requires the member role."
            )
        return caller


Authenticated = Annotated[Caller, Depends(_BearerAuthenticator(can_viewers_write=False))]
# For routes on which a viewer may also write: creating and revoking their own tokens.
AuthenticatedAnyRole = Annotated[Caller, Depends(_BearerAuthenticator(can_viewers_write=True))]
