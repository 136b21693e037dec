"""Records denied requests in the audit log. Repeated denials are aggregated into one entry with a count."""

import asyncio
import logging
import time
from collections import Counter
from urllib.parse import quote

from starlette.requests import HTTPConnection

from kernelyard_api.access.identity import IDENTITY_SCOPE_KEY
from kernelyard_api.errors.request_errors import get_status_code
from kernelyard_store.access import audit
from kernelyard_store.compute.profiles import list_workspaces_with_profiles
from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError, RequestError
from kernelyard_store.models import Caller
from kernelyard_store.util.internal_errors import report_internal_error

log = logging.getLogger(__name__)

# In each period, this many denials for one actor and reason get individual entries. The rest are aggregated.
_MAX_ENTRIES_PER_PERIOD = 20
_WORKSPACE_CACHE_SECONDS = 1


def _is_denial(error: RequestError, role: str | None) -> bool:
    """Returns whether an error response is audited as a denial.

    That includes a 404 for a caller who is not an admin, because the object may exist and be invisible to them.
    """
    return (
        get_status_code(error) in (401, 403, 429)
        or error.reason == "NameTaken"
        or (get_status_code(error) == 404 and role != "admin")
    )


class DenialAuditor:
    def __init__(self, db: Database, period_seconds: float) -> None:
        self._db, self._period_seconds = db, period_seconds
        self._period_counts: Counter[tuple[Caller, str]] = Counter()
        self._unrecorded_counts: Counter[tuple[Caller, str]] = Counter()
        self._workspaces: set[str] = set()
        self._workspaces_loaded_at = float("-inf")

    async def record_if_denial(self, connection: HTTPConnection, error: RequestError) -> None:
        workspace, identity = connection.path_params.get("workspace"), connection.scope.get(IDENTITY_SCOPE_KEY)
        role = identity.roles.get(workspace) if identity else None
        if workspace is None or not _is_denial(error, role):
            return
        actor = Caller(workspace, identity.subject if identity else "anonymous", "viewer")
        try:
            if role or await self._is_known_workspace(workspace):
                await self._record_denial(actor, connection, error)
        except Exception as audit_error:
            # The caller still gets the original error, and the next flush records the denial.
            if not isinstance(audit_error, DatabaseUnavailableError):
                report_internal_error("denial_audit", audit_error)
            if role or workspace in self._workspaces:
                self._unrecorded_counts[actor, error.reason] += 1

    async def _is_known_workspace(self, workspace: str) -> bool:
        """Denials for nonexistent workspaces are ignored, so that anonymous requests cannot fill the log or memory."""
        if (
            workspace not in self._workspaces
            and time.monotonic() - self._workspaces_loaded_at > _WORKSPACE_CACHE_SECONDS
        ):
            self._workspaces_loaded_at = time.monotonic()
            self._workspaces = await list_workspaces_with_profiles(self._db)
        return workspace in self._workspaces

    async def _record_denial(self, actor: Caller, connection: HTTPConnection, error: RequestError) -> None:
        key = actor, error.reason
        self._period_counts[key] += 1
        if self._period_counts[key] > _MAX_ENTRIES_PER_PERIOD:
            self._unrecorded_counts[key] += 1
            return
        # The query string is omitted, because it may contain a token.
        path = quote(connection.scope["path"], errors="replace").removeprefix(f"/v1/workspaces/{actor.workspace}")
        request_line = f"{connection.scope.get('method', 'GET')} {path[:256]}"
        address = connection.client and connection.client.host
        await audit.append_audit_entry(
            self._db,
            actor,
            action="request.deny",
            target=request_line,
            status=get_status_code(error),
            reason=error.reason,
            address=address,
        )

    async def run_flush_loop(self) -> None:
        while True:
            await asyncio.sleep(self._period_seconds)
            self._period_counts.clear()
            await self.flush_counts()

    async def flush_counts(self) -> None:
        for (actor, reason), count in list(self._unrecorded_counts.items()):
            try:
                await audit.append_audit_entry(
                    self._db, actor, action="request.deny", target=None, reason=reason, count=count
                )
            except DatabaseUnavailableError as error:
                log.warning("cannot write denial counts to the audit log, will retry: %s", error)
                return
            except Exception as error:
                report_internal_error("denial_audit", error, workspace=actor.workspace)
            else:
                self._unrecorded_counts -= Counter({(actor, reason): count})
