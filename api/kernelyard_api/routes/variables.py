"""A workspace's variables and their values."""

from functools import partial
from typing import Annotated
from uuid import UUID

from fastapi import Path, Request, Response

from kernelyard_api.auth.dependencies import Authenticated, create_workspace_router
from kernelyard_api.responses.pages import build_page_response
from kernelyard_api.schemas.idempotency import IdempotencyKey
from kernelyard_api.schemas.pagination import Cursor, Limit, Page, decode_cursor
from kernelyard_api.schemas.variables import Definition, NewValue, Retraction, Reveal, VariableName
from kernelyard_api.services import variable_service
from kernelyard_api.state import get_database
from kernelyard_store.variables import definitions, values
from kernelyard_store.variables.models import Capture, Value, Variable

router = create_workspace_router("variables")


@router.get("/variables", response_model=Page[Variable])
async def list_variables(
    request: Request, caller: Authenticated, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the workspace's variables, sorted by name."""
    return build_page_response(
        request,
        lambda after_name, count: definitions.list_variables(get_database(request), caller, after_name or "", count),
        lambda variable: variable.name,
        decode_cursor(cursor, str),
        limit,
        values.MAX_VALUE_BYTES,
    )


@router.put("/variables/{variable}")
async def define_variable(
    request: Request, caller: Authenticated, variable: VariableName, body: Definition | None = None
) -> Variable:
    """Creates or replaces a variable's definition. A sensitive variable cannot be changed to a normal one."""
    body = body or Definition()
    return await definitions.define_variable(
        get_database(request),
        caller,
        variable,
        sensitivity=body.sensitivity,
        kernel_name=body.kernel_name,
        description=body.description,
    )


@router.get("/variables/{variable}")
async def get_variable(request: Request, caller: Authenticated, variable: VariableName) -> Variable:
    """Returns a variable's definition and its current value."""
    return await definitions.get_variable(get_database(request), caller, variable)


@router.delete("/variables/{variable}", status_code=204)
async def delete_variable(request: Request, caller: Authenticated, variable: VariableName) -> None:
    """Deletes a variable's definition and all its values."""
    await definitions.delete_variable(get_database(request), caller, variable)


@router.post("/variables/{variable}/values", status_code=201)
async def set_variable(
    request: Request,
    caller: Authenticated,
    variable: VariableName,
    body: NewValue,
    idempotency_key: IdempotencyKey = None,
) -> Value:
    """Stores a new version of the variable's value."""
    return await variable_service.set_variable(request, caller, variable, body.value, idempotency_key)


@router.get("/variables/{variable}/values", response_model=Page[Value])
async def list_values(
    request: Request, caller: Authenticated, variable: VariableName, cursor: Cursor = None, limit: Limit = 100
) -> Response:
    """Lists the variable's values, newest first, with the provenance of each."""
    read_items = partial(values.list_variable_values, get_database(request), caller, variable)
    return build_page_response(
        request, read_items, lambda value: value.version, decode_cursor(cursor, int), limit, values.MAX_VALUE_BYTES
    )


@router.post("/variables/{variable}/values/{version}/retract")
async def retract_value(
    request: Request,
    caller: Authenticated,
    variable: VariableName,
    version: Annotated[int, Path(ge=1, lt=2**31)],
    body: Retraction | None = None,
) -> Value:
    """Permanently hides a value and keeps its provenance. The newest remaining value becomes the current one."""
    return await values.retract_variable_value(
        get_database(request), caller, variable, version=version, reason=body.reason if body else None
    )


@router.post("/variables/{variable}/reveal")
async def reveal_value(
    request: Request, response: Response, caller: Authenticated, variable: VariableName, body: Reveal | None = None
) -> Value:
    """Returns a value even if it is sensitive, which no other route does. The audit log records each call."""
    response.headers["Cache-Control"] = "no-store"
    return await values.reveal_variable_value(
        get_database(request), caller, variable, version=body.version if body else None
    )


@router.get("/executions/{id}/captures")
async def list_captures(request: Request, caller: Authenticated, id: UUID) -> Page[Capture]:
    """Lists the result of each capture that the execution requested."""
    return Page(items=await values.list_captures(get_database(request), caller, id), next=None)
