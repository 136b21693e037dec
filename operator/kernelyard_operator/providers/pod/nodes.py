"""Reads the state of nodes. It polls instead of watching, because Node objects are large and change often."""

import asyncio
import logging
from collections.abc import Callable
from typing import Literal

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.kinds import NODES, PODS, KubeObject
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_operator.errors import KubernetesError
from kernelyard_operator.providers.pod.status import get_condition

log = logging.getLogger(__name__)

_POLL_SECONDS = 2


class NodeMonitor:
    def __init__(self, kube_client: CachedClient, on_pod_affected: Callable[[KubeObject], None]) -> None:
        """`on_pod_affected` is called with each pod whose node was cordoned or uncordoned."""
        self._kube_client, self._on_pod_affected = kube_client, on_pod_affected
        self._cordoned_names: set[str] | None = None

    async def get_node_state(self, pod: KubeObject) -> Literal["ready", "unresponsive", "deleted"]:
        """Returns the state of the pod's node, or "ready" if the pod is not scheduled."""
        if not (name := pod["spec"].get("nodeName")):
            return "ready"
        if (node := await self._kube_client.fetch_object(NODES, None, name)) is None:
            return "deleted"
        return "ready" if get_condition(node, "Ready").get("status") == "True" else "unresponsive"

    async def is_cordoned(self, name: str) -> bool:
        return name in (await self._poll_cordoned_nodes() if self._cordoned_names is None else self._cordoned_names)

    async def _poll_cordoned_nodes(self) -> set[str]:
        node_list = await self._kube_client.api.send_request(
            "GET", NODES.build_path(None), fieldSelector="spec.unschedulable=true", resourceVersion="0"
        )
        cordoned_names = {node["metadata"]["name"] for node in node_list["items"]}
        changed_names, self._cordoned_names = cordoned_names ^ (self._cordoned_names or set()), cordoned_names
        for pod in self._kube_client.list_cached(PODS):
            if pod["spec"].get("nodeName") in changed_names:
                self._on_pod_affected(pod)
        return cordoned_names

    async def run_poll_loop(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                with isolate_internal_errors(CONTROLLER, controller="nodes"):
                    if self._kube_client.list_cached(PODS):
                        await self._poll_cordoned_nodes()
                    else:
                        self._cordoned_names = None
            except KubernetesError as error:
                log.warning("cannot list cordoned nodes: %s", error)
