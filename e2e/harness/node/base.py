"""The interface through which tests use a Kubernetes node. embedded.py and kind.py implement it."""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
import threading
from abc import ABC, abstractmethod
from contextlib import ExitStack, contextmanager
from functools import cached_property

from harness.node import images
from harness.polling import wait_until
from harness.releases.source_trees import WORK_TREE
from harness.tcp_proxy import copy_stream
from kernelyard_dev import binaries
from kernelyard_dev.cluster import Cluster
from kernelyard_dev.postgres import Postgres
from kernelyard_dev.process import DevError, find_free_port

_CONDA_PACKAGES = ("kubernetes-node 1.34.*", "kubernetes-helm", "runc", "cni-plugins", "coredns")
_libc = ctypes.CDLL(None, use_errno=True)


def _set_namespace(namespace_file):
    if _libc.setns(namespace_file.fileno(), 0):
        raise OSError(ctypes.get_errno(), f"setns failed for {namespace_file.name}")


class Node(ABC):
    """Can replace a Cluster, because it also has `kubectl`, `apply`, `install_crds` and `kubeconfig`."""

    name: str
    address: str
    # A process in the node's namespaces.
    pid: int
    # Only the embedded node has a FakeNetworkPlugin.
    network_plugin = None
    apply, install_crds = Cluster.apply, Cluster.install_crds

    def __init__(self, root):
        self.root, self.kubeconfig = root, root / "kubeconfig"
        self.binaries_directory = binaries.fetch_packages()
        self.node_binaries_directory = binaries.fetch_packages(_CONDA_PACKAGES)
        self.kubectl_path = self.binaries_directory / "bin" / "kubectl"
        search_path = (self.node_binaries_directory / "bin", self.kubectl_path.parent, os.environ["PATH"], "/usr/sbin")
        self.environment = {
            "PATH": os.pathsep.join(map(str, search_path)),
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(root / "kubectl"),
            "NO_PROXY": "*",
        }
        self.exit_stack = ExitStack()

    @abstractmethod
    def start(self):
        """Returns the node once it can run pods."""

    @abstractmethod
    def stop_kubelet(self):
        """A context manager. The kubelet restarts at the end of the block."""

    @abstractmethod
    def _build_node_command(self, *command):
        """Returns a command line that runs `command` inside the node."""

    def stop(self):
        self.exit_stack.close()

    @property
    def resolver_peers(self):
        return [{"ipBlock": {"cidr": f"{self.address}/32"}}]

    @contextmanager
    def enter_network_namespace(self):
        """Sockets, threads and processes that this thread creates in the block are in the node's network namespace."""
        with open("/proc/thread-self/ns/net") as original_namespace, open(f"/proc/{self.pid}/ns/net") as node_namespace:
            _set_namespace(node_namespace)
            try:
                yield
            finally:
                _set_namespace(original_namespace)

    def attach_to_network(self, server):
        """Makes a ManagedProcess start, and check its readiness, in the node's network namespace."""
        server.start = self.enter_network_namespace()(server.start)
        server.is_ready = self.enter_network_namespace()(server.is_ready)
        return server

    def start_server(self, server):
        """Runs a ManagedProcess in the node's network namespace until the node stops."""
        self.exit_stack.callback(self.attach_to_network(server).stop)
        server.start()
        return server

    def run_command(self, *command, stdin=None, check=True, env=None, **options):
        """Runs a program in the node's network namespace, with kubectl and helm on its PATH."""
        arguments, environment = list(map(str, command)), os.environ | self.environment | (env or {})
        with self.enter_network_namespace():
            result = subprocess.run(arguments, input=stdin, capture_output=True, text=True, env=environment, **options)
        if check and result.returncode:
            raise DevError(f"{' '.join(arguments)} exited with {result.returncode}: {result.stderr}")
        return result

    def kubectl(self, *arguments, stdin=None):
        return self.run_command("kubectl", *arguments, stdin=stdin).stdout

    def run_helm(self, *arguments, stdin=None):
        return self.run_command("helm", *arguments, stdin=stdin).stdout

    def get_resource(self, *arguments):
        """Returns the parsed output of `kubectl get ARGUMENTS`, or None if nothing matches."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-o", "json") or "null")

    def list_resources(self, *arguments):
        return (self.get_resource(*arguments) or {}).get("items", [])

    def create_namespace(self, name):
        """Applies a namespace with the `restricted` Pod Security level, and waits for its default service account."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
        wait_until(lambda: self.get_resource("-n", name, "serviceaccount", "default"), 60)

    def forward_port(self, host, port, local_port=None):
        """Forwards a loopback port of this process to `host`:`port` in the node's network, and returns that port."""

        async def forward_connection(client_reader, client_writer):
            try:
                server_reader, server_writer = await asyncio.open_connection(host, port)
            except OSError:
                client_writer.close()
            else:
                await asyncio.gather(
                    copy_stream(client_reader, server_writer), copy_stream(server_reader, client_writer)
                )

        listener = socket.create_server(("127.0.0.1", local_port or find_free_port()))
        coroutine = asyncio.start_server(forward_connection, sock=listener)
        asyncio.run_coroutine_threadsafe(coroutine, self._forwarding_loop).result()
        return listener.getsockname()[1]

    @cached_property
    def _forwarding_loop(self):
        loop = asyncio.new_event_loop()
        # A thread keeps the network namespace in which it was started.
        with self.enter_network_namespace():
            threading.Thread(target=loop.run_forever, name="port-forward", daemon=True).start()
        return loop

    @cached_property
    def postgres(self):
        """Its `build_url()` works in the test process and in the node's network. Pods need `build_pod_database_url`."""
        postgres = Postgres(self.root, self.binaries_directory, "-h", f"127.0.0.1,{self.address}", "-c", "fsync=off")
        with (postgres.data_directory / "pg_hba.conf").open("a") as hba_file:
            hba_file.write("host all all all scram-sha-256\n")
        self.start_server(postgres.server).wait_until_ready()
        self.forward_port("127.0.0.1", postgres.port, postgres.port)
        return postgres

    def build_pod_database_url(self, database):
        return self.postgres.build_url(database).replace("@127.0.0.1:", f"@{self.address}:")

    def _build_ctr_command(self, *arguments):
        return self._build_node_command("ctr", "--namespace=k8s.io", *arguments)

    def _run_ctr(self, *arguments):
        return subprocess.check_output(self._build_ctr_command(*arguments), text=True)

    def list_images(self):
        return self._run_ctr("images", "list", "--quiet").split()

    def load_image(self, image):
        """Imports an `images.Image` into the node's containerd, and returns its NAME@sha256:DIGEST."""
        if str(image) not in self.list_images():
            existing_digests = self._run_ctr("content", "list", "--quiet").split()
            with subprocess.Popen(self._build_ctr_command("images", "import", "-"), stdin=subprocess.PIPE) as process:
                image.write_archive(process.stdin, existing_digests)
            assert process.returncode == 0, f"`ctr images import` exited with {process.returncode} for {image}."
        return str(image)

    def load_chart_images(self, tree):
        """Returns the control plane image and the runtime image of a SourceTree."""
        if tree == WORK_TREE:
            return self.control_plane_image, self.runtime_image
        return self.load_image(images.build_control_plane_image(tree)), self.load_image(
            images.build_runtime_image(tree)
        )

    @cached_property
    def runtime_image(self):
        return self.load_image(images.build_runtime_image())

    @cached_property
    def control_plane_image(self):
        return self.load_image(images.build_control_plane_image())

    @cached_property
    def proxy_image(self):
        return self.load_image(images.build_proxy_image())

    @cached_property
    def busybox_image(self):
        return self.load_image(images.build_busybox_image())
