"""The store's exceptions. Callers choose their response by class: reject the request, retry, or reread the rows."""

from typing import Self


class RequestError(Exception):
    """The request cannot succeed unchanged. `reason` is a one-word code, and `message` explains it to the user."""

    def __init__(self, reason: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
        self.details = details

    def __reduce__(self) -> tuple[type[Self], tuple[str, str], dict[str, object]]:
        """Supports pickling, so that a worker process can raise it."""
        return type(self), (self.reason, self.message), vars(self)


class InvalidRequestError(RequestError):
    """A parameter has an invalid value."""


class AuthenticationError(RequestError):
    """The token is missing, unknown, expired or revoked."""


class PermissionDeniedError(RequestError):
    """The caller's role does not allow the operation, or the caller is suspended."""


class NotFoundError(RequestError):
    """The object does not exist, or the caller cannot see it."""


class GoneError(RequestError):
    """The object existed and was permanently removed."""


class ConflictError(RequestError):
    """The object's current state does not allow the operation."""


class TooLargeError(RequestError):
    """The content exceeds a size limit."""


class LimitExceededError(RequestError):
    """A quota or a rate limit was reached."""


class InternalServerError(RequestError):
    """A bug in Kernelyard, which has already been logged and counted."""


class InvalidRecordError(Exception):
    """A sidecar record contradicts the stored rows."""


class DatabaseUnavailableError(Exception):
    """The database is unreachable: retry. The statement may or may not have committed."""


class SchemaMissingError(DatabaseUnavailableError):
    """A table, a routine or a grant is missing, as it is before the migrations have run."""


class StaleLeaseError(Exception):
    """The caller's lease, or its copy of the rows, is out of date: stop, and read the rows again."""


class ConstraintError(Exception):
    """The data violates a constraint, so a retry with the same data cannot commit."""


class InvalidValueError(ConstraintError):
    """A parameter has a value that Postgres cannot represent, such as NUL in text or an out-of-range integer."""


class StatementError(Exception):
    """A statement failed in a way that indicates a bug in Kernelyard or in Postgres."""


class SidecarError(Exception):
    """A sidecar reported an internal error of its own. The argument is its traceback."""
