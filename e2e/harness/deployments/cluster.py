"""The servers that a deployment depends on: a Kubernetes control plane and Postgres."""

from contextlib import ExitStack, contextmanager

from kernelyard_dev.cluster import Cluster
from kernelyard_dev.postgres import Postgres


@contextmanager
def run_cluster(root, binaries_directory):
    """Yields a control plane that has Kernelyard's CRDs and no nodes."""
    cluster = Cluster(root, binaries_directory)
    with ExitStack() as exit_stack:
        for server in (cluster.etcd, cluster.apiserver):
            exit_stack.callback(server.stop)
            server.start()
            server.wait_until_ready()
        cluster.install_crds()
        yield cluster


@contextmanager
def run_postgres(root, binaries_directory):
    postgres = Postgres(root, binaries_directory)
    try:
        postgres.server.start()
        postgres.server.wait_until_ready()
        yield postgres
    finally:
        postgres.server.stop()
