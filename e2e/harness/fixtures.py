"""Fixtures that the tests of every package can use."""

from contextlib import ExitStack, suppress

import pytest

from harness.deployments.cluster import run_cluster, run_postgres
from harness.deployments.deployment import Deployment, create_database, make_unique_name, run_coroutine
from kernelyard import ApiError
from kernelyard_dev import binaries
from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import migrate_database
from kernelyard_store.settings import StoreSettings


@pytest.fixture(scope="session")
def binaries_directory():
    """The conda prefix that contains Postgres, etcd, kube-apiserver and kubectl."""
    return binaries.fetch_packages()


@pytest.fixture(scope="session")
def postgres(binaries_directory, tmp_path_factory):
    with run_postgres(tmp_path_factory.mktemp("postgres"), binaries_directory) as running_postgres:
        yield running_postgres


@pytest.fixture(scope="session")
def cluster(binaries_directory, tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("cluster"), binaries_directory) as running_cluster:
        yield running_cluster


@pytest.fixture
def store_settings(postgres):
    return StoreSettings(database_url=postgres.build_url(create_database(postgres)))


@pytest.fixture
async def db(store_settings):
    """An empty, migrated database that no API or operator is connected to."""
    await migrate_database(store_settings)
    async with Database.open(store_settings) as database:
        yield database


@pytest.fixture(scope="session")
def deployment(postgres, cluster, tmp_path_factory):
    """A deployment with default settings. Tests share it, and must not stop its processes."""
    with Deployment(tmp_path_factory.mktemp("deployment"), postgres, cluster) as shared_deployment:
        yield shared_deployment


@pytest.fixture
def start_deployment(postgres, cluster, tmp_path_factory):
    """A function that starts a deployment with the given settings. The test may stop or kill its processes."""
    with ExitStack() as exit_stack:

        def start_isolated_deployment(postgres=postgres, cluster=cluster, **settings):
            root = tmp_path_factory.mktemp("deployment")
            return exit_stack.enter_context(Deployment(root, postgres, cluster, **settings))

        yield start_isolated_deployment


@pytest.fixture(scope="session")
def provider_database(postgres):
    """The settings of a migrated database that provider tests share. Each test uses a separate workspace."""
    settings = StoreSettings(database_url=postgres.build_url(create_database(postgres)))
    run_coroutine(migrate_database(settings))
    return settings


@pytest.fixture
def daytona(tmp_path):
    """A running fake of the Daytona service."""
    # Imported here because the Daytona SDK is slow to import.
    from harness.fakes.daytona import FakeDaytonaServer

    with FakeDaytonaServer(tmp_path).run_in_thread() as server:
        yield server


@pytest.fixture
def create_session(deployment):
    """A function that creates a session in the shared deployment and returns its name. Teardown deletes them all."""
    session_names = []

    def create_tracked_session(profile=None, **options):
        session_names.append(deployment.client.create_session(make_unique_name("s"), profile, **options).name)
        return session_names[-1]

    yield create_tracked_session
    for session_name in session_names:
        with suppress(ApiError):
            deployment.client.delete_session(session_name)


@pytest.fixture
def session(create_session):
    """The name of a new session in the shared deployment."""
    return create_session()


@pytest.fixture(scope="module")
def shared_session(deployment):
    """The name of a session that the tests of one module share."""
    session_name = deployment.client.create_session(make_unique_name("s")).name
    yield session_name
    deployment.client.delete_session(session_name)
