"""The releases in e2e/releases.toml, each installed once from `git archive` into the user's cache."""

import fcntl
import io
import shutil
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import platformdirs
import pytest

from harness.builders.conda_python import install_conda_python
from harness.node.rootfs import DEBIAN_PYTHON_VERSION
from harness.releases.source_trees import REPOSITORY, SourceTree

_CACHE_DIRECTORY = platformdirs.user_cache_path("kernelyard") / "releases"


class ReleasedVersion(NamedTuple):
    version: str
    commit: str
    python: str

    def __str__(self):
        return self.version

    def install_tree(self):
        """Installs the release unless it is cached, and returns its SourceTree."""
        directory = _CACHE_DIRECTORY / self.commit
        tree = SourceTree(directory / "source", self.python, directory / "venv/bin/python", f"-{self.version}")
        _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        with directory.with_suffix(".lock").open("w") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX)
            if not (directory / "complete").exists():
                shutil.rmtree(directory, ignore_errors=True)
                self._extract_source(tree.root)
                self._create_environment(directory, tree)
                (directory / "complete").touch()
        return tree

    def _extract_source(self, source_directory):
        result = subprocess.run(["git", "archive", self.commit], cwd=REPOSITORY, capture_output=True)
        assert result.returncode == 0, (
            f"Cannot read commit {self.commit} of release {self.version}. "
            f"In a shallow clone, run `git fetch --unshallow`. {result.stderr.decode()}"
        )
        with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
            archive.extractall(source_directory, filter="data")

    def _create_environment(self, directory, tree):
        if self.python == DEBIAN_PYTHON_VERSION:
            # Release 0.1.0 calls os.memfd_create and os.pidfd_open, which conda-forge's builds may lack.
            base_python = Path(f"/usr/bin/python{self.python}")
            assert base_python.exists(), f"Release {self.version} needs {base_python}. Install {base_python.name}."
        else:
            install_conda_python(self.python, directory / "python")
            base_python = directory / "python/bin/python3"
        subprocess.run([base_python, "-m", "venv", "--without-pip", directory / "venv"], check=True)
        pip = (sys.executable, "-m", "pip", "--python", tree.python_executable)
        subprocess.run([*pip, "install", "--quiet", f"{tree.root}[science]"], check=True)


RELEASED_VERSIONS = [
    ReleasedVersion(**entry) for entry in tomllib.loads((REPOSITORY / "e2e/releases.toml").read_text())["releases"]
]


@pytest.fixture(scope="session", params=RELEASED_VERSIONS, ids=str)
def released_tree(request):
    return request.param.install_tree()
