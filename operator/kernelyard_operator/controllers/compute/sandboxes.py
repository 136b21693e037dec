"""Starts a sandbox for each sandbox row, records its state, and stops it once the row has `released_at`."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from uuid import UUID

from kernelyard_crds.profile import ProfileSpec
from kernelyard_operator.controllers.maintenance.warning_events import WarningEventController
from kernelyard_operator.controllers.maintenance.watermarks import WatermarkController
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.work_queue import WorkQueue
from kernelyard_operator.error_handling import (
    CONTROLLER,
    INTERNAL_ERROR_REASON,
    format_internal_error,
    isolate_internal_errors,
)
from kernelyard_operator.errors import KubernetesError, PermanentProviderError, ProviderError, TransientProviderError
from kernelyard_operator.providers.interface import Observation, Provider, Sandbox
from kernelyard_store.compute import sandboxes


def get_retry_delay(started_at: datetime) -> float:
    """Returns a delay in seconds that grows with the time since `started_at`."""
    return min(max((datetime.now(UTC) - started_at).total_seconds() / 4, 0.2), 10)


class SandboxController:
    def __init__(self, context: Context, warnings: WarningEventController, watermarks: WatermarkController) -> None:
        self._context, self._db, self._warnings, self._watermarks = context, context.db, warnings, watermarks
        self.queue: WorkQueue[UUID] = WorkQueue(
            "sandboxes", self.reconcile, concurrency=8, record_failure=self._record_failure
        )
        # By provider name. A slow provider's sandboxes must not occupy the workers of the shared queue.
        self.dedicated_queues: dict[str, WorkQueue[UUID]] = {
            name: WorkQueue(
                name,
                partial(self.reconcile, is_dedicated_queue=True),
                concurrency=provider.dedicated_concurrency,
                record_failure=self._record_failure,
            )
            for name, provider in context.providers.items()
            if provider.dedicated_concurrency
        }

    async def enqueue_all(self) -> None:
        for sandbox_id in await sandboxes.list_undeleted_sandbox_ids(self._db):
            self.queue.add_key(sandbox_id)

    async def reconcile(self, sandbox_id: UUID, is_dedicated_queue: bool = False) -> float | None:
        row = await sandboxes.find_sandbox(self._db, sandbox_id)
        if row is None or row.gone_at is not None:
            return None
        provider_name = row.spec["provider"]
        if provider_name in self.dedicated_queues and not is_dedicated_queue:
            self.dedicated_queues[provider_name].add_key(sandbox_id)
            return None
        provider = self._context.providers.get(provider_name)
        if provider is None:
            message = self._context.describe_missing_provider(provider_name)
            await sandboxes.fail_sandbox(self._db, row.id, reason="ProviderRefused", message=message)
            return None
        if row.released_at is not None:
            return None if await self._stop_sandbox(provider, row) else get_retry_delay(row.released_at)

        # Validated only now, so that a sandbox with an invalid spec can still be stopped.
        spec = ProfileSpec.model_validate(row.spec)
        field_names = {"id", "workspace", "profile", "session_id", "session_name", "volume_id", "is_volume_used"}
        sandbox = Sandbox(
            spec=spec, token_hash=self._context.connector.get_token_hash(row.id), **row.model_dump(include=field_names)
        )
        try:
            observation = await self._start_and_observe(provider, sandbox, row)
        except ProviderError as error:
            await self._record_observation(row, Observation(error=error), is_started=False)
            return get_retry_delay(row.created_at)
        except KubernetesError as error:
            if row.started_at is None and error.status != 409:
                observation = Observation(error=TransientProviderError("ClusterUnavailable", str(error)))
                await self._record_observation(row, observation, is_started=False)
            raise
        await self._record_observation(row, observation, is_started=True)
        if observation.draining_node or row.drain_at:
            return await self._drain_sandbox(row, observation.draining_node, spec.timeouts.drain)
        return observation.requeue_after

    async def _record_failure(self, sandbox_id: UUID) -> None:
        """Fails a sandbox that has no address yet. One that has an address is monitored by its worker, and is kept."""
        # As in _record_observation, detect a database restore before executions are marked as never started.
        with isolate_internal_errors(CONTROLLER, sandbox=sandbox_id), suppress(KubernetesError):
            if row := await sandboxes.find_sandbox(self._db, sandbox_id):
                await self._watermarks.check_watermark(row.workspace)
        start_message = format_internal_error("start the sandbox", sandbox_id)
        stop_message = format_internal_error("stop the previous sandbox", sandbox_id)
        await sandboxes.record_sandbox_internal_error(
            self._db, sandbox_id, start_message=start_message, stop_message=stop_message
        )

    async def _stop_sandbox(self, provider: Provider, row: sandboxes.SandboxRow) -> bool:
        """Returns whether the sandbox is deleted. Otherwise records why its deletion is blocked, if that is known."""
        pending_cause: tuple[str | None, str | None] = None, None
        try:
            if await provider.stop_sandbox(row.workspace, row.id):
                await sandboxes.mark_sandbox_deleted(self._db, row.id)
                return True
        except TransientProviderError as error:
            pending_cause = error.reason, error.message
        if pending_cause != (row.waiting_reason, row.waiting_message):
            await sandboxes.record_sandbox_stop_delay(
                self._db, row.id, reason=pending_cause[0], message=pending_cause[1]
            )
        return False

    async def _drain_sandbox(
        self, row: sandboxes.SandboxRow, node_name: str | None, grace_seconds: float
    ) -> float | None:
        outcome = await sandboxes.drain_sandbox(self._db, row.id, node_name=node_name, grace_seconds=grace_seconds)
        if (warning := outcome.warning) and row.session_name:
            self._warnings.queue.add_key((row.workspace, row.session_name, warning.reason, warning.message))
        return outcome.remaining_seconds

    async def _start_and_observe(self, provider: Provider, sandbox: Sandbox, row: sandboxes.SandboxRow) -> Observation:
        if row.started_at is None:
            if row.previous_waiting_reason == INTERNAL_ERROR_REASON:
                raise PermanentProviderError(INTERNAL_ERROR_REASON, row.previous_waiting_message or "")
            if row.has_previous_sandbox:
                message = "The previous sandbox must be deleted before this one mounts the session's files."
                raise TransientProviderError(
                    "PreviousSandbox", f"{message} {row.previous_waiting_message or ''}".strip()
                )
            await self._watermarks.check_watermark(row.workspace)
            await provider.start_sandbox(sandbox)
        return await provider.observe_sandbox(sandbox) or Observation(
            error=PermanentProviderError("SandboxLost", "The sandbox no longer exists.")
        )

    async def _record_observation(
        self, row: sandboxes.SandboxRow, observation: Observation, *, is_started: bool
    ) -> None:
        if isinstance(observation.error, PermanentProviderError):
            # After a database restore, the rows could report an execution as never started although it ran.
            # check_watermark detects the restore, and is skipped if Kubernetes is unavailable.
            with suppress(KubernetesError):
                await self._watermarks.check_watermark(row.workspace)
            await sandboxes.fail_sandbox(
                self._db, row.id, reason=observation.error.reason, message=observation.error.message
            )
            return
        pending_cause = (observation.error.reason, observation.error.message) if observation.error else (None, None)
        if observation.address and not row.address:
            # A worker can run code as soon as the address is recorded. Before that, record the start and then increment
            # the watermark.
            if row.started_at is None:
                await sandboxes.record_sandbox_status(
                    self._db,
                    row.id,
                    is_started=is_started,
                    address=None,
                    waiting_reason=pending_cause[0],
                    waiting_message=pending_cause[1],
                )
            await self._watermarks.advance_watermark(row.workspace)
        has_progressed = (is_started and not row.started_at) or (observation.address and not row.address)
        if has_progressed or pending_cause != (row.waiting_reason, row.waiting_message):
            await sandboxes.record_sandbox_status(
                self._db,
                row.id,
                is_started=is_started,
                address=observation.address,
                waiting_reason=pending_cause[0],
                waiting_message=pending_cause[1],
            )
