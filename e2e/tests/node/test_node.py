"""Tests the node harness itself, and the images that it builds."""

import json
import os
import re
import subprocess
import sys

import httpx
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from harness.releases.source_trees import WORK_TREE


def run_pod(node, image, *arguments, **container_fields):
    name = make_unique_name("pod")
    container = {"name": "main", "image": image, "args": arguments} | container_fields
    options = (
        "--restart=Never",
        f"--image={image}",
        f"--overrides={json.dumps({'spec': {'containers': [container]}})}",
    )
    node.kubectl("run", name, *options)
    return name


def wait_for_pod_log(node, name):
    wait_until(lambda: node.get_resource("pod", name)["status"]["phase"] in ("Succeeded", "Failed"), 120)
    return node.kubectl("logs", name)


def test_service_is_reachable_by_dns_name_and_through_a_forwarded_port(node):
    server_name = run_pod(node, node.busybox_image, "-f", "-p", "8000", "-h", "/etc", command=["/busybox", "httpd"])
    node.kubectl("expose", "pod", server_name, "--port=80", "--target-port=8000")
    # A connection opened before kube-proxy has rules for the Service hangs for a minute, hence the timeout.
    fetch_command = f"/busybox timeout 2 /busybox wget -qO- http://{server_name}/hostname"
    script = f"exec 2>/dev/null; until {fetch_command}; do /busybox sleep 0.2; done"
    client_name = run_pod(node, node.busybox_image, script, command=["/busybox", "sh", "-c"])
    assert wait_for_pod_log(node, client_name).strip() == server_name
    port = node.forward_port(node.get_resource("service", server_name)["spec"]["clusterIP"], 80)
    assert httpx.get(f"http://127.0.0.1:{port}/hostname").text.strip() == server_name
    node.kubectl("delete", "pod,service", server_name, "--now", "--wait=false")


def test_images_run_as_named_users(node):
    control_plane_pod = run_pod(node, node.control_plane_image, "--help")
    code = "import getpass, os, pandas; print(getpass.getuser(), os.path.exists(pandas.__spec__.cached))"
    runtime_pod = run_pod(node, node.runtime_image, code, command=["python", "-c"])
    assert "operator" in wait_for_pod_log(node, control_plane_pod)
    assert wait_for_pod_log(node, runtime_pod) == "kernel True\n"


@pytest.mark.parametrize("containerfile", ["Containerfile", "runtime-image/Containerfile", "proxy-image/Containerfile"])
def test_default_base_image_matches_python_version_file(containerfile):
    base_images = re.findall(r"^ARG BASE=(.*)", (WORK_TREE.root / containerfile).read_text(), re.MULTILINE)
    assert base_images == [f"python:{WORK_TREE.python_version}-slim"]


@pytest.mark.parametrize("project_directory", [".", "sidecar"])
def test_requires_python_matches_python_version_file(project_directory):
    assert WORK_TREE.read_project(project_directory)["project"]["requires-python"] == f">={WORK_TREE.python_version}"


@pytest.mark.parametrize("image_attribute", ["runtime_image", "control_plane_image", "proxy_image"])
def test_image_under_test_matches_python_version_file(node, image_attribute):
    code = "import sysconfig; print(sysconfig.get_python_version(), sysconfig.get_config_var('Py_GIL_DISABLED'))"
    pod_name = run_pod(node, getattr(node, image_attribute), code, command=["python3", "-c"])
    assert wait_for_pod_log(node, pod_name).split() == [WORK_TREE.python_version, "0"]


@pytest.mark.parametrize(
    ("extra_environment", "expected_summary", "expected_message"),
    [
        ({"KERNELYARD_TEST_CONTEXT": "production"}, "1 error", 'is "production", but it must begin with'),
        ({"PATH": ""}, "1 skipped", "cannot run a node"),
        ({"PATH": "", "KERNELYARD_REQUIRE_NODE": "1"}, "1 error", "cannot run a node"),
    ],
)
def test_unavailable_node_skips_or_fails_with_the_reason(
    extra_environment, expected_summary, expected_message, tmp_path
):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("KERNELYARD_")
    } | extra_environment
    test_id = f"{__file__}::test_images_run_as_named_users"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", test_id, f"--basetemp={tmp_path}"], env=environment, capture_output=True
    )
    assert expected_summary in result.stdout.decode()
    assert expected_message in result.stdout.decode()
