"""Reports compute and storage usage by workspace, user and profile."""

from pydantic import BaseModel, ByteSize, TypeAdapter

from kernelyard_store.db.database import Database

_BYTE_SIZE_ADAPTER = TypeAdapter(ByteSize)


class Usage(BaseModel):
    workspace: str
    # None for the time that sandboxes spent in a warm pool.
    user: str | None
    profile: str
    compute_hours: float
    volumes: int
    # The requested capacity of the volumes, not the size of their files.
    volume_bytes: int
    output_bytes: int


async def build_usage_report(db: Database, window_seconds: float) -> list[Usage]:
    """`compute_hours` covers the last `window_seconds`. The storage fields are current values."""
    rows = await db.fetch_rows(
        """with uptimes as (
            select sandbox.workspace, owner, sandbox.profile,
                greatest(started_at, opened_at) as start_time, coalesce(gone_at, now()) as end_time
            from sandboxes sandbox join generations on sandbox_id = sandbox.id
                join sessions on sessions.id = generations.session_id
            where started_at is not null
            union all
            select workspace, null, profile, started_at, coalesce(opened_at, gone_at, now())
            from sandboxes left join generations on sandbox_id = sandboxes.id
            where started_at < coalesce(opened_at, 'infinity')
        ), amounts as (
            select workspace, owner, profile, null as volume_size, 0 as output_bytes,
                extract(epoch from end_time - greatest(start_time, now() - make_interval(secs => $1))) / 3600 as hours
            from uptimes where end_time > now() - make_interval(secs => $1)
            union all
            (select distinct on (volumes.id) volumes.workspace, owner, sandbox.profile, spec->'storage'->>'size', 0, 0
            from volumes join sandboxes sandbox on sandbox.volume_id = volumes.id
                left join sessions on sessions.id = volumes.session_id
            where volumes.gone_at is null order by volumes.id, sandbox.created_at)
            union all
            select sessions.workspace, sessions.owner, profile, null, sum(output_bytes), 0
            from executions join sessions on sessions.id = executions.session_id group by sessions.id
        )
        select workspace, owner as user, profile, sum(hours)::float8 as compute_hours, count(volume_size) as volumes,
            array_remove(array_agg(volume_size), null) as volume_sizes, sum(output_bytes)::bigint as output_bytes
        from amounts group by 1, 2, 3 order by 1, 2, 3""",
        window_seconds,
    )
    return [Usage(**row, volume_bytes=sum(map(_parse_quantity, row["volume_sizes"]))) for row in rows]


def _parse_quantity(quantity: str) -> int:
    """Converts a Kubernetes quantity such as 10Gi to bytes."""
    return _BYTE_SIZE_ADAPTER.validate_python(f"{quantity}B")
