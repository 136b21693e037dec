"""Installs conda-forge's Python into a directory of the caller's choice."""

import asyncio

import platformdirs
import rattler


def install_conda_python(python_version, directory, runtime_prefix=None):
    """The environment works only at `runtime_prefix`, which is written into its files. The default is `directory`."""
    cache = platformdirs.user_cache_path("kernelyard")
    # The ABI tag excludes the free-threaded build.
    specs = [f"python {python_version}.* *_cp{python_version.replace('.', '')}"]

    async def solve_and_install():
        gateway, virtual_packages = rattler.Gateway(cache_dir=cache / "repodata"), rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=virtual_packages)
        await rattler.install(
            records,
            directory,
            cache_dir=cache / "packages",
            alternative_target_prefix=runtime_prefix,
            execute_link_scripts=False,
            show_progress=False,
        )

    asyncio.run(solve_and_install())
