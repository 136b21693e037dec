"""A workspace in which Kubernetes responds with 403, as it does after the namespace is deleted."""

import asyncio
import json
import logging

import pytest

from harness.deployments.deployment import make_unique_name
from harness.provider_fixture import wait_until_async
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.cluster.kinds import SESSIONS
from kernelyard_operator.controllers.runtime.context import Context
from kernelyard_operator.controllers.runtime.informer import Informer
from kernelyard_operator.settings import OperatorSettings


@pytest.fixture
def create_workspace(cluster, tmp_path, monkeypatch):
    """Sets KUBECONFIG to an account that can only read CRDs. Returns a function that creates a workspace for it."""
    name, config = make_unique_name("operator"), json.loads(cluster.kubeconfig.read_text())
    role, account = f"--clusterrole={name}", f"--serviceaccount=default:{name}"
    cluster.kubectl("create", "serviceaccount", name)
    cluster.kubectl("create", "clusterrole", name, "--verb=get", "--resource=customresourcedefinitions")
    cluster.kubectl("create", "clusterrolebinding", name, role, account)
    config["users"][0]["user"]["token"] = cluster.kubectl("create", "token", name).strip()
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))

    def create_workspace(workspace):
        cluster.kubectl("create", "namespace", workspace)
        cluster.kubectl("-n", workspace, "create", "rolebinding", name, "--clusterrole=cluster-admin", account)

    return create_workspace


async def test_forbidden_workspace_logs_one_warning_and_is_watched_once_accessible(cluster, create_workspace, caplog):
    accessible_workspace, missing_workspace = make_unique_name("ws"), make_unique_name("ws")
    create_workspace(accessible_workspace)
    settings = OperatorSettings(
        database_url="postgresql://unused", workspaces=[accessible_workspace, missing_workspace], sandbox_key="k" * 32
    )

    async with KubernetesClient.open() as api, asyncio.TaskGroup() as tasks:
        kube_client = CachedClient(api)
        kube_client.add_listener(SESSIONS, lambda obj, is_deleted: None)
        context = Context(settings, None, kube_client, None, {}, None)
        informer = Informer(context, [])
        background_tasks = [tasks.create_task(informer.run_informer()), tasks.create_task(informer.queue.run_workers())]

        async def assert_workspace_is_watched(workspace):
            cluster.apply(SESSIONS.build_object(workspace, "s", spec={"profile": "default"}))
            await wait_until_async(lambda: asyncio.sleep(0, kube_client.get_cached(SESSIONS, workspace, "s")), 30)

        await wait_until_async(lambda: asyncio.sleep(0, context.forbidden_workspaces))
        await assert_workspace_is_watched(accessible_workspace)
        assert context.forbidden_workspaces == {missing_workspace}

        create_workspace(missing_workspace)
        await wait_until_async(lambda: asyncio.sleep(0, not context.forbidden_workspaces))
        await assert_workspace_is_watched(missing_workspace)
        for task in background_tasks:
            task.cancel()

    [warning] = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert (warning.workspace, "is forbidden" in warning.getMessage()) == (missing_workspace, True)
