"""A Kernelyard deployment with its own database and namespace, on a shared Postgres and Kubernetes API server."""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import asyncpg
import httpx

from harness.polling import wait_until
from kernelyard import AsyncClient, Client
from kernelyard_crds.common import API_VERSION
from kernelyard_dev import services
from kernelyard_dev.process import find_free_port
from kernelyard_operator.providers.local.provider import stop_all_sandboxes
from kernelyard_store.access import tokens
from kernelyard_store.db.database import Database
from kernelyard_store.db.routines import qualify_routine_calls
from kernelyard_store.settings import StoreSettings


def make_unique_name(prefix="t"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def run_coroutine(coroutine):
    """Runs `coroutine` in another thread, so that it also works when the caller has a running event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


def run_sql(database_url, query, *args):
    """Returns the rows. `query` may call the store's routines by their unversioned names."""

    async def fetch_rows():
        connection = await asyncpg.connect(database_url)
        try:
            return await connection.fetch(qualify_routine_calls(query), *args)
        finally:
            await connection.close()

    return run_coroutine(fetch_rows())


def create_database(postgres):
    database_name = make_unique_name("db").replace("-", "_")
    run_sql(postgres.build_url(), f"create database {database_name}")
    return database_name


class Deployment:
    """API and operator processes that serve one workspace. As a context manager, it starts and stops them.

    `root` is the directory for logs and local sandboxes. `settings` are fields of ApiSettings and OperatorSettings,
    and every process receives all of them.
    """

    def __init__(self, root, postgres, cluster, **settings):
        self.root, self.postgres, self.cluster = root, postgres, cluster
        self.workspace, self.database = make_unique_name("ws"), create_database(postgres)
        self.database_url = postgres.build_url(self.database)
        self.settings = {"database_url": self.database_url} | {name: str(value) for name, value in settings.items()}
        self.apis, self.operators, self._clients = [], [], []
        self.kubeconfig = cluster.kubeconfig

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *exception):
        self.stop()

    @property
    def servers(self):
        return self.apis + self.operators

    def start(self, **default_profile_spec):
        self.cluster.kubectl("create", "namespace", self.workspace)
        api, operator = self.add_api(wait=False), self.add_operator(wait=False)
        api.wait_until_ready()
        operator.wait_until_ready()
        self.url, self.token = api.url, self.create_token("admin", "admin")
        self.client, self.http = self.create_client(), self.create_http_client()
        self.apply_profile("default", **default_profile_spec)
        return self

    def stop(self):
        for client in self._clients:
            client.close()
        for server in self.servers:
            server.stop()
        stop_all_sandboxes(self.root / "local")

    def add_api(self, wait=True, **settings):
        """Starts an API replica, and returns its ManagedProcess with an added `url` attribute."""
        port = find_free_port()
        api = services.create_api_process(self.root, port, f"api-{len(self.apis)}", **self.settings | settings)
        api.url = f"http://127.0.0.1:{port}"
        return self._start_server(self.apis, api, wait)

    @contextmanager
    def run_api_replica(self, **settings):
        """Runs an additional API replica for the duration of the block."""
        api = self.add_api(**settings)
        try:
            yield api
        finally:
            api.stop()
            self.apis.remove(api)

    def add_operator(self, wait=True, **settings):
        operator = services.create_operator_process(
            self.root, self.kubeconfig, [self.workspace], f"operator-{len(self.operators)}", **self.settings | settings
        )
        return self._start_server(self.operators, operator, wait)

    def _start_server(self, replicas, server, wait):
        replicas.append(server)
        server.start()
        if wait:
            server.wait_until_ready()
        return server

    def run_sql(self, query, *args):
        return run_sql(self.database_url, query, *args)

    def create_token(self, subject, role="member", workspaces=None, lifetime=None):
        """Returns the token's secret."""

        async def insert_token():
            async with Database.open(StoreSettings(database_url=self.database_url)) as db:
                _, secret = await tokens.create_token(
                    db, subject, role=role, workspaces=workspaces or [self.workspace], lifetime=lifetime
                )
                return secret

        return run_coroutine(insert_token())

    def create_client(self, token=None, url=None):
        self._clients.append(Client(url or self.url, token or self.token, self.workspace))
        return self._clients[-1]

    def create_async_client(self, token=None, url=None):
        return AsyncClient(url or self.url, token or self.token, self.workspace)

    def create_http_client(self, token=None, url=None):
        """Returns an httpx client whose paths are relative to the workspace's URL."""
        base_url = f"{url or self.url}/v1/workspaces/{self.workspace}"
        headers = {"Authorization": f"Bearer {token or self.token}"}
        self._clients.append(httpx.Client(base_url=base_url, headers=headers, timeout=90))
        return self._clients[-1]

    @property
    def environment(self):
        """The environment in which the `kernelyard` command and kubectl use this deployment."""
        return os.environ | {
            "KERNELYARD_URL": self.url,
            "KERNELYARD_TOKEN": self.token,
            "KERNELYARD_WORKSPACE": self.workspace,
            "KERNELYARD_DATABASE_URL": self.database_url,
            "KERNELYARD_LOCAL_DIR": str(self.root / "local"),
            "KUBECONFIG": str(self.cluster.kubeconfig),
        }

    def run_cli(self, *arguments, **options):
        command = [sys.executable, "-m", "kernelyard", *map(str, arguments)]
        return subprocess.run(command, **{"env": self.environment, "capture_output": True, "text": True} | options)

    def kubectl(self, *arguments, stdin=None):
        return self.cluster.kubectl("-n", self.workspace, *arguments, stdin=stdin)

    def build_manifest(self, kind, name, **spec):
        metadata = {"name": name, "namespace": self.workspace}
        return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}

    def apply(self, kind, name, **spec):
        """Runs `kubectl apply` for one of Kernelyard's custom resources, and returns `name`."""
        self.cluster.apply(self.build_manifest(kind, name, **spec))
        return name

    def get_resource(self, kind, name):
        """Returns None if the resource does not exist."""
        output = self.kubectl("get", kind, name, "--ignore-not-found", "-o", "json")
        return json.loads(output) if output else None

    def wait_for_status(self, kind, name, timeout_seconds=30, **expected_fields):
        """Waits until the resource's status contains `expected_fields`, and returns the status."""

        def get_matching_status():
            status = (self.get_resource(kind, name) or {}).get("status", {})
            return status if status and expected_fields.items() <= status.items() else None

        return wait_until(get_matching_status, timeout_seconds, f"{kind}/{name} to have status {expected_fields}")

    def apply_profile(self, name=None, **spec):
        """Applies a RuntimeProfile, waits for the operator to observe it, and returns its name.

        `provider` defaults to "local".
        """
        name = self.apply("RuntimeProfile", name or make_unique_name("p"), **{"provider": "local"} | spec)
        generation = self.get_resource("runtimeprofile", name)["metadata"]["generation"]
        self.wait_for_status("runtimeprofile", name, observedGeneration=generation)
        return name

    def wait_for_phase(self, session_name, phase, timeout_seconds=30):
        """Waits until the session is in `phase`, and returns the session."""

        def get_matching_session():
            session = self.client.get_session(session_name)
            return session if session.phase == phase else None

        return wait_until(get_matching_session, timeout_seconds, f"session {session_name} to be {phase}")
