"""Runs the same cells on Kernelyard and on Jupyter Server, and prints the timings as a Markdown table."""

import asyncio
import statistics
from contextlib import AsyncExitStack

from bench import stack, workloads
from bench.command_line import parse_row_filter, print_header, print_row
from bench.execution_resources import time_execution_resources
from bench.jupyter_baseline import run_jupyter_server
from bench.kernelyard_server import KernelyardServer
from bench.workloads import OutputMismatchError

_RESOURCE_ROW_LABEL = "Execution resource, created to Completed"
_SLOW_COMMITS = "slow commits"


def format_samples(samples):
    """`samples` is a list of seconds, or the OutputMismatchError that ended the measurement."""
    if isinstance(samples, OutputMismatchError):
        return str(samples)
    median_ms, p99_ms = 1000 * statistics.median(samples), 1000 * sorted(samples)[int(len(samples) * 0.99)]
    return f"{median_ms:,.1f} ({p99_ms:,.1f})" if median_ms < 100 else f"{median_ms:,.0f} ({p99_ms:,.0f})"


def format_ratio(baseline_samples, kernelyard_samples):
    if isinstance(baseline_samples, OutputMismatchError):
        return ""
    return f"{statistics.median(baseline_samples) / statistics.median(kernelyard_samples):.2f}x"


async def collect_samples(deployment, kernelyard, baselines, row):
    """Alternates between the servers in each round, and returns the samples by server name and for _SLOW_COMMITS."""
    samples = {name: [] for name in (kernelyard.name, _SLOW_COMMITS, *(baseline.name for baseline in baselines))}

    async def wait_until_idle():
        await kernelyard.wait_until_idle()
        await asyncio.sleep(0.3)

    async def run_workload(name, server):
        await wait_until_idle()
        if not isinstance(samples[name], OutputMismatchError):
            try:
                samples[name] += await row.workload(server, wait_until_idle)
            except OutputMismatchError as error:
                assert server is not kernelyard, f"Kernelyard returned the wrong output: {error}"
                samples[name] = error

    for _ in range(row.round_count):
        for server in (kernelyard, *baselines):
            await run_workload(server.name, server)
        if row.includes_slow_commits:
            with stack.delay_commits(deployment):
                await run_workload(_SLOW_COMMITS, kernelyard)
    return samples


async def print_memory_comparison(kernelyard, baseline):
    kernelyard_mb = statistics.median(await workloads.measure_idle_megabytes(kernelyard))
    baseline_mb = statistics.median(await workloads.measure_idle_megabytes(baseline))
    print(
        f"\nMemory of an idle kernel: {kernelyard_mb:.0f} MB on Kernelyard, including the sidecar, and "
        f"{baseline_mb:.0f} MB on Jupyter Server; ratio {kernelyard_mb / baseline_mb:.2f}."
    )


async def print_comparison(deployment, is_selected):
    async with AsyncExitStack() as exit_stack:
        client = await exit_stack.enter_async_context(deployment.create_async_client())
        kernelyard = KernelyardServer(deployment, client)
        baselines = [
            await exit_stack.enter_async_context(run_jupyter_server(deployment.root, name))
            for name in ("default", "tuned")
        ]
        print("Milliseconds: median (p99). A ratio is Jupyter Server's median divided by Kernelyard's.\n")
        baseline_columns = ("Jupyter Server, default", "Ratio", "Jupyter Server, tuned", "Ratio")
        print_header("Workload", "Kernelyard", *baseline_columns, "Kernelyard, 1 ms commits", "Ratio to tuned")
        for label, row in workloads.ROWS.items():
            if not is_selected(label):
                continue
            samples = await collect_samples(deployment, kernelyard, baselines, row)
            columns = [label, format_samples(samples[kernelyard.name])]
            for name in ("default", "tuned"):
                columns += [format_samples(samples[name]), format_ratio(samples[name], samples[kernelyard.name])]
            if slow_samples := samples[_SLOW_COMMITS]:
                print_row(*columns, format_samples(slow_samples), format_ratio(samples["tuned"], slow_samples))
            else:
                print_row(*columns, "", "")
        if is_selected(_RESOURCE_ROW_LABEL):
            await kernelyard.wait_until_idle()
            print_row(_RESOURCE_ROW_LABEL, format_samples(await time_execution_resources(deployment)), *[""] * 6)
        if is_selected("Memory"):
            await print_memory_comparison(kernelyard, baselines[0])


def main():
    is_selected = parse_row_filter("bench", __doc__)
    with stack.start_deployment() as deployment:
        asyncio.run(print_comparison(deployment, is_selected))


if __name__ == "__main__":
    main()
