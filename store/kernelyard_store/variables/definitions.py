"""Defines, reads and deletes variables."""

from kernelyard_store.db.database import Database
from kernelyard_store.models import Caller
from kernelyard_store.variables.models import Sensitivity, Variable
from kernelyard_store.variables.values import SELECT_VALUES

_SELECT_VARIABLE = f"""select variable.*, (select to_json(newest) from (
    {SELECT_VALUES} and retracted_at is null order by version desc limit 1) newest) as current"""


async def get_variable(db: Database, caller: Caller, name: str) -> Variable:
    [row] = await db.fetch_rows(f"{_SELECT_VARIABLE} from get_variable($1, $2, false) variable", caller.workspace, name)
    return Variable(**row)


async def list_variables(db: Database, caller: Caller, after_name: str, limit: int) -> list[Variable]:
    query = f"{_SELECT_VARIABLE} from variables variable where workspace = $1 and name > $2 order by name limit $3"
    return [Variable(**row) for row in await db.fetch_rows(query, caller.workspace, after_name, limit)]


async def define_variable(
    db: Database, caller: Caller, name: str, *, sensitivity: Sensitivity, kernel_name: str | None, description: str
) -> Variable:
    """Creates or replaces the definition. `kernel_name` is the name in a kernel whose value may be captured."""
    await db.call_routine(
        "define_variable",
        **caller.to_routine_arguments(),
        name=name,
        sensitivity=sensitivity,
        kernel_name=kernel_name,
        description=description,
    )
    return await get_variable(db, caller, name)


async def delete_variable(db: Database, caller: Caller, name: str) -> None:
    """Deletes the variable's definition and all of its values."""
    await db.call_routine("delete_variable", **caller.to_routine_arguments(), name=name)
