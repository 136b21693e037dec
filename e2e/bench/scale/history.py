"""Compares request latency and idle CPU time between a deployment with a million executions and a new one."""

import asyncio
from itertools import product

import psutil

from bench.features.stored_data import build_sample_notebook
from bench.scale.measurement import (
    list_postgres_backends,
    measure_idle_cpu_seconds,
    measure_interleaved,
    open_deployment,
)

# Adds 1,000 executions to each of 900 deleted sessions, and 50,000 to each of the two live sessions. Each execution
# gets an event, an audit entry and an idempotency key. The replica role disables triggers.
_INSERT_HISTORY = """do $$ begin
    set local session_replication_role = replica;
    insert into sessions (workspace, name, profile, origin, owner, generation, deleted_at)
    select workspace, 'old-' || n, 'default', 'api', 'admin', 1, now() from profiles, generate_series(1, 900) n;
    insert into executions (id, session_id, generation, position, workspace, owner, actor, code, source_hash, phase,
        created_at, dispatched_at, started_at, ended_at, first_event, last_event)
    select gen_random_uuid(), s.id, 1, n, s.workspace, s.owner, s.owner, '1', '', 'Completed', t, t, t, t, n, n
    from sessions s, lateral (
        select generate_series(1, 1000) where s.deleted_at is not null
        union all select generate_series(-50000, -1) where s.deleted_at is null
    ) positions (n), lateral (select s.created_at + n * interval '1 microsecond') timestamps (t);
    insert into events (session_id, id, kind, generation, execution_id, data)
    select session_id, position, 'output', 1, id, '{"output_type":"stream","name":"stdout","text":"1"}'
    from executions where source_hash = '';
    insert into audit_entries (workspace, actor, action, detail)
    select workspace, actor, 'execution.submit', '{}' from executions where source_hash = '';
    insert into idempotency_keys select workspace, actor, id, '', id from executions where source_hash = '';
end $$"""


def _measure_total_idle_cpu_seconds(deployment):
    servers = [psutil.Process(server.process.pid) for server in deployment.servers]
    return sum(measure_idle_cpu_seconds([*servers, *list_postgres_backends(deployment)]))


async def _prepare_requests(admin_client, member_client):
    """Creates a session and a notebook, and returns the coroutine functions to measure, by label."""
    session_name = (await member_client.create_session()).name
    for _ in range(500):
        execution = await member_client.run(session_name, "1+1")
    notebook_id = (await member_client.notebooks.import_ipynb(build_sample_notebook(10))).id
    await member_client.wait((await member_client.notebooks.run(notebook_id)).executions[-1])

    async def replay_events():
        return [event async for event in member_client.stream(execution)]

    return {
        "List a member's executions": member_client.list_executions,
        "List the workspace's executions": admin_client.list_executions,
        "List a session's executions": lambda: member_client.list_executions(session_name),
        "Get an execution": lambda: member_client.get_execution(execution.id),
        "Replay an execution's events": replay_events,
        "List sessions": member_client.list_sessions,
        "List generations": lambda: member_client.list_generations(session_name),
        "Get background output": lambda: member_client.background(session_name),
        "Get a notebook": lambda: member_client.notebooks.get(notebook_id),
        "List audit entries": admin_client.list_audit_entries,
        "Extend a session": lambda: member_client.extend(session_name),
        "Run a warm cell": lambda: member_client.run(session_name, "1+1"),
    }


async def measure_history(deployment, admin_client):
    async with (
        open_deployment() as (control_deployment, control_admin_client),
        deployment.create_async_client(deployment.create_token("member")) as member_client,
        control_deployment.create_async_client(control_deployment.create_token("member")) as control_member_client,
    ):
        requests = await _prepare_requests(admin_client, member_client)
        control_requests = await _prepare_requests(control_admin_client, control_member_client)
        deployment.run_sql(_INSERT_HISTORY)
        deployments = (deployment, control_deployment)
        for target, statement in product(deployments, ("vacuum analyze", "checkpoint")):
            target.run_sql(statement)
        cpu_seconds, control_cpu_seconds = await asyncio.gather(
            *(asyncio.to_thread(_measure_total_idle_cpu_seconds, target) for target in deployments)
        )
        print("Each line compares a deployment that has a million executions with one that does not.")
        print(f"Idle CPU time of the API, operator and Postgres: {cpu_seconds:.2f} s and {control_cpu_seconds:.2f} s")
        for label, send_request in requests.items():
            median_ms, control_ms = await measure_interleaved(send_request, control_requests[label])
            print(
                f"{label}: {median_ms:.1f} ms and {control_ms:.1f} ms; ratio {median_ms / control_ms:.2f}", flush=True
            )
