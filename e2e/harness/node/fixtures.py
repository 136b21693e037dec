"""Fixtures for tests that run real pods. Tests that use them get the `node` marker."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from harness.deployments.deployment import make_unique_name
from harness.deployments.pod_deployment import PodDeployment
from harness.node.embedded import EmbeddedNode
from harness.node.isolation import find_missing_requirement
from harness.node.kind import KindNode, get_context_error
from harness.releases.released_versions import RELEASED_VERSIONS
from kernelyard import ApiError

# Includes the time to build the images, on the first run on a machine.
_TEST_TIMEOUT_SECONDS = 1200


def pytest_configure(config):
    config.addinivalue_line("markers", "node: needs a Kubernetes node that runs real pods")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "node" in item.fixturenames or item.get_closest_marker("node"):
            item.add_marker(pytest.mark.node)
            item.add_marker(pytest.mark.timeout(_TEST_TIMEOUT_SECONDS))


def _create_node(root):
    """Fails or skips the test if no node can run."""
    if context := os.environ.get("KERNELYARD_TEST_CONTEXT"):
        if error_message := get_context_error(context):
            pytest.fail(error_message, pytrace=False)
        return KindNode(root, context)
    if missing_requirement := find_missing_requirement():
        error_message = f"This machine cannot run a node: {missing_requirement}."
        if os.environ.get("KERNELYARD_REQUIRE_NODE") == "1":
            pytest.fail(error_message, pytrace=False)
        pytest.skip(error_message)
    return EmbeddedNode(root)


def _prefetch_images(node, executor, test_items):
    """Builds the images that the Helm tests need in the background, while earlier tests wait for pods."""
    if any("release" in item.fixturenames for item in test_items):
        for attribute_name in ("runtime_image", "proxy_image", "control_plane_image"):
            executor.submit(getattr, node, attribute_name)
    if any({"node", "released_tree"} <= set(item.fixturenames) for item in test_items):
        for released_version in RELEASED_VERSIONS:
            executor.submit(lambda version: node.load_chart_images(version.install_tree()), released_version)


@pytest.fixture(scope="session")
def node(request, tmp_path_factory):
    shared_node = _create_node(tmp_path_factory.mktemp("node"))
    try:
        shared_node.start()
        with ThreadPoolExecutor(1) as executor:
            _prefetch_images(shared_node, executor, request.session.items)
            yield shared_node
    finally:
        shared_node.stop()


@pytest.fixture(scope="session")
def pod_deployment(node, tmp_path_factory):
    """A deployment whose sandboxes are pods. Tests share it, and must not stop its processes."""
    with PodDeployment(tmp_path_factory.mktemp("deployment"), node) as shared_deployment:
        yield shared_deployment


@pytest.fixture
def pod_session(pod_deployment):
    """A function that creates a session on a profile with the given spec. Teardown deletes the sessions."""
    session_names = []

    def create_tracked_session(**profile_spec):
        profile = pod_deployment.apply_profile(**profile_spec) if profile_spec else None
        session_names.append(pod_deployment.client.create_session(make_unique_name("s"), profile).name)
        return session_names[-1]

    yield create_tracked_session
    for session_name in session_names:
        with suppress(ApiError):
            pod_deployment.client.delete_session(session_name)
