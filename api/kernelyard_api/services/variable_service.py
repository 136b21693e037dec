"""Sets the value of a workspace variable."""

import json

from fastapi import Request

from kernelyard_api.schemas.idempotency import build_idempotency
from kernelyard_api.state import get_database
from kernelyard_store.errors import InvalidRequestError
from kernelyard_store.models import Caller
from kernelyard_store.variables.models import Value
from kernelyard_store.variables.values import normalize_value_json, set_variable_value


async def set_variable(
    request: Request, caller: Caller, name: str, value: object, idempotency_key: str | None
) -> Value:
    try:
        value_json = normalize_value_json(json.dumps(value))
    except ValueError as error:
        raise InvalidRequestError("InvalidValue", str(error)) from None
    idempotency = build_idempotency(request, idempotency_key, value_json.encode())
    return await set_variable_value(get_database(request), caller, name, value_json=value_json, idempotency=idempotency)
