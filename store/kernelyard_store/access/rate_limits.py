"""Request rate limits. The token buckets are rows, so all API replicas share them."""

from kernelyard_store.db.database import Database


async def acquire_request_permits(
    db: Database, workspace: str, subject: str, *, rate_per_second: float, burst_seconds: float, requested_count: int
) -> int:
    """Returns the number of permits granted, from 0 to `requested_count`.

    The subject's bucket refills at `rate_per_second`, and holds at most `rate_per_second * burst_seconds` permits.
    """
    granted_count: int = await db.call_routine(
        "acquire_request_permits",
        workspace=workspace,
        subject=subject,
        rate_per_second=rate_per_second,
        burst_seconds=burst_seconds,
        requested_count=requested_count,
    )
    return granted_count
