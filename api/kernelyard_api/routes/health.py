"""Liveness and readiness probes, which need no token.

The alerts and the dashboard select these routes by their operation ids, `health` and `readiness`.
"""

from fastapi import APIRouter, Request

from kernelyard_api.state import get_database
from kernelyard_store.db import migrations
from kernelyard_store.errors import SchemaMissingError

router = APIRouter(tags=["health"])


@router.get("/healthz", name="health")
async def check_liveness() -> dict[str, str]:
    """Succeeds if the process is serving requests."""
    return {"status": "ok"}


@router.get("/readyz", name="readiness")
async def check_readiness(request: Request) -> dict[str, str]:
    """Succeeds if the database is reachable and has no pending migrations."""
    if pending_steps := await migrations.list_pending_steps(get_database(request)):
        raise SchemaMissingError(f"pending migration steps: {', '.join(pending_steps)}")
    return {"status": "ok"}
