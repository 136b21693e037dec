"""Limits request rates across API replicas. Each replica acquires batches of permits from shared token buckets."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass

from kernelyard_api.errors.boundary import convert_internal_errors
from kernelyard_api.settings import ApiSettings
from kernelyard_store.access.rate_limits import acquire_request_permits
from kernelyard_store.db.database import Database
from kernelyard_store.errors import LimitExceededError
from kernelyard_store.models import Caller

_BURST_SECONDS = 5
_BATCH_SECONDS = 0.25
_WORKSPACE_SUBJECT = "*"


@dataclass
class _LocalPermits:
    remaining_count: int = 0
    # Until this monotonic time the bucket is assumed to be empty, so that rejected requests cause no queries.
    empty_until: float = 0
    refill_task: asyncio.Task[None] | None = None


class RateLimiter:
    def __init__(self, db: Database, settings: ApiSettings) -> None:
        self._db, self._limits = db, settings.resolve_limits()
        self._permits: defaultdict[tuple[str, str], _LocalPermits] = defaultdict(_LocalPermits)

    async def consume_permit(self, caller: Caller) -> None:
        """Consumes a user permit first, so that a user over their limit does not consume the workspace's permits."""
        for subject in (caller.subject, _WORKSPACE_SUBJECT):
            permits = self._permits[caller.workspace, subject]
            if not permits.remaining_count:
                await self._wait_for_permits(permits, caller.workspace, subject)
            permits.remaining_count -= 1

    async def _wait_for_permits(self, permits: _LocalPermits, workspace: str, subject: str) -> None:
        limits = self._limits.get(workspace) or self._limits["*"]
        rate = (limits.workspace if subject == _WORKSPACE_SUBJECT else limits.user).requests_per_second
        while not permits.remaining_count and permits.empty_until <= time.monotonic():
            # Concurrent requests share one query, and its error if it fails.
            if permits.refill_task is None or permits.refill_task.done():
                permits.refill_task = asyncio.create_task(
                    self._acquire_batch(permits, workspace, subject, rate), name="acquire request permits"
                )
            await asyncio.shield(permits.refill_task)
        if not permits.remaining_count:
            limited_party = f'Workspace "{workspace}"' if subject == _WORKSPACE_SUBJECT else f'User "{subject}"'
            raise LimitExceededError(
                "RateLimited",
                f"{limited_party} is over the limit of {rate:g} requests a second. Reduce the request rate.",
            )

    async def _acquire_batch(self, permits: _LocalPermits, workspace: str, subject: str, rate: float) -> None:
        requested_count = math.ceil(rate * _BATCH_SECONDS)
        with convert_internal_errors("rate_limiter", workspace=workspace):
            permits.remaining_count = await acquire_request_permits(
                self._db,
                workspace,
                subject,
                rate_per_second=rate,
                burst_seconds=_BURST_SECONDS,
                requested_count=requested_count,
            )
        permits.empty_until = time.monotonic() + (
            _BATCH_SECONDS / 2 if permits.remaining_count < requested_count else 0
        )
