"""`client.variables`."""

import json
from typing import Any

import msgspec

from kernelyard.http.encoding import build_path
from kernelyard.http.transport import NO_RETRY
from kernelyard.models import Capture, Variable, VariableValue
from kernelyard.resources.base import AsyncResource
from kernelyard.sync_wrapper import SyncWrapper, wrap_coroutine


class AsyncVariables(AsyncResource):
    """Manage workspace variables, which are versioned JSON values that outlive sessions."""

    async def define(
        self, name: str, *, sensitivity: str = "normal", kernel_name: str | None = None, description: str = ""
    ) -> Variable:
        """Creates or updates a variable's definition. `sensitivity` is `normal` or `sensitive`.

        `kernel_name` is the Python name whose value an execution with `capture` stores in the variable.
        """
        body = {"sensitivity": sensitivity, "kernel_name": kernel_name, "description": description}
        return await self.http.request_model("PUT", build_path("variables", name), Variable, body)

    async def get(self, name: str) -> Variable:
        """Returns the variable with its current value."""
        return await self.http.request_model("GET", build_path("variables", name), Variable)

    async def list_variables(self) -> list[Variable]:
        """Returns all variables of the workspace."""
        return await self.http.list_models("/variables", Variable)

    async def delete(self, name: str) -> None:
        """Deletes the variable and erases all its values."""
        await self.http.request_bytes("DELETE", build_path("variables", name), retry_timeout=NO_RETRY)

    async def set(self, name: str, value: Any) -> VariableValue:
        """Stores `value`, which must be JSON-serializable, as a new version."""
        # The transport's encoder would omit None and convert NaN to null.
        body = {"value": msgspec.Raw(json.dumps(value, allow_nan=False))}
        return await self.http.create_model(build_path("variables", name, "values"), VariableValue, body)

    async def list_values(self, name: str, limit: int | None = 100) -> list[VariableValue]:
        """Returns the variable's versions, newest first."""
        return await self.http.list_models(build_path("variables", name, "values"), VariableValue, limit)

    async def retract(self, name: str, version: int, reason: str | None = None) -> VariableValue:
        """Permanently hides a version's value, and keeps its provenance. The latest remaining one becomes current."""
        path = build_path("variables", name, "values", f"{version:d}", "retract")
        return await self.http.request_model("POST", path, VariableValue, {"reason": reason})

    async def reveal(self, name: str, version: int | None = None) -> VariableValue:
        """Returns a sensitive value, by default the current version, and records the access in the audit log."""
        path = build_path("variables", name, "reveal")
        return await self.http.request_model("POST", path, VariableValue, {"version": version})

    async def list_captures(self, execution_id: str) -> list[Capture]:
        """Returns the result of each capture that the execution requested."""
        return await self.http.list_models(build_path("executions", execution_id, "captures"), Capture)


class Variables(SyncWrapper[AsyncVariables]):
    define = wrap_coroutine(AsyncVariables.define)
    get = wrap_coroutine(AsyncVariables.get)
    list_variables = wrap_coroutine(AsyncVariables.list_variables)
    delete = wrap_coroutine(AsyncVariables.delete)
    set = wrap_coroutine(AsyncVariables.set)
    list_values = wrap_coroutine(AsyncVariables.list_values)
    retract = wrap_coroutine(AsyncVariables.retract)
    reveal = wrap_coroutine(AsyncVariables.reveal)
    list_captures = wrap_coroutine(AsyncVariables.list_captures)
