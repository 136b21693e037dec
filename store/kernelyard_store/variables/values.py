"""Sets, reads and retracts the values of variables. Only `reveal_variable_value` returns a sensitive value."""

from uuid import UUID, uuid4

import pydantic_core

from kernelyard_store.db.database import Database
from kernelyard_store.errors import NotFoundError
from kernelyard_store.executions.queries import has_execution_ended
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.variables.models import Capture, Value

# The sidecar's protocol and a check constraint have the same limit. tests/test_shared_constants.py compares them.
MAX_VALUE_BYTES = 64 << 10

# A subquery that requires a row of `variables` with the alias `variable` in the enclosing query.
SELECT_VALUES = """select variable_values.id, version, case when not hidden then value end as value, hidden, actor,
        execution_id, case when execution_id is null then 'manual' else 'capture' end as origin, revision_id,
        source_hash, image_digest, inputs, variable_values.created_at, retracted_at, retracted_by, retraction_reason
    from variable_values,
        lateral (select variable.sensitivity = 'sensitive' or retracted_at is not null) visibility (hidden)
    where variable_id = variable.id"""


def normalize_value_json(text: str | bytes) -> str:
    """Returns `text` as compact JSON. The message of a ValueError never quotes it, since it may be sensitive."""
    try:
        compact_json = pydantic_core.to_json(pydantic_core.from_json(text, allow_inf_nan=False), inf_nan_mode="null")
    except ValueError:
        message = "The value is not JSON: it contains NaN, infinity or invalid Unicode, or is nested too deeply."
        raise ValueError(message) from None
    if len(compact_json) > MAX_VALUE_BYTES:
        raise ValueError(
            f"The value is {len(compact_json):,} bytes as JSON, and the limit is 64 KiB. Put large data in a file."
        )
    return compact_json.decode()


async def list_variable_values(
    db: Database, caller: Caller, name: str, before_version: int | None, limit: int
) -> list[Value]:
    """Returns the variable's values, newest first."""
    query = f"""select page.* from get_variable($1, $2, false) variable,
        lateral ({SELECT_VALUES} and version < $3::bigint order by version desc limit $4) page order by version desc"""
    return [Value(**row) for row in await db.fetch_rows(query, caller.workspace, name, before_version or 2**31, limit)]


async def get_variable_value(db: Database, caller: Caller, name: str, version: int) -> Value:
    values = await list_variable_values(db, caller, name, version + 1, 1)
    if values and values[0].version == version:
        return values[0]
    raise NotFoundError("ValueNotFound", f'Variable "{name}" has no version {version}.')


async def set_variable_value(
    db: Database, caller: Caller, name: str, *, value_json: str, idempotency: Idempotency
) -> Value:
    """`value_json` must come from `normalize_value_json`."""
    version: int | None = await db.call_routine(
        "set_variable_value",
        workspace=caller.workspace,
        actor=caller.subject,
        name=name,
        value_id=uuid4(),
        value_json=value_json,
        **idempotency.to_routine_arguments(),
    )
    # None means that the idempotency key refers to a value that has been deleted. No value has version 0.
    return await get_variable_value(db, caller, name, version or 0)


async def retract_variable_value(db: Database, caller: Caller, name: str, *, version: int, reason: str | None) -> Value:
    await db.call_routine(
        "retract_variable_value",
        workspace=caller.workspace,
        actor=caller.subject,
        name=name,
        version=version,
        reason=reason,
    )
    return await get_variable_value(db, caller, name, version)


async def reveal_variable_value(db: Database, caller: Caller, name: str, *, version: int | None) -> Value:
    """Returns the value even if it is sensitive, and audits the read. A `version` of None selects the current value."""
    revealed_version, value_json = await db.call_routine(
        "reveal_variable_value", workspace=caller.workspace, actor=caller.subject, name=name, version=version
    )
    value = await get_variable_value(db, caller, name, revealed_version)
    return value.model_copy(update={"value": pydantic_core.from_json(value_json), "hidden": False})


async def list_captures(db: Database, caller: Caller, execution_id: UUID) -> list[Capture]:
    """Returns the state of each capture that the execution requested."""
    # Raises NotFoundError if the execution is not visible to the caller.
    await has_execution_ended(db, caller, execution_id)
    rows = await db.fetch_rows(
        """select requested_name as variable, version,
            case when version is not null then 'Captured' when ended_at is null then 'Pending'
                else 'Failed' end as state,
            case when captures.variable is null and ended_at is not null then 'The execution did not complete.'
                else error end as error
        from executions cross join jsonb_object_keys(options->'capture') requested_name
        left join captures on execution_id = executions.id and captures.variable = requested_name
        where executions.id = $1 order by requested_name""",
        execution_id,
    )
    return [Capture(**row) for row in rows]
