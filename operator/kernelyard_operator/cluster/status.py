"""Writes the status of resources, skipping writes that change nothing, and emits Kubernetes Events."""

import logging
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

from kernelyard_crds.common import Status
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import EVENTS, Kind, KubeObject
from kernelyard_operator.errors import KubernetesError

log = logging.getLogger(__name__)


class ConditionState(NamedTuple):
    """A status condition without its type, lastTransitionTime and observedGeneration."""

    is_true: bool
    reason: str
    message: str = ""


def _format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def build_status_patch(obj: KubeObject, status: Status, **conditions: ConditionState) -> KubeObject | None:
    """Returns the merge patch that gives `obj` this status and these conditions, or None if it has them."""
    current, generation = obj.get("status", {}), obj["metadata"]["generation"]
    transition_times = {
        (condition["type"], condition["status"]): condition["lastTransitionTime"]
        for condition in current.get("conditions", ())
    }
    desired = status.model_dump(mode="json", exclude_none=True) | {"observedGeneration": generation}
    desired["conditions"] = [
        {
            "type": name,
            "status": str(state.is_true),
            "reason": state.reason,
            "message": state.message,
            "lastTransitionTime": transition_times.get((name, str(state.is_true))) or _format_current_time(),
            "observedGeneration": generation,
        }
        for name, state in conditions.items()
    ]
    return None if desired == current else {"status": dict.fromkeys(current) | desired}


async def write_status(
    kube_client: CachedClient, kind: Kind, obj: KubeObject, status: Status, **conditions: ConditionState
) -> KubeObject:
    patch = build_status_patch(obj, status, **conditions)
    return obj if patch is None else await kube_client.patch_object(kind, obj, patch, "/status")


async def emit_event(
    kube_client: CachedClient, kind: Kind, obj: KubeObject, reason: str, message: str, *, is_warning: bool = False
) -> None:
    """Creates an Event about `obj`, which `kubectl describe` shows. A failure is logged and not retried."""
    metadata, now = obj["metadata"], _format_current_time()
    reference = {"apiVersion": kind.api_version, "kind": kind.kind} | {
        key: metadata[key] for key in ("namespace", "name", "uid")
    }
    event = EVENTS.build_object(
        metadata["namespace"],
        f"{metadata['name'][:200].rstrip('.-')}.{uuid4().hex[:16]}",
        involvedObject=reference,
        type="Warning" if is_warning else "Normal",
        reason=reason,
        message=message[:1000],
        source={"component": "kernelyard"},
        firstTimestamp=now,
        lastTimestamp=now,
        count=1,
    )
    try:
        await kube_client.create_object(EVENTS, event)
    except KubernetesError as error:
        log.info("cannot create a Kubernetes Event: %s", error)
