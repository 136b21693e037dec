"""Reports the errors that a routine caught for single rows. See describe_row_error in sql/routines/db/errors.sql."""

import logging
import time
from collections.abc import Iterable

import asyncpg
import msgspec

from kernelyard_store.db.error_translation import translate_error
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.util.internal_errors import report_internal_error

log = logging.getLogger(__name__)

# The routines run several times a second, and retry a failing row each time, so reports are rate-limited.
_REPORT_INTERVAL_SECONDS = 10


class RowError(msgspec.Struct):
    routine: str
    # Identifies the row: an id, or WORKSPACE/NAME.
    key: str
    sqlstate: str
    message: str


class RowErrorReporter:
    def __init__(self, component: str) -> None:
        self._component = component
        self._reported_at: dict[str, float] = {}

    def report_errors(self, row_errors: Iterable[RowError]) -> None:
        now = time.monotonic()
        self._reported_at = {
            key: reported_at
            for key, reported_at in self._reported_at.items()
            if now - reported_at < _REPORT_INTERVAL_SECONDS
        }
        for row_error in row_errors:
            if row_error.key not in self._reported_at:
                self._reported_at[row_error.key] = now
                self._report_error(row_error)

    def _report_error(self, row_error: RowError) -> None:
        postgres_error = asyncpg.PostgresError.new({"C": row_error.sqlstate, "M": row_error.message})
        error, context = translate_error(postgres_error), {"routine": row_error.routine, "key": row_error.key}
        if isinstance(error, DatabaseUnavailableError):
            log.warning("will retry: %s", error, extra=context)
        else:
            report_internal_error(self._component, error, **context)
