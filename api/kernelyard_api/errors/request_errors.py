"""The errors that only the API raises, and the HTTP status of every request error."""

from http import HTTPStatus

from kernelyard_store import errors
from kernelyard_store.errors import RequestError


class ServiceUnavailableError(RequestError):
    """A sandbox, a renderer or the OIDC issuer is temporarily unavailable. The caller can retry."""


class RelayError(RequestError):
    """A sidecar or an operator rejected a relay operation. The relay protocol carries the HTTP status."""

    def __init__(self, reason: str, message: str, status_code: int) -> None:
        super().__init__(reason, message)
        self.status_code = status_code


_STATUS_CODES: dict[type[RequestError], HTTPStatus] = {
    errors.AuthenticationError: HTTPStatus.UNAUTHORIZED,
    errors.PermissionDeniedError: HTTPStatus.FORBIDDEN,
    errors.NotFoundError: HTTPStatus.NOT_FOUND,
    errors.ConflictError: HTTPStatus.CONFLICT,
    errors.GoneError: HTTPStatus.GONE,
    errors.TooLargeError: HTTPStatus.CONTENT_TOO_LARGE,
    errors.InvalidRequestError: HTTPStatus.UNPROCESSABLE_CONTENT,
    errors.LimitExceededError: HTTPStatus.TOO_MANY_REQUESTS,
    errors.InternalServerError: HTTPStatus.INTERNAL_SERVER_ERROR,
    ServiceUnavailableError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def get_status_code(error: RequestError) -> int:
    return error.status_code if isinstance(error, RelayError) else _STATUS_CODES[type(error)].value
