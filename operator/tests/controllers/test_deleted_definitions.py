"""Deleting the CRDs deletes their resources, which must not delete the sessions."""

from contextlib import ExitStack

from harness.deployments.cluster import run_cluster
from harness.deployments.deployment import Deployment


def test_deleting_the_crds_deletes_no_session(binaries_directory, postgres, tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("cluster"), binaries_directory) as cluster, ExitStack() as cleanup:
        deployment = Deployment(tmp_path_factory.mktemp("deployment"), postgres, cluster)
        cleanup.callback(deployment.stop)
        deployment.start()
        deployment.client.create_session("by-api")
        deployment.apply("RuntimeSession", "by-kubectl", profile="default")
        for name in ("by-api", "by-kubectl"):
            deployment.wait_for_status("runtimesession", name, 60, phase="Idle")
            deployment.client.run(name, "x = 21")

        cluster.kubectl("delete", "crd", "--all", "--timeout=90s")

        for name in ("by-api", "by-kubectl"):
            assert deployment.client.run(name, "x * 2").text.strip() == "42"
