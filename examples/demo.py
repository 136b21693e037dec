"""Starts a temporary local stack, loads a CSV file, and queries it through the SDK and through kubectl.

sales.csv is synthetic data.
"""

import base64
import json
import os
import shlex
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import kernelyard

SALES_PATH = Path(__file__).with_name("sales.csv").resolve()
PLOT_PATH = Path("build/demo.png")


@contextmanager
def run_local_stack() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "kernelyard", "dev", "--dir", directory, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as stack:
            try:
                if stack.stdout is None or not stack.stdout.readline():
                    sys.exit("The local stack did not start.")
                os.environ.update(line.split("=", 1) for line in shlex.split(Path(directory, "env").read_text()))
                yield
            finally:
                stack.terminate()


def run_cell(client: kernelyard.Client, code: str) -> kernelyard.Execution:
    print("\n" + textwrap.indent(code, ">>> "))
    execution = client.run("demo", code)
    print(execution.text, end="")
    if execution.phase != "Completed":
        sys.exit(f"{execution.phase}: {execution.message}")
    return execution


def run_kubectl(arguments: str, stdin: str | None = None) -> None:
    print(f"\n$ kubectl {arguments}", flush=True)
    subprocess.run([os.environ["KUBECTL"], *shlex.split(arguments)], input=stdin, text=True, check=True)


def main() -> None:
    print("Starting Postgres, a Kubernetes API, the API and the operator ...", flush=True)
    with run_local_stack(), kernelyard.Client() as client:
        client.create_session("demo")
        run_cell(client, f"import pandas as pd\nsales = pd.read_csv({str(SALES_PATH)!r})\nsales.head(3)")
        run_cell(client, "sales['revenue'] = sales.units * sales.price\nsales.groupby('region').revenue.sum()")
        plot_execution = run_cell(client, "sales.pivot(index='month', columns='region', values='revenue').plot();")
        PLOT_PATH.parent.mkdir(exist_ok=True)
        PLOT_PATH.write_bytes(base64.b64decode(plot_execution.outputs[-1]["data"]["image/png"]))
        print(f"The plot is in {PLOT_PATH}")

        manifest = {
            "apiVersion": "kernelyard.dev/v1alpha1",
            "kind": "Execution",
            "metadata": {"name": "best-month"},
            "spec": {"session": "demo", "code": "print(sales.groupby('month').revenue.sum().idxmax())"},
        }
        run_kubectl("apply -f -", json.dumps(manifest))
        run_kubectl("wait --for=condition=Ready execution/best-month runtimesession/demo")
        run_kubectl("get execution best-month -o jsonpath={.status.output}")
        run_kubectl("get runtimesessions,executions")
    print("\nThe stack has stopped. To start a persistent one, run: .venv/bin/kernelyard dev")


if __name__ == "__main__":
    main()
