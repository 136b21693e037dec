"""The entry point of one operator replica. Stopping a replica leaves its kernels running."""

import asyncio
import gc
import signal
from contextlib import AsyncExitStack, suppress
from uuid import UUID, uuid4

import uvloop

from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.controllers import database_events, manager
from kernelyard_operator.egress import servers
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.error_handling import REPLICA, handle_loop_exception, isolate_internal_errors
from kernelyard_operator.providers.registry import open_sidecar_connector
from kernelyard_operator.replica import http_server
from kernelyard_operator.replica.lease import Replica
from kernelyard_operator.replica.relay import Relay
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.workers.manager import WorkerManager
from kernelyard_store.db import notifications
from kernelyard_store.db.database import Database
from kernelyard_store.db.migrations import maintain_routines, migrate_with_retries
from kernelyard_store.db.notifications import get_worker_channel
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.util import log_config
from kernelyard_store.workers.replicas import deregister_replica

_LISTENER_RESTART_SECONDS = 2


async def _run_listener(listener: notifications.NotificationListener) -> None:
    """Polling covers lost notifications, so an error here must not stop the replica."""
    while True:
        with isolate_internal_errors(REPLICA):
            await listener.run_listen_loop()
        await asyncio.sleep(_LISTENER_RESTART_SECONDS)


async def _run_components(
    settings: OperatorSettings, db: Database, lease_db: Database, replica_id: UUID, api: KubernetesClient
) -> None:
    discovery = AddressDiscovery(api, settings.platform_namespace)
    listener = notifications.NotificationListener(
        settings, get_worker_channel(replica_id), notifications.REPLICA_CHANNEL, *database_events.CHANNELS
    )

    async def run_leader(epoch: int) -> None:
        await manager.run_controllers(settings, db.with_leader_epoch(replica_id, epoch), listener, connector, discovery)

    async with AsyncExitStack() as stack:
        connector = await stack.enter_async_context(open_sidecar_connector(settings))
        replica: Replica | None = None
        http_context = http_server.open_http_server(
            settings, lambda: bool(replica and replica.has_lease), Relay(db, connector, replica_id).handle_request
        )
        address = await stack.enter_async_context(http_context)
        settings = await stack.enter_async_context(servers.open_egress_servers(settings, db, discovery))
        tasks = await stack.enter_async_context(asyncio.TaskGroup())
        tasks.create_task(discovery.run_watches(), name="address discovery")
        await migrate_with_retries(settings)
        worker_manager = WorkerManager(db, connector, replica_id, tasks)
        replica = Replica(settings, lease_db, replica_id, address, worker_manager, run_leader)
        wakeup_event = replica.wakeup_event
        stack.enter_context(
            listener.subscribe_callback(
                get_worker_channel(replica_id), lambda key: worker_manager.wake_worker(UUID(key))
            )
        )
        stack.enter_context(listener.subscribe_callback(notifications.REPLICA_CHANNEL, lambda _: wakeup_event.set()))
        tasks.create_task(_run_listener(listener), name="notification listener")
        tasks.create_task(maintain_routines(settings, db), name="maintain routines")
        await replica.run_heartbeat_loop()


async def run_replica(settings: OperatorSettings) -> None:
    asyncio.get_running_loop().set_exception_handler(handle_loop_exception)
    replica_id = uuid4()
    lease_settings = settings.model_copy(
        update={"database_connections": 1, "database_timeout": settings.lease_seconds / 2}
    )
    async with KubernetesClient.open() as api, Database.open(settings) as db, Database.open(lease_settings) as lease_db:
        replica_task = asyncio.create_task(_run_components(settings, db, lease_db, replica_id, api), name="replica")
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signal_number, replica_task.cancel)
        try:
            with suppress(asyncio.CancelledError):
                await replica_task
        finally:
            with suppress(DatabaseUnavailableError), isolate_internal_errors(REPLICA):
                await deregister_replica(lease_db, replica_id)


def main() -> None:
    settings = OperatorSettings()
    log_config.configure_logging(settings.log_level)
    gc.freeze()
    uvloop.run(run_replica(settings))
