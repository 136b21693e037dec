"""Runs the workloads on Kernelyard through its SDK, with the same interface as bench.jupyter_baseline."""

import asyncio

import psutil

from bench.stack import get_etcd_revision, wait_for_warm_pools
from harness.builders.notebooks import build_code_cell, build_ipynb

_PRELOADS_BY_PROFILE = {"default": [], "science": ["pandas", "matplotlib.pyplot"]}


class KernelyardKernel:
    def __init__(self, deployment, client, session_name):
        self._deployment, self._client, self._session_name = deployment, client, session_name

    async def run_cells(self, *cells):
        return [(await self._client.run(self._session_name, code)).text for code in cells]

    async def prepare_run_all(self, cells):
        """Imports `cells` as a notebook and switches to its session.

        Returns a coroutine function that runs the notebook and then fetches it with all outputs.
        """
        notebooks = self._client.notebooks
        notebook_id = (await notebooks.import_ipynb(build_ipynb(*map(build_code_cell, cells), nbformat_minor=4))).id
        await self.shut_down()
        self._session_name = (await notebooks.open_session(notebook_id)).name
        await self.run_cells("0")

        async def run_all():
            await self._client.wait((await notebooks.run(notebook_id)).executions[-1])
            return [block.result.text for block in (await notebooks.get(notebook_id)).blocks]

        return run_all

    def list_processes(self):
        sandbox_id = self._deployment.client.list_generations(self._session_name)[0].sandbox_id
        children = psutil.Process(self._deployment.operators[0].process.pid).children()
        [sidecar] = [child for child in children if sandbox_id in child.cmdline()]
        return [sidecar, *sidecar.children()]

    async def shut_down(self):
        await self._client.delete_session(self._session_name)


class KernelyardServer:
    name = "kernelyard"

    def __init__(self, deployment, client):
        self._deployment, self._client = deployment, client
        for profile, preload in _PRELOADS_BY_PROFILE.items():
            deployment.apply_profile(profile, warmPool=1, preload=preload)

    async def wait_until_idle(self):
        """Waits until the warm pools are full and etcd writes have stopped, so that neither slows a measurement."""
        await wait_for_warm_pools(self._deployment, len(_PRELOADS_BY_PROFILE))
        previous_revision = None
        while (revision := get_etcd_revision(self._deployment)) != previous_revision:
            previous_revision = revision
            await asyncio.sleep(1.2)

    async def start_kernel(self, profile=None):
        session = await self._client.create_session(profile=profile)
        return KernelyardKernel(self._deployment, self._client, session.name)
