"""The interface of a controller, and the dependencies that all controllers share."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from pydantic import ValidationError

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.controllers.runtime.work_queue import RateLimiter, WorkQueue
from kernelyard_operator.providers import registry
from kernelyard_operator.providers.interface import Provider
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.sidecar_connector import SidecarConnector
from kernelyard_store.db.database import Database
from kernelyard_store.errors import InvalidRequestError, RequestError


class Controller(Protocol):
    queue: WorkQueue[Any]

    async def reconcile(self, key: Any, /) -> float | None:
        """Returns the delay in seconds before `key` is reconciled again, or None."""

    async def enqueue_all(self) -> None:
        """Enqueues every key, whether or not an event was received for it."""


@dataclass(frozen=True)
class Context:
    settings: OperatorSettings
    # Its routine calls raise StaleLeaseError once this replica is no longer the leader.
    db: Database
    kube_client: CachedClient
    connector: SidecarConnector
    providers: dict[str, Provider]
    # Limits the rate of Kubernetes writes that mirror rows.
    rate_limiter: RateLimiter
    # Workspaces in which Kubernetes responds with 403, for example because their namespace was deleted.
    forbidden_workspaces: set[str] = field(default_factory=set)

    @property
    def accessible_workspaces(self) -> list[str]:
        return [workspace for workspace in self.settings.workspaces if workspace not in self.forbidden_workspaces]

    def describe_missing_provider(self, name: str) -> str:
        return registry.describe_missing_provider(name, self.providers, self.settings)


def convert_validation_error(error: ValidationError) -> RequestError:
    """Converts the error for a spec that the CRD's schema accepts and the pydantic model rejects."""
    problems = (f"spec.{'.'.join(map(str, detail['loc']))}: {detail['msg']}" for detail in error.errors())
    return InvalidRequestError("InvalidSpec", "; ".join(problems))
