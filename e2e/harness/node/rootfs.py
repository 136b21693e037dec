"""The root file system of the base image that replaces python:X.Y-slim, which cannot be pulled without a registry."""

import subprocess

from harness.builders.conda_python import install_conda_python

DEBIAN_SUITE, DEBIAN_PYTHON_VERSION = "bookworm", "3.11"
# Not /usr/local, where ldconfig would make Debian's programs load conda-forge's libraries.
_CONDA_PREFIX = "/opt/python"
# The conda prefix is last, so that it supplies Python and shadows no Debian program.
SEARCH_PATH = f"/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{_CONDA_PREFIX}/bin"


def create_rootfs(python_version, directory):
    """Writes into `directory`, and returns the (source, destination in the image) pairs that make up the image."""
    archive, conda_directory = directory / "debian.tar", directory / "python"
    is_debian_python = python_version == DEBIAN_PYTHON_VERSION
    packages = ["ca-certificates", *(["python3", "python3-venv"] if is_debian_python else [])]
    subprocess.run(
        ["mmdebstrap", "--variant=minbase", f"--include={','.join(packages)}", DEBIAN_SUITE, archive], check=True
    )
    if is_debian_python:
        return [(archive, "/")]
    install_conda_python(python_version, conda_directory, runtime_prefix=_CONDA_PREFIX)
    return [(archive, "/"), (conda_directory, _CONDA_PREFIX)]
