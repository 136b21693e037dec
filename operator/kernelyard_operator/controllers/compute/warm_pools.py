"""Keeps each profile's warm pool full. A warm sandbox counts as ready while its sidecar completes handshakes."""

import asyncio
from collections import Counter
from collections.abc import Callable
from uuid import UUID

from kernelyard_operator.cluster.kinds import NamespacedName
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import CONTROLLER, INTERNAL_ERROR_REASON, format_internal_error
from kernelyard_operator.sidecar_connector import CONNECTION_ERRORS
from kernelyard_sidecar.protocol import messages
from kernelyard_store.compute import warm_pools
from kernelyard_store.db.row_errors import RowErrorReporter

_RESIZE_INTERVAL_SECONDS, _STARTING_INTERVAL_SECONDS = 0.5, 0.2
_CHECK_INTERVAL_SECONDS, _HANDSHAKE_TIMEOUT_SECONDS = 5, 15


class WarmPoolController:
    def __init__(self, context: Context, on_counts_change: Callable[[NamespacedName], None]) -> None:
        self._context, self._on_counts_change = context, on_counts_change
        self.queue: WorkQueue[UUID | None] = WorkQueue(
            "warm_pools", self.reconcile, concurrency=32, record_failure=self._record_failure
        )
        self._row_error_reporter = RowErrorReporter(CONTROLLER)
        self._sandboxes: dict[UUID, warm_pools.WarmSandbox] = {}
        self._counts: Counter[tuple[str, str, bool]] = Counter()
        self.queue.add_key(None)

    async def enqueue_all(self) -> None:
        """Does nothing, because `reconcile` requeues itself."""

    async def reconcile(self, key: UUID | None) -> float | None:
        """`key` is the id of a warm sandbox to check, or None to resize all pools."""
        if key is None:
            return await self._resize_pools()
        sandbox = self._sandboxes.get(key)
        return await self._check_sandbox(sandbox, sandbox.address) if sandbox and sandbox.address else None

    async def _record_failure(self, key: UUID | None) -> None:
        if key and (sandbox := self._sandboxes.get(key)) and not sandbox.is_ready:
            message = format_internal_error("check the warm sandbox", key)
            await warm_pools.fail_warm_sandbox(self._context.db, key, reason=INTERNAL_ERROR_REASON, message=message)

    async def _resize_pools(self) -> float:
        sandboxes, row_errors = await warm_pools.reconcile_warm_pools(
            self._context.db, self._context.settings.workspaces
        )
        self._row_error_reporter.report_errors(row_errors)
        addressed_sandboxes = {sandbox.id: sandbox for sandbox in sandboxes if sandbox.address}
        for sandbox_id in addressed_sandboxes.keys() - self._sandboxes.keys():
            self.queue.add_key(sandbox_id)
        self._sandboxes = addressed_sandboxes
        counts = Counter((sandbox.workspace, sandbox.profile, sandbox.is_ready) for sandbox in sandboxes)
        for workspace, profile, _ in (counts - self._counts) + (self._counts - counts):
            self._on_counts_change((workspace, profile))
        self._counts = counts
        return _RESIZE_INTERVAL_SECONDS if len(addressed_sandboxes) == len(sandboxes) else _STARTING_INTERVAL_SECONDS

    async def _check_sandbox(self, sandbox: warm_pools.WarmSandbox, address: str) -> float | None:
        db = self._context.db
        try:
            async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
                connection, hello = await self._context.connector.perform_handshake(sandbox.id, address)
            connection.transport.abort()
        except (*CONNECTION_ERRORS, messages.MalformedMessageError):
            if not sandbox.is_ready:
                return _STARTING_INTERVAL_SECONDS
            await warm_pools.fail_warm_sandbox(
                db, sandbox.id, reason="SandboxLost", message="The warm sandbox's sidecar stopped responding."
            )
            return None
        if hello.epoch:
            # A worker has attached to this sidecar. Either a session has just claimed it, in which case this call does
            # nothing, or a session claimed it after the backup that the database was restored from.
            await warm_pools.fail_warm_sandbox(
                db, sandbox.id, reason="DatabaseRewound", message="A session has used this sandbox.", keep_volume=True
            )
        elif hello.failure:
            await warm_pools.fail_warm_sandbox(
                db, sandbox.id, reason=hello.failure.reason, message=hello.failure.message
            )
        elif not sandbox.is_ready:
            await warm_pools.mark_sandbox_warm(db, sandbox.id)
            self.queue.add_key(None)
        return _CHECK_INTERVAL_SECONDS
