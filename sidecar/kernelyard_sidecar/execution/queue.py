"""The executions that wait for the kernel. It writes the Ended record of each one that is cancelled while queued."""

from uuid import UUID

from kernelyard_sidecar.protocol import messages
from kernelyard_sidecar.recording.spool import Spool

# The number of ids that are kept to detect duplicates. A worker resends only unfinished executions, and has far fewer.
_MAX_RECENT_IDS = 4096
# The store uses the same messages for executions that it cancels before dispatch.
_MESSAGES_BY_REASON = {
    "Cancelled": "It was cancelled before it started.",
    "EarlierCellFailed": "It never started, because an earlier cell of its run did not complete.",
}


class ExecutionQueue:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._commands: dict[UUID, messages.Execute] = {}
        # Both dicts are used as insertion-ordered sets, so that the oldest id can be evicted.
        self._received_ids: dict[UUID, None] = {}
        self._failed_chain_ids: dict[UUID, None] = {}

    def add_command(self, command: messages.Execute) -> None:
        """Ignores a duplicate of an earlier command."""
        if command.execution in self._received_ids:
            return
        _add_recent_id(self._received_ids, command.execution)
        if command.chain in self._failed_chain_ids:
            self._record_cancellation(command, "EarlierCellFailed")
        else:
            self._commands[command.execution] = command

    def peek_next_id(self) -> UUID | None:
        return next(iter(self._commands), None)

    def pop_command(self, execution_id: UUID) -> messages.Execute:
        return self._commands.pop(execution_id)

    def pop_all_ids(self) -> list[UUID]:
        execution_ids, self._commands = list(self._commands), {}
        return execution_ids

    def cancel_execution(self, execution_id: UUID) -> None:
        if execution_id in self._commands:
            index = list(self._commands).index(execution_id)
            command = self._commands.pop(execution_id)
            self._record_cancellation(command, "Cancelled")
            self.cancel_chain(command.chain, index)

    def cancel_chain(self, chain_id: UUID | None, start_index: int = 0) -> None:
        """Cancels the chain's executions that are queued at or after `start_index`, and those that arrive later."""
        if chain_id is not None:
            _add_recent_id(self._failed_chain_ids, chain_id)
            for command in list(self._commands.values())[start_index:]:
                if command.chain == chain_id:
                    self._record_cancellation(self._commands.pop(command.execution), "EarlierCellFailed")

    def _record_cancellation(self, command: messages.Execute, reason: str) -> None:
        record = messages.Ended(phase="Cancelled", reason=reason, message=_MESSAGES_BY_REASON[reason])
        record.execution, record.source_hash = command.execution, command.source_hash
        self._spool.add_record(record)


def _add_recent_id(recent_ids: dict[UUID, None], new_id: UUID) -> None:
    recent_ids[new_id] = None
    if len(recent_ids) > _MAX_RECENT_IDS:
        del recent_ids[next(iter(recent_ids))]
