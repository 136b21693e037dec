"""Installs the project from a wheel and from a git URL, and the client alone, then uses each outside the checkout.

When run as root, it also tests each installation as an unprivileged user with an empty cache.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness.builders.conda_python import install_conda_python
from harness.releases.source_trees import REPOSITORY, WORK_TREE

_NOBODY_ID = 65534
_SERVER_DISTRIBUTIONS = {"asyncpg", "daytona", "fastapi", "ipykernel", "kernelyard", "kopf", "kubernetes", "uvloop"}
_SDK_PROGRAM = "import kernelyard; print(kernelyard.Client().run('first', 'x * 3').text, end='')"


def run_command(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def run_pip(venv, *arguments):
    return run_command(sys.executable, "-m", "pip", "--python", venv, *arguments, cwd=venv)


def copy_repository(root):
    """Returns a git repository with the work tree's files, including uncommitted ones."""
    repository = root / "repository"
    shutil.copytree(REPOSITORY, repository, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache", "build"))
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for arguments in (("init", "--quiet"), ("add", "--all"), (*author, "commit", "--quiet", "--message=Copy")):
        run_command("git", *arguments, cwd=repository)
    return repository


def create_venv(root, name, requirement):
    run_command(root / "python/bin/python3", "-m", "venv", "--without-pip", root / name)
    run_pip(root / name, "install", "--quiet", requirement)
    return root / name


@contextmanager
def run_dev_stack(venv, options):
    """Yields the subprocess options with the stack's environment variables added."""
    command = [venv / "bin/kernelyard", "dev", "--dir", "stack", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as stack:
        try:
            assert "is ready" in stack.stdout.readline()
            variables = dict(line.split("=", 1) for line in shlex.split((options["cwd"] / "stack/env").read_text()))
            yield options | {"env": options["env"] | variables}
        finally:
            stack.send_signal(signal.SIGINT)
    assert stack.returncode == 0


def check_full_installation(venv, options):
    program = venv / "bin/kernelyard"
    run_command(program, "run", "--session", "first", "-c", "x = 21", **options)
    assert run_command(program, "run", "--session", "first", "-c", "x * 2", **options) == "42\n"
    run_command(options["env"]["KUBECTL"], "wait", "--for=create", "runtimesession/first", **options)
    assert "developer" in run_command(program, "token", "list", **options)


def check_client_dependencies(venv):
    names = {package["name"].lower() for package in json.loads(run_pip(venv, "list", "--format=json"))}
    assert "kernelyard-client" in names
    assert not names & _SERVER_DISTRIBUTIONS, names


def check_client_installation(venv, repository, options):
    """Uses the session that `check_full_installation` created."""
    program, python = venv / "bin/kernelyard", venv / "bin/python"
    assert run_command(program, "--version", **options).split()[1] == WORK_TREE.read_project()["project"]["version"]
    assert run_command(program, "run", "--session", "first", "-c", "x * 2", **options) == "42\n"
    assert run_command(python, "-c", _SDK_PROGRAM, **options) == "63\n"
    assert run_command(python, repository / "examples/mcp_client.py", **options).endswith("\n42\n")
    for command_name in ("dev", "token"):
        result = subprocess.run([program, command_name], capture_output=True, text=True, **options)
        assert (result.returncode, "needs the server packages" in result.stderr) == (4, True), result.stderr


def main(root):
    root.chmod(0o755)
    # By description: the user's home directory, and the subprocess options that switch to the user.
    users = {"this user": (Path.home(), {})}
    if os.geteuid() == 0:
        (root / "home").mkdir()
        shutil.chown(root / "home", _NOBODY_ID, _NOBODY_ID)
        users["an unprivileged user"] = (root / "home", {"user": _NOBODY_ID, "group": _NOBODY_ID, "extra_groups": []})
    # The system's Python may be too old, and an unprivileged user may be unable to read sys.executable.
    install_conda_python(WORK_TREE.python_version, root / "python")
    repository = copy_repository(root)
    run_command(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", root, repository)
    client_venv = create_venv(root, "client", repository / "client")
    check_client_dependencies(client_venv)

    for source_name, requirement in (("wheel", next(root.glob("*.whl"))), ("git", f"git+{repository.as_uri()}")):
        venv = create_venv(root, source_name, requirement)
        for user_description, (home, identity) in users.items():
            working_directory = Path(tempfile.mkdtemp(dir=root))
            os.chown(working_directory, identity.get("user", -1), -1)
            environment = os.environ | {"HOME": str(home), "PATH": os.defpath}
            with run_dev_stack(venv, {"cwd": working_directory, "env": environment, **identity}) as options:
                check_full_installation(venv, options)
                check_client_installation(client_venv, repository, options)
            print(f"The {source_name} installation and the client alone work for {user_description}.", flush=True)

    run_pip(venv, "install", "--quiet", repository / "client")
    assert "revoke" in run_command(venv / "bin/kernelyard", "token", "--help")
    print("Adding the client to a full installation keeps the server commands.", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="installs-") as temporary_directory:
        main(Path(temporary_directory))
