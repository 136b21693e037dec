"""Indexes Execution resources by session in creation order, and builds their status from rows."""

from collections import defaultdict

from kernelyard_crds.execution import ExecutionStatus
from kernelyard_operator.cluster.cached_client import CachedClient, get_resource_version
from kernelyard_operator.cluster.kinds import EXECUTIONS, KubeObject, NamespacedName
from kernelyard_operator.cluster.status import ConditionState
from kernelyard_store.executions.models import ExecutionSummary

UNFINISHED_PHASES = (None, "Queued", "Running")


class ExecutionIndex:
    def __init__(self, kube_client: CachedClient) -> None:
        self._kube_client = kube_client
        # creationTimestamp has a resolution of one second, so the first resourceVersion seen breaks ties.
        self._order: defaultdict[NamespacedName, dict[str, tuple[str, int]]] = defaultdict(dict)

    def update_entry(self, obj: KubeObject, is_deleted: bool = False) -> NamespacedName:
        """Adds or removes `obj`, and returns its session's workspace and name."""
        metadata = obj["metadata"]
        key = (metadata["namespace"], obj["spec"]["session"])
        if is_deleted:
            self._order[key].pop(metadata["name"], None)
        else:
            self._order[key].setdefault(metadata["name"], (metadata["creationTimestamp"], get_resource_version(obj)))
        if not self._order[key]:
            del self._order[key]
        return key

    def list_sessions(self) -> list[NamespacedName]:
        return list(self._order)

    def list_resources(self, key: NamespacedName) -> list[KubeObject]:
        order = self._order.get(key, {})
        resources = (
            self._kube_client.get_cached(EXECUTIONS, key[0], name) for name in sorted(order, key=order.__getitem__)
        )
        return [obj for obj in resources if obj is not None and obj["spec"]["session"] == key[1]]


def build_execution_status(row: ExecutionSummary) -> ExecutionStatus:
    """Omits the row's message, which can contain an exception's text or kernel output."""
    state_loss = row.state_lost
    return ExecutionStatus(
        id=str(row.id),
        state_lost=state_loss and f"Generation {state_loss.generation} ended: {state_loss.reason}.",
        **row.model_dump(include={"phase", "reason", "generation", "source_hash", "started_at", "ended_at"}),
    )


def build_conditions(execution_status: ExecutionStatus) -> dict[str, ConditionState]:
    reason, message = execution_status.reason or str(execution_status.phase), execution_status.message or ""
    return {
        "Ready": ConditionState(execution_status.phase == "Completed", reason, message),
        "Finished": ConditionState(execution_status.phase not in UNFINISHED_PHASES, reason, message),
    }
