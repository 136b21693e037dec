"""A fake volume provisioner, which creates a local PersistentVolume for each claim of the default storage class."""

import shutil
import subprocess
import threading
from contextlib import suppress

from kernelyard_dev.process import DevError

STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
    "provisioner": "example.com/test-only",
    "volumeBindingMode": "WaitForFirstConsumer",
}
_CLAIM_FIELDS = (
    *("metadata.uid", "metadata.namespace", "metadata.name", "spec.storageClassName"),
    *("spec.resources.requests.storage", r"metadata.annotations.volume\.kubernetes\.io/selected-node"),
)


def start_provisioner(node):
    """Runs until the node stops."""
    node.apply(STORAGE_CLASS)
    template = ",".join(("{.type}", *(f"{{.object.{field}}}" for field in _CLAIM_FIELDS))) + '{"\\n"}'
    arguments = ("get", "pvc", "--all-namespaces", "--watch", "--output-watch-events", f"--output=jsonpath={template}")
    # The API server closes a watch periodically, so the shell restarts kubectl.
    command = ("sh", "-c", 'while "$@"; do :; done', "sh", "setpriv", "--pdeathsig=KILL", "kubectl", *arguments)
    with node.enter_network_namespace():
        watcher = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command], stdout=subprocess.PIPE, text=True, env=node.environment
        )
    node.exit_stack.callback(watcher.wait)
    node.exit_stack.callback(watcher.kill)
    threading.Thread(target=_handle_claim_events, args=(node, watcher.stdout), name="volumes", daemon=True).start()


def _handle_claim_events(node, lines):
    for line in lines:
        event_type, uid, namespace, name, storage_class, size, selected_node = line.strip().split(",")
        directory = node.root / "volumes" / f"pvc-{uid}"
        # kubectl fails while the node is stopping, and mkdir fails for a claim that already has its volume.
        with suppress(DevError, OSError):
            if event_type == "DELETED":
                node.kubectl("delete", "pv", directory.name, "--ignore-not-found", "--wait=false")
                shutil.rmtree(directory)
            elif storage_class == STORAGE_CLASS["metadata"]["name"] and selected_node:
                directory.mkdir(parents=True)
                claim_reference = {"namespace": namespace, "name": name, "uid": uid}
                node.apply(_build_volume_manifest(directory, size, selected_node, claim_reference))


def _build_volume_manifest(directory, size, node_name, claim_reference):
    node_term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node_name]}]}
    spec = {
        "storageClassName": STORAGE_CLASS["metadata"]["name"],
        "capacity": {"storage": size},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(directory)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [node_term]}},
        "claimRef": claim_reference,
    }
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": directory.name}, "spec": spec}
