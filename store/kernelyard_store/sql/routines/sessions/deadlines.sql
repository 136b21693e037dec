-- Enforces idle timeouts, maximum lifetimes, start timeouts and client leases, each under the session's lock.

create or replace function record_api_heartbeat() returns void language sql as $$
    update presence set api_at = now()
$$;

-- Postpones deadlines by the length of an outage. p_leader_outage_start is when the leader last ran.
-- p_client_outage_start is when the leader and the API last both ran, and applies to sessions that the API created.
-- Either is null if no such outage has just ended.
create or replace function extend_deadlines_after_outage(
    p_leader_outage_start timestamptz, p_client_outage_start timestamptz
) returns void language plpgsql as $$
declare
    session_row sessions;
    outage_start timestamptz;
begin
    for session_row in
        select * from sessions where deleted_at is null and (worker_id is not null or lease is not null)
        order by id for no key update
    loop
        outage_start := case session_row.origin when 'api' then p_client_outage_start else p_leader_outage_start end;
        if outage_start is not null then
            session_row.idle_since := least(session_row.idle_since + (now() - outage_start), now());
            -- A lease that expired before the outage is not renewed, or repeated outages would prevent deletion.
            session_row.lease_until := case when session_row.lease_until <= outage_start
                then session_row.lease_until + (now() - outage_start) else now() + session_row.lease end;
        end if;
        update generations set start_by = start_by + (now() - greatest(p_leader_outage_start, opened_at)),
            expires_at = expires_at + (now() - greatest(p_leader_outage_start, opened_at))
        where session_id = session_row.id and ended_at is null and p_leader_outage_start is not null;
        perform save_session(session_row);
    end loop;
end $$;

create or replace function cull_generation(session_row sessions, p_message text) returns void language sql as $$
    select save_session(end_generation(session_row, false, 'Culled', p_message || case
        when session_row.volume_id is null then ' Its profile keeps no files.' else ' The files are kept.' end))
$$;

-- The time from the expiry of a lease to the deletion of its session. It exceeds the SDK's 600 seconds of retries plus
-- its request timeouts.
create or replace function get_lease_grace_period() returns interval language sql immutable as $$
    select interval '15 minutes'
$$;

-- An expired lease stops a kernel only after it has been idle for one lease period, so that a client that has just
-- reconnected can renew. A kernel without a volume keeps running, because stopping it would delete the files.
create or replace function is_kernel_abandoned(session_row sessions) returns boolean language sql stable as $$
    select session_row.lease_until <= now() and session_row.idle_since + session_row.lease <= now()
        and session_row.volume_id is not null
$$;

-- Applies the first deadline that has passed. Returns the warning event if it appended one.
create or replace function enforce_session_deadlines(session_row sessions, p_is_api_available boolean)
returns json language plpgsql as $$
declare
    generation_row generations;
    sandbox_row sandboxes;
    can_cull boolean := p_is_api_available or session_row.origin = 'kubectl';
    warning json;
