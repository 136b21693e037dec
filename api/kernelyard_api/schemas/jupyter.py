"""Models of Jupyter Server's kernel gateway API."""

from typing import Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

ExecutionState = Literal["starting", "idle", "busy"]


class Kernelspec(BaseModel):
    name: str
    spec: dict[str, Any]
    resources: dict[str, str] = {}


class Kernelspecs(BaseModel):
    default: str
    kernelspecs: dict[str, Kernelspec]


class KernelVariables(BaseModel):
    """Other variables are ignored, because the profile defines the kernel's environment."""

    username: str = Field("", alias="KERNEL_USERNAME", max_length=256, pattern=r"^[^\x00]*$")
    directory: str = Field(
        "",
        alias="KERNEL_WORKING_DIR",
        max_length=4096,
        pattern=r"^[^\x00]*$",
        description="The kernel's working directory. It applies only on a volume claim that the profile mounts.",
    )


class NewKernel(BaseModel):
    name: str | None = Field(None, max_length=256, description="The name of a profile.")
    env: KernelVariables | None = None


class JupyterKernel(BaseModel):
    id: UUID
    name: str
    execution_state: ExecutionState
    connections: int
    last_activity: str
    session: str = Field(description="The name of the session that has the kernel's executions and files.")
