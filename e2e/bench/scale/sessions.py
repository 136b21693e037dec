"""Scenarios with many sessions: concurrent claims from a warm pool, and thousands of idle sessions."""

import asyncio
import sys
import time
from functools import partial
from itertools import batched

import psutil

from bench.fake_sidecars import FAKE_PROFILE
from bench.scale import measurement
from bench.scale.measurement import count_rows, measure_interleaved, measure_milliseconds, open_deployment
from bench.stack import get_etcd_revision
from harness.polling import wait_until
from harness.releases.source_trees import REPOSITORY
from kernelyard_dev.process import ManagedProcess, find_free_port


async def measure_claims(deployment, client, claim_count=100):
    deployment.apply_profile("default", warmPool=claim_count)
    wait_until(lambda: count_rows(deployment, "sandboxes where warm_at is not null") == claim_count, 600)

    async def create_session_and_run():
        assert (await client.run((await client.create_session()).name, "1+1")).text == "2\n"

    samples_ms = await asyncio.gather(*(measure_milliseconds(create_session_and_run()) for _ in range(claim_count)))
    assert count_rows(deployment, "sandboxes where warm_at is not null and session_id is not null") == claim_count
    p50_ms, p90_ms = (sorted(samples_ms)[claim_count * percent // 100 - 1] for percent in (50, 90))
    print(f"{claim_count} concurrent claims, to the first result: p50 {p50_ms:,.0f} ms, p90 {p90_ms:,.0f} ms")


def _use_fake_sidecars(deployment):
    """Adds a second operator, and restarts both so that sandboxes of FAKE_PROFILE are fake sidecars."""
    port, environment = find_free_port(), {"PYTHONPATH": str(REPOSITORY / "e2e")}
    command = (sys.executable, "-m", "bench.fake_sidecars")
    server = ManagedProcess("fake-sidecars", deployment.root, (*command, "serve", port), lambda: True, environment)
    # The deployment stops every process in `apis` when it stops.
    deployment.apis.append(server)
    server.start()
    deployment.add_operator()
    for operator in deployment.operators:
        operator.stop()
        operator.command = (*command, "operator", f"127.0.0.1:{port}")
        operator.environment = {**operator.environment, **environment}
        operator.start()
        operator.wait_until_ready()
    deployment.apply_profile(FAKE_PROFILE, storage={"mode": "ephemeral"})


async def _prepare_warm_cell(client):
    return partial(client.run, (await client.create_session()).name, "1+1")


async def _start_fake_sessions(deployment, client, session_count):
    for batch in batched(range(session_count), 50, strict=False):
        await asyncio.gather(*(client.create_session(profile=FAKE_PROFILE) for _ in batch))
    wait_until(lambda: count_rows(deployment, "sessions where phase <> 'Idle'") == 0, 300)


def _wait_for_etcd_writes_to_stop(deployment):
    """Allows two writes between checks, because the API server renews its own leases."""
    previous_revision = 0
    while (revision := get_etcd_revision(deployment)) > previous_revision + 2:
        previous_revision = revision
        time.sleep(3)


def _print_idle_usage(deployment):
    operators = [psutil.Process(operator.process.pid) for operator in deployment.operators]
    initial_revision = get_etcd_revision(deployment)
    cpu_fraction = max(measurement.measure_idle_cpu_seconds(operators)) / measurement.IDLE_SECONDS
    write_count = get_etcd_revision(deployment) - initial_revision
    memory_mb = max(operator.memory_info().rss for operator in operators) / 1e6
    print(f"  Idle operator, maximum of both: {cpu_fraction:.1%} of a core, {memory_mb:.0f} MB")
    print(f"  etcd writes in {measurement.IDLE_SECONDS} idle seconds, including the API server's: {write_count}")


async def _restart_operators_and_run_cells(deployment, client):
    for operator in deployment.operators:
        operator.process.kill()
    for operator in deployment.operators:
        operator.process.wait()
        operator.start()
    for sessions in batched(await client.list_sessions(), 100, strict=False):
        executions = await asyncio.gather(*(client.run(session.name, "0") for session in sessions))
        assert {(execution.phase, execution.generation) for execution in executions} == {("Completed", 1)}


async def measure_live_sessions(deployment, client, session_counts=(200, 2000)):
    async with open_deployment() as (_, control_client):
        run_control_cell = await _prepare_warm_cell(control_client)
        _use_fake_sidecars(deployment)
        run_warm_cell, existing_count = await _prepare_warm_cell(client), 0
        for session_count in session_counts:
            start_ms = await measure_milliseconds(
                _start_fake_sessions(deployment, client, session_count - existing_count)
            )
            existing_count = session_count
            print(f"{session_count:,} sessions:\n  All started: {start_ms / 1000:.0f} s")
            _wait_for_etcd_writes_to_stop(deployment)
            _print_idle_usage(deployment)
            cell_ms, control_ms = await measure_interleaved(run_warm_cell, run_control_cell, round_count=60)
            print(f"  Warm cell: {cell_ms:.1f} ms; in a deployment with one session: {control_ms:.1f} ms")
            recovery_ms = await measure_milliseconds(_restart_operators_and_run_cells(deployment, client))
            print(f"  Both operators killed, to a result in every session: {recovery_ms / 1000:.0f} s", flush=True)
