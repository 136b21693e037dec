"""Logs and counts executions after their records are committed. It omits their messages, which can contain code."""

import logging
from functools import cache, partial

import msgspec

from kernelyard_operator import metrics
from kernelyard_store.workers.models import Assignment, ValidatedRecord

log = logging.getLogger(__name__)


class ExecutionTelemetry:
    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._output_counter = metrics.OUTPUT_BYTES.labels(assignment.workspace)
        self._get_ended_counter = cache(partial(metrics.EXECUTIONS_ENDED.labels, assignment.workspace))

    def record_committed(self, records: list[ValidatedRecord]) -> None:
        if byte_count := sum(record.size_bytes for record in records):
            self._output_counter.inc(byte_count)
        for record in records:
            if record.kind == "started":
                self._log_execution(logging.DEBUG, "execution started", record)
            elif record.kind == "ended":
                phase = msgspec.json.decode(record.body)["phase"]
                self._get_ended_counter(phase).inc()
                level = logging.DEBUG if phase == "Completed" else logging.INFO
                self._log_execution(level, "execution ended", record, phase=phase)

    def _log_execution(self, level: int, message: str, record: ValidatedRecord, **extra_fields: str) -> None:
        if log.isEnabledFor(level):
            assignment = self._assignment
            ids = {
                "workspace": assignment.workspace,
                "session": str(assignment.session_id),
                "generation": assignment.generation,
            }
            log.log(level, message, extra=ids | {"execution": str(record.execution_id), **extra_fields})
