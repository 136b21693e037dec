"""Performs one chaos run: starts a deployment, runs the load and the faults, and checks the results."""

import random
import time
from contextlib import suppress

from chaos.checker import find_execution_problems, list_remaining_resources
from chaos.faults import FaultInjector
from chaos.load import LoadGenerator
from harness.deployments.fault_injection import run_fault_deployment
from harness.polling import wait_until

_OUTCOME_COUNTS_QUERY = "select concat_ws(' ', phase, reason), count(*) from executions group by 1 order by 2 desc"


def run_chaos(root, binaries_directory, cluster, *, execution_count, session_count, fault_count, seed):
    """Returns a report. Its "problems" list is empty if every check passed."""
    with run_fault_deployment(root, binaries_directory, cluster, resync_seconds=5, orphan_seconds=5) as deployment:
        session_names = [deployment.client.create_session(f"s{index}").name for index in range(session_count)]
        load, injector = LoadGenerator(deployment, session_names, seed), FaultInjector(deployment, random.Random(seed))
        started_at = time.monotonic()
        fault_counts = load.run_with_faults(execution_count, injector.inject_next_fault, fault_count)
        duration_seconds = round(time.monotonic() - started_at)

        problems = list(find_execution_problems(deployment, load.client_results))
        outcome_counts = dict(map(tuple, deployment.run_sql(_OUTCOME_COUNTS_QUERY)))
        [(lost_kernel_count,)] = deployment.run_sql("select count(*) from generations where failed")
        kill_count = fault_counts["kernel killed"] + fault_counts["sidecar killed"]
        if lost_kernel_count > kill_count:
            problems.append(f"{lost_kernel_count} kernels were lost, but only {kill_count} were killed")
        problems += [f"orphaned: {resource}" for resource in _delete_sessions(deployment, session_names)]
        return {
            "seed": seed,
            "seconds": duration_seconds,
            "faults": dict(fault_counts),
            "executions": outcome_counts,
            "kernels lost": lost_kernel_count,
            "problems": problems,
        }


def _delete_sessions(deployment, session_names):
    """Returns the resources that still exist 60 seconds after the deletion."""
    for name in session_names:
        wait_until(lambda name=name: deployment.http.delete(f"/sessions/{name}").status_code != 503)
    with suppress(AssertionError):
        wait_until(lambda: not list_remaining_resources(deployment), 60)
    return list_remaining_resources(deployment)
