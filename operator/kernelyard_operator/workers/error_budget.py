"""Counts a worker's unexpected exceptions, and decides when it stops retrying and aborts the generation."""

import time

_MAX_ATTEMPTS = 4
_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.5, 10
# The count restarts when two errors are further apart than this.
_RESET_SECONDS = 60


class ErrorBudget:
    def __init__(self) -> None:
        # The generation that the errors belong to, if the worker has been able to read it.
        self.generation: int | None = None
        self._last_record = 0
        self._error_count = 0
        self._last_error_at = 0.0

    @property
    def is_exhausted(self) -> bool:
        return self._error_count >= _MAX_ATTEMPTS

    @property
    def retry_seconds(self) -> float:
        """The delay increases only after attempts to abort the generation have also failed."""
        return min(_RETRY_SECONDS * max(1, self._error_count - _MAX_ATTEMPTS), _MAX_RETRY_SECONDS)

    def observe_progress(self, generation: int, last_record: int) -> None:
        if (generation, last_record) != (self.generation, self._last_record):
            self.generation, self._last_record, self._error_count = generation, last_record, 0

    def record_error(self) -> None:
        now = time.monotonic()
        if now - self._last_error_at > _RESET_SECONDS:
            self._error_count = 0
        self._error_count, self._last_error_at = self._error_count + 1, now
