"""Renders the chart with the real Helm, and inspects the rendered manifests."""

import json
import subprocess

import yaml

from harness.releases.source_trees import REPOSITORY
from kernelyard_dev import binaries

CHART_DIRECTORY = REPOSITORY / "charts" / "kernelyard"
EXAMPLE_IMAGE = f"registry.example.com/runtime@sha256:{'a' * 64}"


class HelmError(Exception):
    """Helm exited with a non-zero status. The message is its output."""


def fetch_executable(package_name, executable_name=None):
    """Installs a conda-forge package into the cache, and returns the path of one of its executables."""
    return binaries.fetch_packages([package_name]) / "bin" / (executable_name or package_name)


def run_helm(*arguments, values=None):
    values_options = [] if values is None else ["--values=-"]
    command = [fetch_executable("kubernetes-helm", "helm"), *arguments, *values_options]
    result = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
    if result.returncode:
        raise HelmError(result.stdout + result.stderr)
    return result.stdout


def render_yaml(namespace="kernelyard", **values):
    return run_helm("template", "kernelyard", CHART_DIRECTORY, "--namespace", namespace, values=values)


def render_manifests(namespace="kernelyard", **values):
    return [manifest for manifest in yaml.load_all(render_yaml(namespace, **values), yaml.CSafeLoader) if manifest]


def find_manifest(manifests, kind, name_suffix=""):
    """Raises ValueError unless exactly one manifest matches."""
    [match] = [
        manifest
        for manifest in manifests
        if manifest["kind"] == kind and manifest["metadata"]["name"].endswith(name_suffix)
    ]
    return match


def get_pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def get_literal_env(container):
    """Returns the container's variables that have a literal `value`, with `$$` unescaped as the kubelet does."""
    return {entry["name"]: entry["value"].replace("$$", "$") for entry in container.get("env", ()) if "value" in entry}


def build_image_values(image):
    """Converts REPOSITORY@DIGEST to the chart's `image` values."""
    repository, _, digest = image.partition("@")
    return {"repository": repository, "digest": digest}
