"""Separates outages, which are retried indefinitely, from internal errors, which are reported and bounded."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelyard_operator.errors import KubernetesError, TransientProviderError
from kernelyard_store.errors import DatabaseUnavailableError, StaleLeaseError
from kernelyard_store.util.internal_errors import INTERNAL_ERRORS, report_internal_error

log = logging.getLogger(__name__)

INTERNAL_ERROR_REASON = "InternalError"
# Values of the metric's `component` label. Each series starts at 0, so that its first error shows as an increase.
CONTROLLER, REPLICA, EVENT_LOOP = "controller", "replica", "event_loop"
for _component in (CONTROLLER, REPLICA, EVENT_LOOP):
    INTERNAL_ERRORS.labels(_component)

# Postgres, Kubernetes or a provider is unavailable or rejects the request, or the leadership has changed.
EXPECTED_ERRORS = (KubernetesError, DatabaseUnavailableError, StaleLeaseError, TransientProviderError)
# The delays between these attempts total 3.75 seconds.
MAX_ATTEMPTS = 5
_FIRST_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.25, 8.0


def is_internal_error(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):
        return any(map(is_internal_error, error.exceptions))
    return not isinstance(error, EXPECTED_ERRORS)


@contextmanager
def isolate_internal_errors(component: str, **context: object) -> Iterator[None]:
    """Reports and suppresses an internal error. An expected error propagates."""
    try:
        yield
    except Exception as error:
        if not is_internal_error(error):
            raise
        report_internal_error(component, error, **context)


def format_internal_error(operation: str, log_key: object) -> str:
    """Returns the message for users. It omits the exception's text, which can contain another user's data."""
    return (
        f"Kernelyard could not {operation} because of an internal error. This is a fault in Kernelyard, not in "
        f"your code or profile. The traceback is in the operator's log on {socket.gethostname()}: search for "
        f'"internal error" and {log_key}.'
    )


class RetryCounter[Key: Hashable]:
    """Counts each key's internal errors since its last success."""

    def __init__(self) -> None:
        self._error_counts: Counter[Key] = Counter()

    def record_error(self, key: Key) -> float:
        """Returns the delay before the next attempt, in seconds."""
        exponent = min(self._error_counts[key], MAX_ATTEMPTS)
        self._error_counts[key] += 1
        return min(_FIRST_DELAY_SECONDS * 2.0**exponent, _MAX_DELAY_SECONDS)

    def is_exhausted(self, key: Key) -> bool:
        return self._error_counts[key] >= MAX_ATTEMPTS

    def reset_count(self, key: Key) -> None:
        self._error_counts.pop(key, None)


def handle_loop_exception(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The event loop's handler for exceptions from callbacks, transports and tasks that nothing awaits."""
    error = context.get("exception") or RuntimeError(context["message"])
    is_connection_failure = isinstance(error, OSError) and "transport" in context
    if is_connection_failure or not is_internal_error(error):
        log.warning("a connection or background request failed: %r", error)
    else:
        report_internal_error(EVENT_LOOP, error)
