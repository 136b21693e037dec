"""`python -m chaos` prints a JSON report of one run, and exits with status 1 if a consistency check failed."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from chaos.runner import run_chaos
from harness.deployments.cluster import run_cluster
from harness.signals import exit_on_sigterm
from kernelyard_dev import binaries


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="chaos",
        description="Run cells while injecting faults, then check that each cell ran at most once and kept its output.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--executions", type=int, default=10_000, help="total number of cells to run")
    parser.add_argument("--sessions", type=int, default=20, help="number of sessions that run the cells")
    parser.add_argument("--faults", type=int, default=228, help="number of faults to inject")
    parser.add_argument("--seed", type=int, default=1, help="random seed for the faults and the cells")
    arguments = parser.parse_args()
    for name, value in vars(arguments).items():
        if value < 1:
            parser.error(f"--{name} is {value}; the minimum is 1")
    return arguments


def main():
    arguments = parse_arguments()
    exit_on_sigterm()
    root, binaries_directory = Path(tempfile.mkdtemp(prefix="chaos-")), binaries.fetch_packages()
    print(f"Logs are in {root / 'logs'}. They are deleted only if the run succeeds.", file=sys.stderr)
    with run_cluster(root, binaries_directory) as cluster:
        report = run_chaos(
            root,
            binaries_directory,
            cluster,
            execution_count=arguments.executions,
            session_count=arguments.sessions,
            fault_count=arguments.faults,
            seed=arguments.seed,
        )
    print(json.dumps(report, indent=2))
    if report["problems"]:
        sys.exit(1)
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
