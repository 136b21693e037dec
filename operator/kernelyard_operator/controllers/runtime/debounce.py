"""Defers the status updates of a session that is running many executions in quick succession."""

import time
from uuid import UUID

from kernelyard_store.sessions.models import Session

# Defer the status update if last_event grew by more than this since the previous check (about five executions).
_BURST_EVENT_COUNT = 30
_MAX_DEFER_SECONDS = 5


class MirrorDebouncer:
    def __init__(self) -> None:
        # By session id: its last_event, and when its updates were first deferred. The two dicts are rotated, which
        # drops the entries of inactive sessions.
        self._current_entries: dict[UUID, tuple[int, float]] = {}
        self._previous_entries: dict[UUID, tuple[int, float]] = {}
        self._rotated_at = time.monotonic()

    def should_defer(self, session: Session) -> bool:
        """Returns True while the session's events arrive in a burst, for at most _MAX_DEFER_SECONDS at a time."""
        now = time.monotonic()
        if now - self._rotated_at > 2 * _MAX_DEFER_SECONDS:
            self._previous_entries, self._current_entries, self._rotated_at = self._current_entries, {}, now
        last_event, deferred_since = (
            self._current_entries.get(session.id) or self._previous_entries.get(session.id) or (session.last_event, now)
        )
        is_burst = session.phase in ("Idle", "Busy") and session.last_event - last_event > _BURST_EVENT_COUNT
        is_deferred = is_burst and now - deferred_since < _MAX_DEFER_SECONDS
        self._current_entries[session.id] = (session.last_event, deferred_since if is_deferred else now)
        return is_deferred
