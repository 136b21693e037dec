"""Models for the caller's identity, personal tokens and session sharing."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from kernelyard_api.schemas.common import RequestBody, Seconds
from kernelyard_store.access import tokens
from kernelyard_store.models import Role


def _validate_subject(subject: str) -> str:
    if not tokens.is_valid_subject(subject):
        raise ValueError("not a valid subject. Use the `subject` that GET /me returns to that user")
    return subject


class CallerIdentity(BaseModel):
    subject: str = Field(description="The name that other users pass to share a session with the caller.")
    role: Role


class NewToken(RequestBody):
    description: str = Field("", max_length=200, description="The purpose of the token.")
    role: Role | None = Field(None, description="At most the caller's role, which is the default.")
    expires_in_seconds: Seconds | None = Field(
        None, description="Default: 7 days, or the maximum lifetime if that is shorter."
    )


class CreatedToken(tokens.Token):
    secret: str = Field(description="The bearer token. It is returned only in this response.")


class Sharing(RequestBody):
    shared_with: list[Annotated[str, AfterValidator(_validate_subject)]] = Field(max_length=100)
