-- Request rate limits, as token buckets that all API replicas share.

-- Returns the number of permits granted, at most p_requested_count. The bucket refills at p_rate_per_second, and its
-- capacity is p_rate_per_second * p_burst_seconds.
create or replace function acquire_request_permits(
    p_workspace text, p_subject text, p_rate_per_second double precision, p_burst_seconds double precision,
    p_requested_count int
) returns int language plpgsql as $$
declare
    v_full_at timestamptz;
    granted_count int;
begin
    insert into request_buckets as bucket values (p_workspace, p_subject, clock_timestamp())
    on conflict (workspace, subject) do update set full_at = greatest(bucket.full_at, excluded.full_at)
    returning full_at into v_full_at;
    granted_count := greatest(
        0,
        least(
            p_requested_count,
            floor((p_burst_seconds - extract(epoch from v_full_at - clock_timestamp())) * p_rate_per_second)));
    update request_buckets set full_at = v_full_at + make_interval(secs => granted_count / p_rate_per_second)
    where workspace = p_workspace and subject = p_subject;
    return granted_count;
end $$;
