"""The Kubernetes kinds that the operator handles, its labels, and accessors for object metadata."""

from typing import Any, NamedTuple

from kernelyard_crds.common import API_VERSION, GROUP

KubeObject = dict[str, Any]
# A namespace, which is a workspace, and the name of an object in it.
NamespacedName = tuple[str, str]

FINALIZER = f"{GROUP}/release"
INSTALLATION_LABEL = f"{GROUP}/installation"
SANDBOX_LABEL = f"{GROUP}/sandbox"
SESSION_LABEL = f"{GROUP}/session"
SESSION_ID_LABEL = f"{GROUP}/session-id"
PROFILE_LABEL = f"{GROUP}/profile"


class Kind(NamedTuple):
    api_version: str
    kind: str
    plural: str
    # A label selector that restricts watches and lists to Kernelyard's objects.
    selector: str = ""

    def build_path(self, namespace: str | None, name: str = "") -> str:
        root = "/api" if self.api_version == "v1" else "/apis"
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{root}/{self.api_version}{scope}/{self.plural}/{name}".rstrip("/")

    def build_object(self, namespace: str, name: str, metadata: KubeObject | None = None, **fields: Any) -> KubeObject:
        identity = {"name": name, "namespace": namespace}
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": identity | (metadata or {}), **fields}


PROFILES = Kind(API_VERSION, "RuntimeProfile", "runtimeprofiles")
SESSIONS = Kind(API_VERSION, "RuntimeSession", "runtimesessions")
EXECUTIONS = Kind(API_VERSION, "Execution", "executions")
PODS = Kind("v1", "Pod", "pods", SANDBOX_LABEL)
CLAIMS = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
NODES = Kind("v1", "Node", "nodes")
EVENTS = Kind("v1", "Event", "events")
DEFINITIONS = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")


def get_namespaced_name(obj: KubeObject) -> NamespacedName:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


def is_deleting(obj: KubeObject) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def has_finalizer(obj: KubeObject) -> bool:
    return FINALIZER in obj["metadata"].get("finalizers", ())


def get_label(obj: KubeObject, name: str) -> str | None:
    value: str | None = obj["metadata"].get("labels", {}).get(name)
    return value
