"""A complete deployment for benchmarks, with authentication, fsync, write fencing and limits at their defaults."""

import asyncio
import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.deployments.cluster import run_cluster, run_postgres
from harness.deployments.deployment import Deployment
from harness.signals import exit_on_sigterm
from kernelyard_dev import binaries


@contextmanager
def start_deployment(**settings):
    """Yields a Deployment with its own Postgres and control plane. Ctrl-C and SIGTERM stop all of its processes."""
    exit_on_sigterm()
    binaries_directory = binaries.fetch_packages()
    with tempfile.TemporaryDirectory(prefix="bench-") as directory:
        root = Path(directory)
        with (
            run_postgres(root, binaries_directory) as postgres,
            run_cluster(root, binaries_directory) as cluster,
            Deployment(root, postgres, cluster, **settings) as deployment,
        ):
            yield deployment


@contextmanager
def delay_commits(deployment):
    """Within the block, Postgres sleeps for 1 ms before each WAL flush, to simulate a slower disk."""
    for statement in ("alter system set commit_delay = 1000", "alter system set commit_siblings = 0"):
        deployment.run_sql(statement)
    deployment.run_sql("select pg_reload_conf()")
    try:
        yield
    finally:
        deployment.run_sql("alter system reset all")
        deployment.run_sql("select pg_reload_conf()")


def get_etcd_revision(deployment):
    """Returns the resourceVersion of a list request, which increases with every write to etcd."""
    output = deployment.cluster.kubectl("get", "--raw", f"/api/v1/namespaces/{deployment.workspace}/configmaps")
    return int(json.loads(output)["metadata"]["resourceVersion"])


async def wait_for_warm_pools(deployment, warm_sandbox_count):
    """Waits until exactly `warm_sandbox_count` unclaimed sandboxes are warm, and no sandbox is stopping."""
    query = """select count(*) filter (where session_id is null and warm_at is not null) = $1
        and count(released_at) = 0 from sandboxes where gone_at is null"""
    while not deployment.run_sql(query, warm_sandbox_count)[0][0]:
        await asyncio.sleep(0.1)
