"""Evaluates the Tiltfile with the real Tilt, without building or deploying anything."""

import json
import os
import subprocess

import yaml

from harness.helm import EXAMPLE_IMAGE, fetch_executable
from harness.releases.source_trees import REPOSITORY


def test_tilt_builds_the_images_for_the_charts_workloads(cluster, tmp_path):
    context = "kind-" + yaml.safe_load((REPOSITORY / "kind.yaml").read_text())["name"]
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(cluster.kubeconfig.read_text().replace("kernelyard-dev", context))
    environment = {
        "PATH": f"{fetch_executable('kubernetes-helm', 'helm').parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "KUBECONFIG": str(kubeconfig),
        "DOCKER_HOST": f"unix://{tmp_path}/no-docker",
        "TILT_DISABLE_ANALYTICS": "1",
    }
    command = [fetch_executable("tilt"), "alpha", "tiltfile-result", "--", "--runtime-image", EXAMPLE_IMAGE]
    result = subprocess.run(command, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    resources = {manifest["Name"]: manifest for manifest in json.loads(result.stdout)["Manifests"]}
    for name in ("kernelyard-api", "kernelyard-operator", "kernelyard-profiles", "kernelyard-proxy"):
        assert len(resources[name]["ImageTargets"]) == 1
    assert resources["kernelyard-api"]["ResourceDependencies"] == ["postgres"]
    assert EXAMPLE_IMAGE in json.dumps(resources["kernelyard-profiles"])
