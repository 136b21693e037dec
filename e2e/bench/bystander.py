"""Times one member's warm cell while another member puts a heavy load on the API, and prints a Markdown table."""

import asyncio
import multiprocessing
import os
import statistics
import time
from contextlib import contextmanager
from typing import NamedTuple

import aiohttp

from bench import stack
from bench.command_line import parse_row_filter, print_header, print_row
from harness.builders.large_content import measure_peak_memory, queue_cells, run_large_notebook
from harness.builders.notebooks import build_code_cell, build_ipynb

SAMPLE_SECONDS, SAMPLE_INTERVAL_SECONDS, FIRST_RESPONSE_TIMEOUT_SECONDS = 8, 0.02, 180


class LoadSpec(NamedTuple):
    path: str
    client_count: int
    # If true, the clients never read the response body.
    is_stalled: bool = False
    body: bytes | None = None


async def request_forever(http, url, load, byte_count):
    while True:
        async with http.request("POST" if load.body else "GET", url, data=load.body) as response:
            response.raise_for_status()
            if load.is_stalled:
                await asyncio.Event().wait()
            async for chunk in response.content.iter_any():
                byte_count.value += len(chunk) if len(chunk) > 1 else 0  # A single byte is a keepalive, not content.


def generate_load(base_url, token, load, byte_count, started_event):
    async def run_clients():
        headers, timeout = {"Authorization": f"Bearer {token}"}, aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(headers=headers, timeout=timeout) as http:
            url = base_url + load.path
            await asyncio.gather(*(request_forever(http, url, load, byte_count) for _ in range(load.client_count)))

    os.nice(19)
    started_event.set()
    asyncio.run(run_clients())


@contextmanager
def run_load(deployment, token, load):
    """Yields a counter of the bytes that the load has received."""
    byte_count, started_event = multiprocessing.Value("q", 0, lock=False), multiprocessing.Event()
    arguments = (f"{deployment.url}/v1/workspaces/{deployment.workspace}", token, load, byte_count, started_event)
    process = multiprocessing.Process(target=generate_load, args=arguments)
    process.start()
    try:
        assert started_event.wait(120), "The load generator did not start within 120 s."
        yield byte_count
        assert process.is_alive(), f"The load generator exited, because a request for {load.path} failed."
    finally:
        process.kill()
        process.join()


def time_cells(client, session_name, duration_seconds):
    samples, deadline = [], time.monotonic() + duration_seconds
    while time.monotonic() < deadline:
        started_at = time.perf_counter()
        assert client.run(session_name, "1").text.strip() == "1"
        samples.append(1000 * (time.perf_counter() - started_at))
        time.sleep(SAMPLE_INTERVAL_SECONDS)
    return samples


def format_samples(samples):
    return f"{statistics.median(samples):.1f} ({statistics.quantiles(samples, n=20)[-1]:.1f})"


def create_loads(client):
    notebook, queue_session_name = run_large_notebook(client), queue_cells(client, 20, 1000)
    [display] = client.get_execution(notebook.executions["artifact"]).outputs
    artifact_id = display["metadata"]["kernelyard"]["artifacts"]["text/html"]["id"]
    large_file = build_ipynb(
        build_code_cell("1", outputs=[{"output_type": "stream", "name": "stdout", "text": "x" * 60_000_000}])
    )
    return {
        "12 clients listing 1,000 of 20,000 queued executions": LoadSpec(
            f"/sessions/{queue_session_name}/executions?limit=1000", 12
        ),
        "Reading a notebook with four 60 MB outputs": LoadSpec(f"/notebooks/{notebook.id}", 1),
        "Exporting a notebook with four 60 MB outputs": LoadSpec(f"/notebooks/{notebook.id}/export", 1),
        "50 readers of 60 MB of text": LoadSpec(f"/executions/{notebook.executions['stream']}", 50),
        "50 readers of 50,000 displays": LoadSpec(f"/executions/{notebook.executions['displays']}", 50),
        "50 readers of a 60 MB artifact": LoadSpec(f"/artifacts/{artifact_id}", 50),
        "50 event readers": LoadSpec(f"/sessions/{notebook.session}/events", 50),
        "50 stalled event readers": LoadSpec(f"/sessions/{notebook.session}/events", 50, is_stalled=True),
        "4 imports of 60 MB": LoadSpec("/notebooks/import", 4, body=large_file),
    }


def print_comparison(deployment, is_selected):
    token = deployment.create_token("heavy")
    measured_client = deployment.create_client(deployment.create_token("bystander"))
    loads, session_name = create_loads(deployment.create_client(token)), measured_client.create_session().name
    time_cells(measured_client, session_name, 2)
    print("Milliseconds: median (p95). The ratio is the loaded median divided by the unloaded median.\n")
    print_header("Load", "Unloaded", "Loaded", "Ratio", "API and workers, peak MiB", "MB received", "Load average")
    for label, load in loads.items():
        if not is_selected(label):
            continue
        unloaded_samples = time_cells(measured_client, session_name, SAMPLE_SECONDS / 4)
        with (
            measure_peak_memory(deployment.apis[0].process.pid) as peak,
            run_load(deployment, token, load) as byte_count,
        ):
            loaded_samples = time_cells(measured_client, session_name, SAMPLE_SECONDS)
            # On a slow machine, the load's first response can take longer than SAMPLE_SECONDS.
            deadline = time.monotonic() + FIRST_RESPONSE_TIMEOUT_SECONDS
            while not (byte_count.value or load.is_stalled):
                assert time.monotonic() < deadline, f"{load.path} sent no data in {FIRST_RESPONSE_TIMEOUT_SECONDS} s."
                loaded_samples += time_cells(measured_client, session_name, SAMPLE_SECONDS / 4)
        time.sleep(1)
        unloaded_samples += time_cells(measured_client, session_name, SAMPLE_SECONDS / 4)
        ratio = statistics.median(loaded_samples) / statistics.median(unloaded_samples)
        usage_columns = (str(peak.mib), f"{byte_count.value // 10**6:,}", f"{os.getloadavg()[0]:.1f}")
        sample_columns = map(format_samples, (unloaded_samples, loaded_samples))
        print_row(label, *sample_columns, f"{ratio:.2f}x", *usage_columns)


def main():
    is_selected = parse_row_filter("bench.bystander", __doc__)
    with stack.start_deployment() as deployment:
        print_comparison(deployment, is_selected)


if __name__ == "__main__":
    main()
