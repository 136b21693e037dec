"""The async client. `Client` wraps it, so each method is implemented once."""

from contextlib import AbstractAsyncContextManager
from typing import Self

from kernelyard.agents.scratch import DEFAULT_LEASE_SECONDS, AsyncKernel, open_scratch_kernel
from kernelyard.http.transport import Transport
from kernelyard.resources.access import AccessMethods
from kernelyard.resources.executions import ExecutionMethods
from kernelyard.resources.files import AsyncFiles
from kernelyard.resources.notebooks import AsyncNotebooks
from kernelyard.resources.packages import AsyncPackages
from kernelyard.resources.sessions import SessionMethods
from kernelyard.resources.variables import AsyncVariables


class AsyncClient(SessionMethods, ExecutionMethods, AccessMethods):
    """A client for one workspace. Use it as a context manager, or call `close`.

    `url`, `token` and `workspace` default to the environment variables `KERNELYARD_URL`, `KERNELYARD_TOKEN` and
    `KERNELYARD_WORKSPACE`. `patience` is the retry timeout, in seconds, for waiting on or streaming work that the API
    has accepted. Other requests are retried for 3 seconds, except file transfers, package installations and requests
    that are not idempotent, which are sent once.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, workspace: str | None = None, *, patience: float = 600
    ) -> None:
        super().__init__(Transport(url, token, workspace, outage_timeout=patience))
        self.files = AsyncFiles(self.http)
        self.packages = AsyncPackages(self.http)
        self.notebooks = AsyncNotebooks(self.http)
        self.variables = AsyncVariables(self.http)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections. Sessions keep running."""
        await self.http.close()

    def scratch(
        self, name: str | None = None, profile: str | None = None, *, lease: float = DEFAULT_LEASE_SECONDS
    ) -> AbstractAsyncContextManager[AsyncKernel]:
        """Opens a scratch kernel, which is deleted when the `with` block exits. An existing `name` reattaches to it.

        The client renews the lease in the background. After `lease` seconds without a renewal, an idle kernel is
        stopped, and its files are deleted 15 minutes later.
        """
        return open_scratch_kernel(self.http, name, profile, lease)
