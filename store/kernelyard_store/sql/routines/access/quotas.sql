-- Quotas on sessions, volumes and queued executions. Triggers enforce them, so no code path can bypass them.
-- A session counts against its owner. The kubectl subject represents many people, so only the workspace's quota applies
-- to it.

create or replace function replace_limits(p_rows jsonb) returns void language sql as $$
    delete from limits;
    insert into limits select * from jsonb_populate_recordset(null::limits, p_rows);
$$;

-- Returns the workspace's limits, or else the defaults. All fields are null if no limits are stored.
create or replace function get_limits(p_workspace text) returns limits language plpgsql stable as $$
declare limits_row limits;
begin
    select * into limits_row from limits where workspace in (p_workspace, '*') order by workspace = '*' limit 1;
    return limits_row;
end $$;

-- The lock is held until the transaction ends. Take it after the session's lock. Submitting an execution to a session
-- with an empty queue does not take it.
create or replace function lock_quota(p_workspace text) returns void language sql as $$
    select pg_advisory_xact_lock(hashtext('quota'), hashtext(p_workspace))
$$;

-- Returns the smaller of the workspace's and the user's remaining quota. Raises QuotaExceeded if either is exhausted.
create or replace function check_quota(
    p_workspace text, p_owner text, p_unit text, p_advice text, p_workspace_usage bigint, p_workspace_limit bigint,
    p_user_usage bigint, p_user_limit bigint
) returns bigint language plpgsql as $$
declare
    workspace_remaining bigint := p_workspace_limit - coalesce(p_workspace_usage, 0);
    user_remaining bigint := case when p_owner <> 'kubectl' then p_user_limit - coalesce(p_user_usage, 0) end;
begin
    if user_remaining <= 0 then
        perform raise_error('limit_exceeded', 'QuotaExceeded',
            format(
                'User "%s" is at the limit of %s %s in this workspace. %s', p_owner, p_user_limit, p_unit, p_advice));
    elsif workspace_remaining <= 0 then
        perform raise_error('limit_exceeded', 'QuotaExceeded',
            format('Workspace "%s" is at its limit of %s %s. %s', p_workspace, p_workspace_limit, p_unit, p_advice));
    end if;
    return least(workspace_remaining, user_remaining);
end $$;

-- Trigger function that checks suspensions, and the quotas on live sessions and volumes.
create or replace function limit_generations() returns trigger language plpgsql as $$
declare
    session_row sessions;
    limits_row limits;
begin
    select * into session_row from sessions where id = new.session_id;
    limits_row := get_limits(session_row.workspace);
    perform check_not_suspended(session_row.workspace, session_row.owner, session_row.owner);
    perform lock_quota(session_row.workspace);
    perform check_quota(
        session_row.workspace, session_row.owner, 'live sessions', 'Pause or delete one first.', count(*),
        limits_row.live_sessions, count(*) filter (where owner = session_row.owner), limits_row.user_live_sessions)
    from sessions
    where worker_id is not null and workspace = session_row.workspace and id <> session_row.id;
    if session_row.volume_id is null
        and exists (select from sandboxes where id = new.sandbox_id and volume_id is not null)
    then
        perform check_quota(
            session_row.workspace, session_row.owner, 'volumes', 'Delete a session whose files are no longer needed.',
            count(*), limits_row.volumes, count(*) filter (where owner = session_row.owner), limits_row.user_volumes)
        from sessions
        where workspace = session_row.workspace and deleted_at is null and volume_id is not null;
    end if;
    return new;
end $$;

-- Returns the number of executions that the session may still queue without another quota check, at least 1. The
-- execution at the head of the queue needs no slot. Reservations are stored in queue_places.
create or replace function reserve_queue_slots(session_row sessions, limits_row limits)
returns int language plpgsql as $$
declare
    waiting_count int := count_unfinished_executions(session_row.id) - 1;
    slot_count int;
    remaining_quota bigint;
begin
    if waiting_count < 0 or limits_row.workspace is null then
        return 1;
    end if;
    select places into slot_count from queue_places where session_id = session_row.id for no key update;
    if slot_count > waiting_count then
        return slot_count - waiting_count;
    end if;
    perform lock_quota(session_row.workspace);
    if (select waiting_count + sum(places) >= least(limits_row.queued_executions, limits_row.user_queued_executions) / 2
        from queue_places where workspace = session_row.workspace)
    then
        perform reclaim_queue_slots(session_row.workspace);
    end if;
    select check_quota(
        session_row.workspace, session_row.owner, 'queued executions', 'Wait for some to end, or cancel them.',
        waiting_count + coalesce(sum(places), 0), limits_row.queued_executions,
        waiting_count + coalesce(sum(places) filter (where owner = session_row.owner), 0),
        limits_row.user_queued_executions)
    into remaining_quota
    from queue_places
    where workspace = session_row.workspace and session_id <> session_row.id;
    -- The reservation doubles while much quota remains, and grows by one near the limit, so few slots are unused.
    slot_count := waiting_count + greatest(1, least(greatest(waiting_count, 64), remaining_quota / 64));
    insert into queue_places values (session_row.id, session_row.workspace, session_row.owner, slot_count)
    on conflict (session_id) do update set places = excluded.places;
    return slot_count - waiting_count;
end $$;

-- Releases the reserved slots that sessions are not using. Rows are locked before counting, so no count is stale.
create or replace function reclaim_queue_slots(p_workspace text) returns void language plpgsql as $$
declare
    session_ids uuid[] := array(
        select session_id from queue_places where workspace = p_workspace for update skip locked);
begin
    update queue_places set places = count_unfinished_executions(session_id) - 1 where session_id = any (session_ids);
    delete from queue_places where session_id = any (session_ids) and places <= 0;
end $$;

-- Trigger function that checks suspensions, and the quotas on storage and queued executions.
create or replace function limit_executions() returns trigger language plpgsql as $$
declare
    -- SESSION_ID followed by the slots left from an earlier insert in this transaction. It saves a quota check for each
    -- block of a notebook run.
    reservation text := current_setting('kernelyard.queue_slots', true);
    slot_count int;
    session_row sessions;
    limits_row limits;
begin
    if starts_with(reservation, new.session_id::text) then
        slot_count := substr(reservation, 37)::int;
    end if;
    if coalesce(slot_count, 0) = 0 then
        select * into session_row from sessions where id = new.session_id;
        limits_row := get_limits(session_row.workspace);
        perform check_not_suspended(session_row.workspace, new.actor, session_row.owner);
        perform check_storage_available(session_row.workspace, session_row.owner, limits_row, 1);
        slot_count := reserve_queue_slots(session_row, limits_row);
    end if;
    perform set_config('kernelyard.queue_slots', new.session_id::text || slot_count - 1, true);
    return new;
end $$;
