"""The client's methods for personal tokens and the audit log."""

from kernelyard.http.encoding import build_path
from kernelyard.models import AuditEntry, Caller, Token
from kernelyard.resources.base import AsyncResource


class AccessMethods(AsyncResource):
    """Manage personal tokens, and read the audit log."""

    async def get_caller(self) -> Caller:
        """Returns the subject and role of the client's token in this workspace."""
        return await self.http.request_model("GET", "/me", Caller)

    async def create_token(
        self, description: str = "", *, role: str | None = None, lifetime_seconds: float | None = None
    ) -> Token:
        """Creates a personal token for this workspace. `role` defaults to the caller's role, and cannot exceed it."""
        body = {"description": description, "role": role, "expires_in_seconds": lifetime_seconds}
        return await self.http.create_model("/tokens", Token, body)

    async def list_tokens(self) -> list[Token]:
        """Returns the caller's valid personal tokens. For an admin, returns those of all users."""
        return await self.http.list_models("/tokens", Token)

    async def revoke_token(self, token_id: str) -> Token:
        """Revokes a personal token, which also closes its open streams."""
        return await self.http.request_model("DELETE", build_path("tokens", token_id), Token)

    async def list_audit_entries(
        self, *, actor: str | None = None, action: str | None = None, target: str | None = None, limit: int | None = 100
    ) -> list[AuditEntry]:
        """Returns the audit entries that match all given filters, newest first. Requires the admin role."""
        filters = {"actor": actor, "action": action, "target": target}
        return await self.http.list_models("/audit", AuditEntry, limit, filters)
