"""The API and the operator as managed processes. Each keyword in `settings` becomes a KERNELYARD_ variable."""

import json
import sys
from pathlib import Path

from kernelyard_dev.cluster import is_url_ready
from kernelyard_dev.process import ManagedProcess, find_free_port, load_or_create_secret


def _create_server_process(
    name: str, root: Path, subcommand: str, port: int, settings: dict[str, str], **extra_variables: str
) -> ManagedProcess:
    variables = {f"KERNELYARD_{setting.upper()}": value for setting, value in settings.items()}
    command = (sys.executable, "-P", "-m", "kernelyard", subcommand)
    readiness_url = f"http://{settings[f'{subcommand}_host']}:{port}/readyz"
    return ManagedProcess(name, root, command, lambda: is_url_ready(readiness_url), variables | extra_variables)


def create_api_process(root: Path, port: int, name: str = "api", **settings: str) -> ManagedProcess:
    defaults = {"api_host": "127.0.0.1", "api_port": str(port)}
    # Only the operator may have the Daytona key, which the API would otherwise inherit from this process.
    return _create_server_process(name, root, "api", port, defaults | settings | {"daytona_api_key": ""})


def create_operator_process(
    root: Path, kubeconfig: Path, workspaces: list[str], name: str = "operator", **settings: str
) -> ManagedProcess:
    settings = {
        "workspaces": json.dumps(workspaces),
        "sandbox_key": load_or_create_secret(root / "sandbox-key"),
        "local_dir": str(root / "local"),
        "operator_host": "127.0.0.1",
        "operator_port": str(find_free_port()),
    } | settings
    port = int(settings["operator_port"])
    return _create_server_process(name, root, "operator", port, settings, KUBECONFIG=str(kubeconfig))
