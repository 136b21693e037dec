"""Kernelyard's Python SDK. `Client()` reads KERNELYARD_URL, KERNELYARD_TOKEN and KERNELYARD_WORKSPACE."""

from kernelyard.errors import ApiError, KernelyardError, PackageInstallError, Unreachable

# Lazy, so that `kernelyard --help` and the server commands do not import the whole SDK.
lazy from kernelyard.async_client import AsyncClient
lazy from kernelyard.client import Client
lazy from kernelyard.models import Event, Execution, Session

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "Event",
    "Execution",
    "KernelyardError",
    "PackageInstallError",
    "Session",
    "Unreachable",
]
