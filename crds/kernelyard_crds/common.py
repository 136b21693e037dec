"""The API group, and the field types that all resource kinds share."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

GROUP = "kernelyard.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_COMPONENT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"
_MAX_DURATION_SECONDS = 3650 * 86400
_DURATION_ERROR = "must be a duration such as 90s, 30m or 1h30m"
_QUANTITY_ERROR = "must be a quantity such as 500m, 2 or 8Gi"


class ResourceModel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True)


def build_cel_rules(*rules_with_messages: tuple[str, str]) -> dict[str, Any]:
    """Converts (CEL expression, error message) pairs to the schema extension that Kubernetes validates."""
    return {"x-kubernetes-validations": [{"rule": rule, "message": message} for rule, message in rules_with_messages]}


def build_pattern_field(pattern: str, message: str, max_length: int) -> Any:
    """The generator converts `pattern` to a CEL rule, so that a mismatch reports `message` instead of the regex."""
    return Field(pattern=pattern, max_length=max_length, json_schema_extra={"pattern_error": message})


def _build_int_or_string_schema(rule: str, message: str, **constraints: int) -> WithJsonSchema:
    return WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            **constraints,
            **build_cel_rules((f"type(self) == int || {rule}", message)),
        }
    )


def _validate_quantity(text: str) -> str:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?([mkMGTP]|[KMGTP]i)?", text):
        raise ValueError(_QUANTITY_ERROR)
    return text


def _parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(f"({_DURATION_COMPONENT})+", value):
        raise ValueError(_DURATION_ERROR)
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in re.findall(_DURATION_COMPONENT, value))


def format_duration(seconds: float) -> str:
    """Uses the largest unit that divides `seconds` exactly."""
    for unit in ("d", "h", "m", "s"):
        if seconds % _UNIT_SECONDS[unit] == 0:
            return f"{seconds // _UNIT_SECONDS[unit]:.0f}{unit}"
    return f"{seconds:.3f}s"


# A number of seconds in Python. In YAML, an integer number of seconds or a string such as 30m.
Duration = Annotated[
    float,
    Field(gt=0, le=_MAX_DURATION_SECONDS),
    BeforeValidator(_parse_duration),
    _build_int_or_string_schema(f"self.matches(r'^({_DURATION_COMPONENT})+$')", _DURATION_ERROR, minimum=1),
]
Quantity = Annotated[
    str,
    BeforeValidator(str),
    AfterValidator(_validate_quantity),
    # In a map of quantities, a regex rule would exceed the API server's CEL cost budget.
    _build_int_or_string_schema("isQuantity(self)", _QUANTITY_ERROR, minimum=0),
]
DnsLabel = Annotated[
    str,
    build_pattern_field(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", "must be lowercase letters, digits and inner hyphens", 63),
]


class Condition(ResourceModel):
    type: str = Field(description="The name of the condition, such as Ready.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition is met.")
    reason: str = Field(description="A CamelCase reason code for the status.")
    message: str = Field(description="A human-readable explanation of the status.")
    last_transition_time: datetime = Field(description="When the status last changed.")
    observed_generation: int | None = Field(None, description="The metadata.generation that this condition describes.")


class Status(ResourceModel):
    observed_generation: int | None = Field(None, description="The metadata.generation that this status describes.")
    conditions: list[Condition] | None = Field(
        None,
        description="The resource's conditions, for use with `kubectl wait --for=condition=`.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