begin
    select * into generation_row from generations where session_id = session_row.id and ended_at is null;
    if p_is_api_available and session_row.lease_until + get_lease_grace_period() <= now() then
        perform mark_session_deleted(
            session_row, 'The session was deleted, because its client stopped renewing its lease.');
    elsif p_is_api_available and is_kernel_abandoned(session_row) then
        perform save_session(end_generation(session_row, false, 'LeaseExpired',
            'The kernel was stopped, because its client did not renew the session''s lease in time. '
            'Unless the lease is renewed, the session and its files are deleted 15 minutes after it expired.'));
    elsif generation_row.ready_at is null and generation_row.start_by <= now() then
        select * into sandbox_row from sandboxes where id = generation_row.sandbox_id;
        perform save_session(
            end_generation(
                session_row, true,
                case when sandbox_row.waiting_reason in (
                    'ImagePullFailed', 'Unschedulable', 'QuotaExceeded', 'VolumeUnbound')
                    then sandbox_row.waiting_reason else 'StartTimeout' end,
                concat_ws(' ', 'The sandbox was not ready by its deadline.', sandbox_row.waiting_message)));
    elsif generation_row.expires_at <= now() then
        perform save_session(
            end_generation(session_row, false, 'Expired', 'The kernel reached its profile''s maximum lifetime.'));
    elsif can_cull and session_row.cull_at <= now() then
        perform cull_generation(
            session_row,
            format('The kernel was idle for %s seconds.', round(extract(epoch from now() - session_row.idle_since))));
    elsif can_cull and is_cull_warning_due(session_row.idle_since, session_row.cull_at, session_row.cull_warned) then
        update sessions set cull_warned = cull_at where id = session_row.id;
        warning := json_build_object('reason', 'Culling', 'at', session_row.cull_at, 'message', format(
            'The idle kernel stops in %s seconds, unless it runs code or the session is extended.',
            ceil(extract(epoch from session_row.cull_at - now()))));
        perform save_session(append_event(session_row, 'warning', null, warning::text));
    end if;
    return warning;
end $$;

-- The warning is due five minutes before cull_at, or halfway through a timeout that is shorter than ten minutes.
-- cull_warned is the cull_at of the last warning.
create or replace function is_cull_warning_due(idle_since timestamptz, cull_at timestamptz, cull_warned timestamptz)
returns boolean language sql stable as $$
    select cull_warned is distinct from cull_at
        and now() >= cull_at - least(interval '5 minutes', (cull_at - idle_since) / 2)
$$;

-- The leader calls this several times within each outage_threshold. Returns the warnings that it appended.
create or replace function enforce_all_deadlines() returns json language plpgsql as $$
declare
    outage_threshold constant interval := '3 seconds';
    presence_row presence;
    is_api_available boolean;
    session_row sessions;
    warning json;
    warnings json[] := '{}';
begin
    select * into presence_row from presence;
    is_api_available := presence_row.api_at > now() - outage_threshold;
    if presence_row.leader_at < now() - outage_threshold
        or (is_api_available and presence_row.both_at < now() - outage_threshold)
    then
        perform extend_deadlines_after_outage(
            case when presence_row.leader_at < now() - outage_threshold then presence_row.leader_at end,
            case when is_api_available then presence_row.both_at end);
    end if;
    for session_row in
        select * from sessions where deleted_at is null and id in (
            (select id from sessions where worker_id is not null and (is_api_available or origin = 'kubectl')
                and (cull_at <= now() or is_cull_warning_due(idle_since, cull_at, cull_warned))
            union select id from sessions leased where is_api_available and lease is not null and deleted_at is null
                and (lease_until + get_lease_grace_period() <= now() or is_kernel_abandoned(leased))
            union select session_id from generations
                where ended_at is null and (expires_at <= now() or (ready_at is null and start_by <= now())))
            limit 500)
        for no key update skip locked
    loop
        warning := enforce_session_deadlines(session_row, is_api_available);
        if warning is not null then
            warnings := warnings || json_build_object(
                'workspace', session_row.workspace, 'session_name', session_row.name, 'warning', warning);
        end if;
    end loop;
    update presence set leader_at = now(), both_at = case when is_api_available then now() else both_at end;
    return to_json(warnings);
end $$;

-- Culls the kernel if it has been idle for p_min_idle_seconds. Returns whether it did.
create or replace function cull_session(
    p_session_id uuid, p_min_idle_seconds double precision, p_include_protected boolean
) returns boolean language plpgsql as $$
declare session_row sessions := lock_session(p_session_id);
begin
    if session_row.idle_since <= now() - make_interval(secs => p_min_idle_seconds)
        and (p_include_protected or coalesce(session_row.protected_until <= now(), true))
    then
        perform cull_generation(session_row, 'An administrator culled the idle kernel.');
        return true;
    end if;
    return false;
end $$;
