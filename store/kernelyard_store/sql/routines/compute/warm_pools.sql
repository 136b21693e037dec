-- Warm pools. A session claims a warm sandbox in open_generation.

-- Releases the warm sandboxes that are outdated, overdue or surplus, and creates the missing ones. Returns a pair: all
-- warm sandboxes, and the errors of the rows that it skipped.
create or replace function reconcile_warm_pools(p_workspaces text[]) returns json language plpgsql as $$
declare
    profile_row profiles;
    obsolete record;
    member_count int;
    starting_count int;
    errors json[] := '{}';
    -- The workspaces in which a session waits for cluster capacity. Their warm sandboxes are released to free it.
    full_workspaces text[] := array(
        select distinct workspace from sandboxes
        where gone_at is null and released_at is null and session_id is not null
            and waiting_reason in ('QuotaExceeded', 'Unschedulable'));
begin
    perform pg_advisory_xact_lock(hashtext('kernelyard pools'));
    for obsolete in
        select id, is_overdue
        from (
            select sandbox.id, sandbox.workspace, pool_profile.warm_pool,
                pool_profile.sandbox_hash = sandbox.sandbox_hash and pool_profile.refusal_reason is null as is_current,
                sandbox.warm_at is null and sandbox.created_at < now() - pool_profile.start_timeout as is_overdue,
                row_number() over (
                    partition by sandbox.workspace, sandbox.profile, sandbox.sandbox_hash
                    order by sandbox.warm_at, sandbox.created_at
                ) as member_number
            from sandboxes sandbox
            left join profiles pool_profile
                on (pool_profile.workspace, pool_profile.name) = (sandbox.workspace, sandbox.profile)
            where sandbox.session_id is null and sandbox.released_at is null) member
        where is_overdue or is_current is not true or member_number > warm_pool or workspace = any (full_workspaces)
    loop
        begin
            if obsolete.is_overdue then
                perform fail_warm_sandbox(
                    obsolete.id, 'StartTimeout', 'The warm sandbox was not ready by its deadline.', false);
            else
                perform release_warm_sandbox(obsolete.id);
            end if;
        exception when others then
            errors := errors || describe_row_error('reconcile_warm_pools', obsolete.id::text, sqlstate, sqlerrm);
        end;
    end loop;

    for profile_row in
        select *
        from profiles pool_profile
        where warm_pool > 0 and refusal_reason is null and workspace = any (p_workspaces)
            and workspace <> all (full_workspaces)
            and not exists (
                select from pool_failures
                where (workspace, profile, sandbox_hash)
                    = (pool_profile.workspace, pool_profile.name, pool_profile.sandbox_hash)
                    and retry_at > now())
    loop
        -- A released sandbox counts until it is deleted, because it still uses cluster capacity.
        select count(*), count(*) filter (where warm_at is null and released_at is null)
        into member_count, starting_count
        from sandboxes
        where session_id is null and gone_at is null and workspace = profile_row.workspace
            and profile = profile_row.name;
        begin
            perform create_sandbox(profile_row, null, null)
            from generate_series(
                1,
                least(profile_row.warm_pool - member_count, greatest(2, profile_row.warm_pool / 10) - starting_count));
        exception when others then
            errors := errors || describe_row_error(
                'reconcile_warm_pools', profile_row.workspace || '/' || profile_row.name, sqlstate, sqlerrm);
        end;
    end loop;

    return json_build_array(
        (
            select coalesce(
                json_agg(
                    json_build_object(
                        'id', id,
                        'workspace', workspace,
                        'profile', profile,
                        'address', address,
                        'is_ready', warm_at is not null)),
                '[]')
            from sandboxes
            where session_id is null and released_at is null),
        errors);
end $$;

-- Also resets the pool's failure backoff.
create or replace function mark_sandbox_warm(p_sandbox_id uuid) returns void language sql as $$
    with ready as (
        update sandboxes set warm_at = now()
        where id = p_sandbox_id and session_id is null and warm_at is null
        returning *
    ) delete from pool_failures failure using ready
    where (failure.workspace, failure.profile) = (ready.workspace, ready.profile)
$$;

-- Releases the sandbox and its volume. Does nothing if a session has claimed it.
create or replace function release_warm_sandbox(p_sandbox_id uuid) returns void language plpgsql as $$
declare v_volume_id uuid;
begin
    update sandboxes set released_at = now() where id = p_sandbox_id and session_id is null and released_at is null
    returning volume_id into v_volume_id;
    if found then
        update volumes set released_at = now() where id = v_volume_id;
        perform queue_notification('ky_sandbox', p_sandbox_id::text);
    end if;
end $$;

-- Does nothing if a session has claimed the sandbox. p_keep_volume keeps a volume that may hold a session's files.
create or replace function fail_warm_sandbox(p_sandbox_id uuid, p_reason text, p_message text, p_keep_volume boolean)
returns void language plpgsql as $$
begin
    update sandboxes set failure_reason = p_reason, failure_message = p_message,
        volume_id = case when not p_keep_volume then volume_id end
    where id = p_sandbox_id and session_id is null and released_at is null;
    perform release_warm_sandbox(p_sandbox_id);
end $$;
