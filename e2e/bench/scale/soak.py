"""Runs cells continuously, and prints memory use and etcd writes at regular intervals."""

import asyncio
import time

import psutil

from bench.scale.measurement import count_rows, list_postgres_backends
from bench.stack import get_etcd_revision


def _format_memory_use(deployment):
    api, operator = (psutil.Process(server.process.pid) for server in (deployment.apis[0], deployment.operators[0]))
    sidecar = operator.children()[0]
    processes = {"API": api, "operator": operator, "sidecar": sidecar, "kernel": sidecar.children()[0]}
    sizes = ", ".join(f"{name} {process.memory_info().rss / 1e6:.0f} MB" for name, process in processes.items())
    backend_memory = (backend.memory_info() for backend in list_postgres_backends(deployment))
    largest_backend_mb = max(memory.rss - memory.shared for memory in backend_memory) / 1e6
    return f"{sizes}, largest Postgres process {largest_backend_mb:.0f} MB without shared memory"


async def measure_soak(deployment, client, interval_count=21, interval_seconds=60):
    """Every cell has different code. One interval in seven runs without a delay between cells."""
    session_names = [(await client.create_session()).name for _ in range(4)]
    for interval_index in range(interval_count):
        deadline, initial_revision = time.monotonic() + interval_seconds, get_etcd_revision(deployment)
        while time.monotonic() < deadline:
            code = f"print('x' * 100); sum(n for n in [{time.time_ns()}])"
            await asyncio.gather(*(client.run(session_name, code) for session_name in session_names))
            await asyncio.sleep(0 if interval_index % 7 == 3 else 0.05)
        print(
            f"After {(interval_index + 1) * interval_seconds} s: {count_rows(deployment, 'executions'):,} cells,",
            f"{get_etcd_revision(deployment) - initial_revision} etcd writes in this interval;",
            _format_memory_use(deployment),
            flush=True,
        )
