"""Converts asyncpg's exceptions to the store's."""

import asyncpg

from kernelyard_store import errors

DRIVER_ERRORS = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
READ_ONLY_STATE = "25006"
# SQLSTATE classes that describe the statement's data rather than the database's health.
BAD_DATA_STATES = ("22", "23", "P0")
# A NUL character in a text value, and in a jsonb value.
_INVALID_CHARACTER_STATES = ("22021", "22P05")
_MISSING_SCHEMA_STATES = ("42P01", "42883", "42501")
# Retryable errors: connection, authentication, missing database, rollback, resources, locks, shutdown and I/O.
_UNAVAILABLE_STATES = ("08", "25P03", "28", "3D", "40", "53", "55", "57", "58", READ_ONLY_STATE)

# The SQLSTATE values of the raise_error routine.
_REQUEST_ERROR_CLASSES = {
    "KY401": errors.AuthenticationError,
    "KY403": errors.PermissionDeniedError,
    "KY404": errors.NotFoundError,
    "KY409": errors.ConflictError,
    "KY413": errors.TooLargeError,
    "KY422": errors.InvalidRequestError,
    "KY429": errors.LimitExceededError,
}
_WORKER_ERROR_CLASSES = {"KY400": errors.InvalidRecordError, "KY412": errors.StaleLeaseError}


def get_sqlstate(error: BaseException | None) -> str:
    return getattr(error, "sqlstate", None) or ""


def _is_invalid_parameter(error: Exception) -> bool:
    # asyncpg raises DataError from the encoder's exception. A TypeError there is a bug in the calling code.
    return get_sqlstate(error) in _INVALID_CHARACTER_STATES or isinstance(error.__cause__, OverflowError | ValueError)


def translate_error(error: Exception) -> Exception:
    state = get_sqlstate(error)
    if state in _REQUEST_ERROR_CLASSES:
        return _REQUEST_ERROR_CLASSES[state](getattr(error, "detail", ""), str(error.args[0]))
    if state in _WORKER_ERROR_CLASSES:
        return _WORKER_ERROR_CLASSES[state](str(error.args[0]))
    if state.startswith(BAD_DATA_STATES):
        error_class = errors.InvalidValueError if _is_invalid_parameter(error) else errors.ConstraintError
        return error_class(str(error.args[0]))
    if state in _MISSING_SCHEMA_STATES:
        return errors.SchemaMissingError(str(error))
    if not state or state.startswith(_UNAVAILABLE_STATES):
        return errors.DatabaseUnavailableError(str(error) or type(error).__name__)
    return errors.StatementError(f"SQLSTATE {state}: {error.args[0]}")
