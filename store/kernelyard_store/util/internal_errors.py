"""Reports an exception that the code did not expect: a log line with its traceback, and a metric with an alert."""

import logging

from prometheus_client import Counter

log = logging.getLogger(__name__)

INTERNAL_ERRORS = Counter(
    "kernelyard_internal_errors", "Unexpected exceptions, by the component that raised them.", ["component"]
)


def report_internal_error(component: str, error: BaseException, **context: object) -> None:
    """`component` is a metric label, so it must come from a fixed set. `context` holds ids, never code or output."""
    INTERNAL_ERRORS.labels(component).inc()
    log.error("internal error", exc_info=error, extra={"component": component, **context})
