"""Converts each expected exception to a problem document."""

import logging
import reprlib
from typing import Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from kernelyard_api.errors.problems import PROBLEM_MEDIA_TYPE, build_problem_response
from kernelyard_api.errors.request_errors import get_status_code
from kernelyard_api.responses.block_contents import build_content_response
from kernelyard_api.state import get_app_state
from kernelyard_store.errors import DatabaseUnavailableError, InvalidValueError, RequestError
from kernelyard_store.models import NAME_PATTERN
from kernelyard_store.notebooks.contents import ContentRef

log = logging.getLogger(__name__)

_MAX_VALIDATION_ERRORS = 5
# The reason and the detail for each HTTPException status. A detail of None keeps the exception's own.
_HTTP_EXCEPTION_PROBLEMS: dict[int, tuple[str, str | None]] = {
    400: (
        "BadRequest",
        "The body cannot be parsed. Send JSON as UTF-8, without very deep nesting or very long numbers.",
    ),
    404: ("NotFound", "The API has no route with this path. /openapi.json lists the routes."),
    405: ("MethodNotAllowed", "This path does not support this HTTP method. /openapi.json lists its methods."),
    408: ("UploadStalled", None),
    413: ("BodyTooLarge", None),
}


def _format_validation_error(error: dict[str, Any]) -> str:
    location = ".".join(str(part)[:64] for part in error["loc"][1:]) or str(error["loc"][0])
    if error["type"] == "json_invalid":
        return f"The body is not valid JSON: {error['ctx']['error']}, at character {location}"
    if isinstance(error.get("input"), bytes):
        return "The body must be a JSON object, sent with Content-Type: application/json"
    is_name = error.get("ctx", {}).get("pattern") == NAME_PATTERN
    value = error.get("input")
    # Other text in a body or a header can hold a secret.
    if isinstance(value, int | float) or (isinstance(value, str) and (is_name or error["loc"][0] in ("path", "query"))):
        location += f" is {reprlib.Repr(maxstring=80).repr(value)}"
    if error["type"] == "extra_forbidden":
        return f"{location}: the request has no such field"
    if is_name:
        return f"{location}: use 1 to 63 lowercase letters, digits and hyphens, with no hyphen at either end"
    if error["type"] == "uuid_parsing":
        return f"{location}: use a whole id, which is a UUID of 36 characters"
    return f"{location}: {error['msg'].removeprefix('Value error, ')}"


def install_exception_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestError)
    async def handle_request_error(request: Request, error: RequestError) -> Response:
        await get_app_state(request).denial_auditor.record_if_denial(request, error)
        status_code, current = get_status_code(error), error.details.get("current")
        if not isinstance(current, ContentRef):
            return build_problem_response(status_code, error.reason, error.message, None, **error.details)
        # An edit conflict includes the current revision, which can be too large to hold in memory.
        details = error.details | {"current": None}
        response = build_problem_response(status_code, error.reason, error.message, None, **details)
        template = msgspec.json.decode(response.body) | {"current": current}
        return build_content_response(
            request, template, [current], status_code=status_code, media_type=PROBLEM_MEDIA_TYPE
        )

    # Any other ConstraintError is a bug, which InternalErrorMiddleware reports.
    @app.exception_handler(InvalidValueError)
    async def handle_invalid_value(request: Request, error: InvalidValueError) -> Response:
        return build_problem_response(
            422, "InvalidRequest", f"The request contains a value that cannot be stored: {error}"
        )

    @app.exception_handler(DatabaseUnavailableError)
    async def handle_database_unavailable(request: Request, error: DatabaseUnavailableError) -> Response:
        log.warning("the database is unavailable: %s", error)
        detail = "The database is unavailable. Retry the request, with the same Idempotency-Key if it had one."
        return build_problem_response(503, "DatabaseUnavailable", detail)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        messages = map(_format_validation_error, error.errors()[:_MAX_VALIDATION_ERRORS])
        return build_problem_response(422, "InvalidRequest", "; ".join(messages) + ".")

    @app.exception_handler(HTTPException)
    async def handle_http_exception(request: Request, error: HTTPException) -> Response:
        reason, detail = _HTTP_EXCEPTION_PROBLEMS.get(error.status_code, ("InvalidRequest", None))
        return build_problem_response(error.status_code, reason, detail or error.detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def handle_client_disconnect(request: Request, error: ClientDisconnect) -> Response:
        return build_problem_response(
            400, "UploadCut", "The client disconnected during the upload. Nothing was stored."
        )
