"""Converts an unexpected exception to a logged InternalServerError."""

from collections.abc import Iterator
from contextlib import contextmanager

from starlette.websockets import WebSocketDisconnect

from kernelyard_store.errors import DatabaseUnavailableError, InternalServerError, RequestError
from kernelyard_store.util.internal_errors import report_internal_error


@contextmanager
def convert_internal_errors(component: str, **context: object) -> Iterator[None]:
    """Logs and counts an unexpected exception under `component`, and raises InternalServerError in its place.

    A ConstraintError counts as unexpected, because it could otherwise reach the caller as a 422 about their request.
    """
    try:
        yield
    except RequestError, DatabaseUnavailableError, WebSocketDisconnect:
        raise
    except Exception as error:
        report_internal_error(component, error, **context)
        message = f"An internal error occurred in the Kernelyard API ({component}). The API's log has the traceback."
        raise InternalServerError("InternalError", message) from error
