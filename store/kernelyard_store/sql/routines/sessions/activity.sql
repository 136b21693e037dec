-- Activity that postpones culling, and the renewal of a client's lease.

-- Resets the idle time for activity other than an execution, at most once per second.
create or replace function record_session_activity(p_session_id uuid) returns void language plpgsql as $$
declare session_row sessions := lock_session(p_session_id);
begin
    if session_row.idle_since < now() - interval '1 second' then
        session_row.idle_since := now();
        perform save_session(session_row);
    end if;
end $$;

-- Output or CPU use by a thread or a child process postpones culling, until at most the profile's maxIdle after the
-- user's last action.
create or replace function record_background_activity(
    p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint, p_cause text
) returns void language plpgsql as $$
declare
    session_row sessions := lock_fenced_session(p_session_id, p_replica_id, p_generation, p_epoch);
    generation_row generations;
    effective_timeout interval;
begin
    if session_row.phase <> 'Idle' then
        return;
    end if;
    select * into generation_row from generations where session_id = session_row.id and number = session_row.generation;
    effective_timeout := least(
        coalesce(session_row.idle_timeout, generation_row.default_idle_timeout), generation_row.max_idle_timeout);
    if session_row.idle_since is distinct from session_row.background_active_at then
        session_row.user_active_at := session_row.idle_since;
    end if;
    session_row.background_active_at := least(
        now(), session_row.user_active_at + generation_row.max_idle_timeout - effective_timeout);
    -- Each change of cull_at causes an event and a write to the RuntimeSession, so small changes are skipped.
    if session_row.background_active_at - session_row.idle_since < least(effective_timeout / 16, interval '1 minute')
    then
        return;
    end if;
    session_row.idle_since := session_row.background_active_at;
    session_row.background_cause := p_cause;
    update sessions set background_active_at = session_row.background_active_at,
        background_cause = session_row.background_cause, user_active_at = session_row.user_active_at
    where id = session_row.id;
    perform save_session(session_row);
end $$;

create or replace function describe_background_activity(session_row sessions, generation_row generations)
returns text language sql stable as $$
    select format(
        'The kernel is kept because a thread or child process recently %s. Without a user''s action, '
        'it is culled by %s at the latest.',
        case session_row.background_cause when 'Output' then 'printed' else 'used CPU' end,
        to_json(date_trunc('second', session_row.user_active_at + generation_row.max_idle_timeout)) #>> '{}')
$$;

create or replace function renew_session_lease(p_workspace text, p_visibility_subject text, p_name text)
returns uuid language plpgsql as $$
declare session_row sessions := lock_session_by_name(p_workspace, p_name, p_visibility_subject);
begin
    update sessions set lease_until = now() + lease where id = session_row.id;
    return session_row.id;
end $$;

-- Resets the idle time, renews the lease and sets protected_until. Only an admin may exceed the profile's maxIdle.
create or replace function extend_session(
    p_workspace text, p_actor text, p_visibility_subject text, p_name text, p_protected_until timestamptz
) returns uuid language plpgsql as $$
declare
    session_row sessions := lock_session_by_name(p_workspace, p_name, p_visibility_subject);
    max_protected_until timestamptz := now()
        + (
            select max_idle_timeout
            from profiles
            where workspace = session_row.workspace and name = session_row.profile);
begin
    if p_visibility_subject is not null and p_protected_until > coalesce(max_protected_until, now()) then
        perform raise_error('invalid_request', 'ProtectionTooLong', format(
            'Profile "%s" allows protection until %s at the latest. An admin can protect a session for longer.',
            session_row.profile, to_json(date_trunc('second', coalesce(max_protected_until, now()))) #>> '{}'));
    end if;
    session_row.idle_since := now();
    session_row.lease_until := now() + session_row.lease;
    session_row.protected_until := coalesce(p_protected_until, session_row.protected_until);
    perform audit_session(
        session_row, p_actor, 'session.extend', jsonb_build_object('protected_until', p_protected_until));
    perform save_session(session_row);
    return session_row.id;
end $$;
