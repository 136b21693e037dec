"""Checks an installation by comparing its rows, resources and sandboxes. It changes nothing."""

import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from kubernetes.aio.config import ConfigException

from kernelyard_operator.cluster import crds
from kernelyard_operator.cluster.cached_client import CachedClient
from kernelyard_operator.cluster.client import KubernetesClient
from kernelyard_operator.cluster.kinds import EXECUTIONS, NAMESPACES, SESSIONS, KubeObject
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.errors import KubernetesError, ProviderError
from kernelyard_operator.providers.interface import Provider
from kernelyard_operator.providers.registry import open_providers
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.compute import sandboxes
from kernelyard_store.compute.profiles import list_profiles, list_workspaces_with_profiles
from kernelyard_store.db import migrations
from kernelyard_store.db.database import Database
from kernelyard_store.maintenance import diagnostics

_MAX_LISTED_NAMES = 5

# Each function lists the objects that have been in a problem state since before a cutoff time.
_ROW_CHECKS = (
    (
        "starting sessions",
        diagnostics.list_slow_starting_sessions,
        "are slow to start. See `kernelyard sessions describe`",
    ),
    (
        "reachable sandboxes",
        diagnostics.list_unreachable_sessions,
        "do not respond. Check their nodes, and the network path from the operator",
    ),
    (
        "released sandboxes",
        diagnostics.list_overdue_sandbox_deletions,
        "are overdue for deletion. Check their nodes and the operator's log",
    ),
    (
        "released volumes",
        diagnostics.list_overdue_volume_deletions,
        "are overdue for deletion. Check which pods still mount them",
    ),
)


@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str = ""


def _build_finding(check: str, failing_names: list[str], description: str) -> Finding:
    names = ", ".join(sorted(failing_names)[:_MAX_LISTED_NAMES]) + (
        ", ..." if len(failing_names) > _MAX_LISTED_NAMES else ""
    )
    return Finding(check, not failing_names, f"{len(failing_names)} {description}: {names}" if failing_names else "")


async def diagnose_installation(db: Database, settle_seconds: float) -> list[Finding]:
    if pending_steps := await migrations.list_pending_steps(db):
        return [
            _build_finding("database", pending_steps, "schema steps are missing. Start this release's API or operator")
        ]
    cutoff = datetime.now(UTC) - timedelta(seconds=settle_seconds)
    findings = [Finding("database", True), *[finding async for finding in _check_rows(db, cutoff)]]
    try:
        async with KubernetesClient.open() as api:
            async for finding in _check_cluster(db, CachedClient(api), cutoff):
                findings.append(finding)
    except (KubernetesError, ConfigException, ProviderError) as error:
        findings.append(Finding("cluster", False, str(error)))
    return findings


async def _check_rows(db: Database, cutoff: datetime) -> AsyncIterator[Finding]:
    replica_count, has_leader, has_api = await diagnostics.get_server_liveness(db)
    yield Finding("operators", replica_count > 0, f"{replica_count} live")
    yield Finding(
        "leader", has_leader, "" if has_leader else "No replica runs the controllers. Read the operators' logs."
    )
    yield Finding("api", has_api, "" if has_api else "No API replica reaches this database. Read the API's logs.")
    for check, list_names, description in _ROW_CHECKS:
        yield _build_finding(check, await list_names(db, cutoff), description)


async def _load_settings(db: Database) -> OperatorSettings:
    """Reads the settings from the environment, which has them in an operator's pod.

    Elsewhere, `workspaces` defaults to the workspaces that have profiles.
    """
    workspaces = sorted(await list_workspaces_with_profiles(db)) or ["default"]
    defaults = {"workspaces": workspaces, "sandbox_key": "unused".ljust(32)}
    overrides = {name: value for name, value in defaults.items() if f"KERNELYARD_{name.upper()}" not in os.environ}
    return OperatorSettings(**overrides)  # type: ignore[arg-type]


