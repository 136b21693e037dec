"""Request models for sessions."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from pydantic import AwareDatetime, BeforeValidator, Field, StrictBool

from kernelyard_api.schemas.common import Name, RequestBody, Seconds


class NewSession(RequestBody):
    name: Name | None = Field(None, description="Default: a generated name.")
    profile: Name | None = Field(None, description="Default: the existing session's profile, or `default`.")
    idle_timeout_seconds: Seconds | None = Field(None, description="Default: the profile's idle timeout.")
    scratch: StrictBool = Field(
        False, description="If true, its executions never update notebook outputs or workspace variables."
    )
    lease_seconds: Seconds | None = Field(
        None,
        description="If the lease is not renewed within this time, the idle kernel stops. "
        "The session is deleted 15 minutes later.",
    )


def _parse_timestamp(value: object) -> datetime:
    """pydantic would also accept a Unix time, which the OpenAPI schema does not allow."""
    if isinstance(value, str):
        with suppress(ValueError):
            return datetime.fromisoformat(value.upper())
    raise ValueError("use an RFC 3339 timestamp, such as 2030-01-31T12:00:00Z")


class Extension(RequestBody):
    protected_until: Annotated[AwareDatetime, BeforeValidator(_parse_timestamp)] | None = Field(
        None, description="The session is not culled before this time. A past time removes the protection."
    )
