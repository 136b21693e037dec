"""Installs conda-forge packages into the user's cache directory on first use."""

import asyncio
import fcntl
import hashlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from kernelyard_dev.process import DevError

PACKAGES = ("postgresql 18.*", "etcd", "kubernetes-server 1.34.*", "kubernetes-client 1.34.*")


def fetch_packages(packages: Sequence[str] = PACKAGES) -> Path:
    """Returns the installation prefix, whose `bin` directory has the programs. Safe to call from several processes."""
    cache_directory = platformdirs.user_cache_path("kernelyard", ensure_exists=True)
    prefix = cache_directory / f"tools-{hashlib.sha256(repr(sorted(packages)).encode()).hexdigest()[:12]}"
    with prefix.with_suffix(".lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {', '.join(packages)} from conda-forge into {cache_directory}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install_packages(packages, prefix, cache_directory))
            (prefix / "complete").touch()
    return prefix


async def _install_packages(packages: Sequence[str], prefix: Path, cache_directory: Path) -> None:
    import rattler

    try:
        gateway = rattler.Gateway(cache_dir=cache_directory / "repodata")
        virtual_packages = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=virtual_packages)
        await rattler.install(records, prefix, cache_dir=cache_directory / "packages", execute_link_scripts=False)
    except Exception as error:  # rattler's errors share no base class
        raise DevError(
            f"Cannot install {', '.join(packages)} from conda-forge. Check the network, then try again. {error}"
        ) from error