async def _check_cluster(db: Database, kube_client: CachedClient, cutoff: datetime) -> AsyncIterator[Finding]:
    missing_crds = await crds.list_missing_crds(kube_client)
    yield _build_finding("definitions", missing_crds, "are not installed. Run `helm upgrade`")
    if missing_crds:
        return
    settings = await _load_settings(db)
    installation_id = await sandboxes.get_installation_id(db)
    # The watches of `discovery` are not started, because listing sandboxes needs no addresses.
    discovery = AddressDiscovery(kube_client.api, settings.platform_namespace)
    async with open_providers(settings, db, kube_client, installation_id, discovery, lambda _: None) as providers:
        for workspace in settings.workspaces:
            if await kube_client.fetch_object(NAMESPACES, None, workspace) is None:
                yield Finding(
                    f"{workspace}: namespace",
                    False,
                    "The namespace does not exist. Remove it from the chart's workspaces.",
                )
                continue
            async for finding in _check_resources(db, kube_client, workspace, cutoff):
                yield finding
            async for finding in _check_sandboxes(db, providers, workspace, cutoff):
                yield finding


def _is_timestamp_before(obj: KubeObject, field: str, cutoff: datetime) -> bool:
    return field in obj["metadata"] and datetime.fromisoformat(obj["metadata"][field]) < cutoff


async def _check_resources(
    db: Database, kube_client: CachedClient, workspace: str, cutoff: datetime
) -> AsyncIterator[Finding]:
    profiles = await list_profiles(db, workspace)
    rejected_profiles = [f"{profile.name} ({profile.refusal_reason})" for profile in profiles if profile.refusal_reason]
    yield _build_finding(
        f"{workspace}: profiles", rejected_profiles, "are not ready. See `kubectl describe runtimeprofile`"
    )

    sessions, _ = await kube_client.fetch_all(SESSIONS, workspace)
    statuses = {obj["metadata"]["name"]: obj.get("status", {}) for obj in sessions}
    rows = await diagnostics.list_session_states(db, workspace)
    unchanged_rows = [row for row in rows if row.changed_at is None or row.changed_at < cutoff]
    stale_names = [row.name for row in unchanged_rows if statuses.get(row.name, {}).get("phase") != row.phase]
    yield _build_finding(
        f"{workspace}: mirror", stale_names, "sessions are missing or stale in Kubernetes. Read the leader's log"
    )
    old_names = {obj["metadata"]["name"] for obj in sessions if _is_timestamp_before(obj, "creationTimestamp", cutoff)}
    unadmitted_names = [f"{name} ({statuses[name].get('reason')})" for name in old_names - {row.name for row in rows}]
    yield _build_finding(
        f"{workspace}: admission", unadmitted_names, "RuntimeSessions have no row. See `kubectl describe`"
    )
    executions, _ = await kube_client.fetch_all(EXECUTIONS, workspace)
    stuck_names = [
        obj["metadata"]["name"]
        for obj in sessions + executions
        if _is_timestamp_before(obj, "deletionTimestamp", cutoff)
    ]
    yield _build_finding(f"{workspace}: finalizers", stuck_names, "resources are stuck in deletion")


async def _check_sandboxes(
    db: Database, providers: dict[str, Provider], workspace: str, cutoff: datetime
) -> AsyncIterator[Finding]:
    for name, provider in providers.items():
        rows_before = await diagnostics.list_sandbox_states(db, workspace, cutoff)
        creation_times = {sandbox.id: sandbox.created_at for sandbox in await provider.list_sandboxes(workspace)}
        # Read the rows before and after the listing, so that a sandbox created or deleted meanwhile is not reported.
        rows_after = await diagnostics.list_sandbox_states(db, workspace, cutoff)
        row_ids = {row.id for row in rows_before + rows_after}
        orphans = [str(key) for key, created_at in creation_times.items() if key not in row_ids and created_at < cutoff]
        yield _build_finding(
            f"{workspace}: {name} orphans", orphans, "sandboxes have no row. The operator will delete them"
        )
        missing_ids = [
            str(row.id)
            for row in rows_after
            if row.is_expected and row.provider == name and row.id not in creation_times
        ]
        yield _build_finding(
            f"{workspace}: {name} sandboxes", missing_ids, "rows have no sandbox. Read the leader's log"
        )
