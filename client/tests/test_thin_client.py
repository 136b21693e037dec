"""The client without the server packages, and without POSIX. e2e/installs.py tests a real installation."""

import ntpath
import subprocess
import sys
from pathlib import Path, PurePosixPath
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import kernelyard
from harness.releases.source_trees import WORK_TREE
from kernelyard.cli.commands import files
from kernelyard.version import VERSION

SIMULATOR_PATH = Path(__file__).with_name("without_posix.py")


def run_without_posix(*arguments, **options):
    return subprocess.run([sys.executable, SIMULATOR_PATH, *arguments], capture_output=True, text=True, **options)


def test_client_project_agrees_with_the_root_project():
    client, root = WORK_TREE.read_project("client")["project"], WORK_TREE.read_project()["project"]

    assert set(map(Requirement, client["dependencies"])) <= set(map(Requirement, root["dependencies"]))
    for key in ("requires-python", "license", "scripts"):
        assert client[key] == root[key]
    assert root["version"] == VERSION


def test_every_module_imports_without_posix():
    process = run_without_posix()

    assert process.returncode == 0, process.stderr
    # The output omits the top-level package.
    assert len(process.stdout.split()) == len(list(Path(kernelyard.__file__).parent.rglob("*.py"))) - 1


def test_run_and_cp_work_without_posix(deployment, session, tmp_path):
    options = {"env": deployment.environment, "cwd": tmp_path}
    (tmp_path / "input.txt").write_text("21")
    code = "open('output.txt', 'w').write(str(int(open('input.txt').read()) * 2))"

    for arguments in (
        ("cp", "input.txt", f"{session}:"),
        ("run", "--session", session, "-c", code),
        ("cp", f"{session}:output.txt", "."),
    ):
        process = run_without_posix(*arguments, **options)
        assert process.returncode == 0, process.stderr

    assert (tmp_path / "output.txt").read_text() == "42"


def test_shell_reports_that_it_needs_posix():
    process = run_without_posix("shell", "any")

    assert (process.returncode, "needs a POSIX terminal" in process.stderr) == (4, True)


@pytest.mark.parametrize("arguments", [["dev"], ["token", "list"], ["api", "--help"]])
def test_server_command_names_the_missing_installation(arguments):
    process = run_without_posix(*arguments)

    assert (process.returncode, "`pip install .`" in process.stderr) == (4, True)


def test_help_version_and_usage_errors_work_without_the_servers():
    assert "  run  " in run_without_posix("--help").stdout
    assert run_without_posix("--version").stdout == f"kernelyard {VERSION}\n"
    assert run_without_posix("unknown").returncode == 2


def test_cp_treats_a_windows_drive_as_a_local_path(monkeypatch):
    monkeypatch.setattr(files, "os", SimpleNamespace(path=ntpath))

    assert [files.parse_remote_location(path) for path in (r"c:\data.csv", "c:/data.csv")] == [None, None]
    assert files.parse_remote_location("c:data.csv") == ("c", PurePosixPath("data.csv"))


@pytest.mark.parametrize(
    ("arguments", "slow_modules"),
    [
        (["--help"], {"aiohttp", "asyncpg", "fastapi", "kernelyard.client", "mcp", "pydantic", "rich"}),
        (["sessions", "--help"], {"asyncio", "kernelyard.client", "kernelyard_admin"}),
    ],
)
def test_help_does_not_import_slow_modules(arguments, slow_modules):
    command = [sys.executable, "-X", "importtime", "-m", "kernelyard", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.rpartition("|")[2].strip() for line in report.splitlines()}

    assert "typer" in imported_modules
    assert imported_modules & slow_modules == set()
