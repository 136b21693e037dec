"""The RFC 9457 problem document, which is the body of every error response."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

PROBLEM_MEDIA_TYPE = "application/problem+json"
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    title: str
    status: int
    detail: str
    reason: str = Field(description="A stable one-word error code for programs.")
    message: str = Field(description="A copy of `detail`, for clients of Jupyter's API.")


_OPENAPI_RESPONSE = {
    "description": "A problem document",
    "content": {PROBLEM_MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
}
OPENAPI_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": _OPENAPI_RESPONSE, 503: _OPENAPI_RESPONSE}


def build_problem_response(
    status: int, reason: str, detail: str, headers: Mapping[str, str] | None = None, **extra_fields: Any
) -> Response:
    # `detail` may quote request text that contains a lone surrogate.
    detail = detail.encode(errors="replace").decode()
    problem = Problem(
        type=f"urn:kernelyard:problem:{reason}",
        title=HTTPStatus(status).phrase,
        status=status,
        detail=detail,
        reason=reason,
        message=detail,
        **extra_fields,
    )
    headers = {**_HEADERS_BY_STATUS.get(status, {}), **(headers or {})}
    return Response(problem.model_dump_json(), status, headers, PROBLEM_MEDIA_TYPE)
