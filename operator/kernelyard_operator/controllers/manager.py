"""Creates the controllers, and runs them while this replica is the leader."""

import asyncio
from contextlib import AsyncExitStack
from typing import Any

from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.controllers.compute.network_policies import NetworkPolicyController
from kernelyard_operator.controllers.compute.orphans import OrphanSandboxCollector
from kernelyard_operator.controllers.compute.sandboxes import SandboxController
from kernelyard_operator.controllers.compute.volumes import VolumeController
from kernelyard_operator.controllers.compute.warm_pools import WarmPoolController
from kernelyard_operator.controllers.database_events import DatabaseEventSource
from kernelyard_operator.controllers.maintenance.deadlines import DeadlineController
from kernelyard_operator.controllers.maintenance.metrics_collector import MetricsCollector
from kernelyard_operator.controllers.maintenance.retention import RetentionController
from kernelyard_operator.controllers.maintenance.warning_events import WarningEventController
from kernelyard_operator.controllers.maintenance.watermarks import WatermarkController
from kernelyard_operator.controllers.resources.erased_resources import ErasedResourceController
from kernelyard_operator.controllers.resources.execution_mirrors import ExecutionMirrorController
from kernelyard_operator.controllers.resources.executions import ExecutionController
from kernelyard_operator.controllers.resources.profiles import ProfileController
from kernelyard_operator.controllers.resources.sessions import SessionController
from kernelyard_operator.controllers.resources.workspaces import WorkspaceController
from kernelyard_operator.controllers.runtime.context import Context, Controller
from kernelyard_operator.controllers.runtime.informer import Informer
from kernelyard_operator.controllers.runtime.work_queue import RateLimiter, WorkQueue
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.error_handling import CONTROLLER, isolate_internal_errors
from kernelyard_operator.providers.registry import open_providers
from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.sidecar_connector import SidecarConnector
from kernelyard_store.compute.sandboxes import get_installation_id
from kernelyard_store.db import notifications
from kernelyard_store.db.database import Database

# Changes of a warm pool's size within this delay are combined into one write of the profile's status.
_POOL_STATUS_DELAY_SECONDS = 1


async def run_controllers(
    settings: OperatorSettings,
    db: Database,
    listener: notifications.NotificationListener,
    connector: SidecarConnector,
    discovery: AddressDiscovery,
) -> None:
    async with AsyncExitStack() as stack:
        kube_client = CachedClient(await stack.enter_async_context(KubernetesClient.open()))
        installation_id = await get_installation_id(db)
        providers = await stack.enter_async_context(
            open_providers(
                settings, db, kube_client, installation_id, discovery, lambda key: sandboxes.queue.add_key(key)
            )
        )
        rate_limiter = RateLimiter(settings.mirror_writes_per_second)
        context = Context(settings, db, kube_client, connector, providers, rate_limiter)

        profiles = ProfileController(context)
        warnings = WarningEventController(context)
        watermarks = WatermarkController(context, installation_id)
        sandboxes = SandboxController(context, warnings, watermarks)
        volumes = VolumeController(context, watermarks)
        sessions = SessionController(context)
        executions = ExecutionController(context)
        mirrors = ExecutionMirrorController(context)
        retention = RetentionController(context, warnings)
        controllers: list[Controller] = [profiles, sandboxes, volumes, sessions, executions, mirrors, warnings]
        controllers += [
            DeadlineController(context, warnings),
            OrphanSandboxCollector(context),
            WorkspaceController(context),
            WarmPoolController(context, lambda key: profiles.queue.add_key(key, _POOL_STATUS_DELAY_SECONDS)),
            ErasedResourceController(context),
        ]
        for name, provider in providers.items():
            if provider.policy_manager is not None:
                policies = NetworkPolicyController(context, name, provider.policy_manager, profiles.queue.add_key)
                stack.enter_context(discovery.subscribe_callback(policies.enqueue_address_rules))
                controllers.append(policies)

        event_source = DatabaseEventSource(
            context,
            sandbox_queue=sandboxes.queue,
            volume_queue=volumes.queue,
            session_queue=sessions.queue,
            mirror_queue=mirrors.queue,
            execution_controller=executions,
        )

        async def resync_retention() -> None:
            """Runs only after a successful watermark check, so that a restored backup causes no deletion."""
            await watermarks.enqueue_all()
            await retention.enqueue_all()

        informer = Informer(context, [*(controller.enqueue_all for controller in controllers), resync_retention])
        queues: list[WorkQueue[Any]] = [*event_source.queues, informer.queue, watermarks.queue, retention.queue]
        queues += [*sandboxes.dedicated_queues.values(), *(controller.queue for controller in controllers)]
        stack.enter_context(event_source.subscribe_channels(listener))
        stack.enter_context(
            listener.subscribe_callback(notifications.CONNECTED_CHANNEL, lambda _: informer.wakeup_event.set())
        )
        with isolate_internal_errors(CONTROLLER, controller="poll"):
            await event_source.load_row_versions()
        # Sandboxes do not wait for the first resync, which a slow Kubernetes API delays.
        with isolate_internal_errors(CONTROLLER, controller="resync"):
            await sandboxes.enqueue_all()
        async with asyncio.TaskGroup() as tasks:
            for queue in queues:
                tasks.create_task(queue.run_workers(), name=queue.name)
            tasks.create_task(event_source.run_poll_loop(), name="poll")
            tasks.create_task(informer.run_informer(), name="informer")
            tasks.create_task(MetricsCollector(settings, db).run_collection_loop(), name="metrics")
