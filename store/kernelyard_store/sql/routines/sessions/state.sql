-- Locks and writes a session's row, and appends to its event stream.

-- A null visibility_subject represents an admin of the workspace.
create or replace function can_see_session(owner text, shared_with text[], visibility_subject text)
returns boolean language sql immutable as $$
    select visibility_subject is null or owner = visibility_subject or visibility_subject = any (shared_with)
$$;

create or replace function lock_session(p_session_id uuid) returns sessions language plpgsql as $$
declare session_row sessions;
begin
    select * into strict session_row from sessions where id = p_session_id for no key update;
    return session_row;
end $$;

-- Raises SessionNotFound if the session is deleted or is not visible to p_visibility_subject.
create or replace function lock_session_by_name(p_workspace text, p_name text, p_visibility_subject text)
returns sessions language plpgsql as $$
declare session_row sessions;
begin
    select * into session_row
    from sessions
    where workspace = p_workspace and name = p_name and deleted_at is null
        and can_see_session(owner, shared_with, p_visibility_subject)
    for no key update;
    if not found then
        perform raise_error('not_found', 'SessionNotFound',
            format('There is no session "%s" in this workspace.', p_name));
    end if;
    return session_row;
end $$;

-- Returns session_row with its new last_event, which the caller must write with save_session.
create or replace function append_event(session_row sessions, p_kind text, p_execution_id uuid, p_data text)
returns sessions language plpgsql as $$
begin
    session_row.last_event := session_row.last_event + 1;
    insert into events (session_id, id, kind, generation, execution_id, data)
    values (session_row.id, session_row.last_event, p_kind, session_row.generation, p_execution_id, p_data);
    return session_row;
end $$;

-- Notifies the session's worker. The returned row has needs_worker set, so that the worker's next heartbeat detects the
-- change if the notification is lost.
create or replace function wake_worker(session_row sessions) returns sessions language plpgsql as $$
begin
    if session_row.worker_id is not null then
        session_row.needs_worker := true;
        perform queue_notification('ky_work_' || replace(session_row.worker_id::text, '-', ''), session_row.id::text);
    end if;
    return session_row;
end $$;

-- Derives the phase from the generation, the sandbox and the queue, appends an event if it changed, and writes the row.
create or replace function save_session(session_row sessions) returns void language plpgsql as $$
declare
    generation_row generations;
    previous_row sessions := session_row;
    is_idle boolean := false;
begin
    select * into generation_row from generations where session_id = session_row.id and number = session_row.generation;
    session_row.reason := null;
    session_row.message := null;
    if generation_row.number is null or generation_row.ended_at is not null then
        session_row.phase := case
            when generation_row.failed and session_row.deleted_at is null and not session_row.paused then 'Failed'
            when exists (select from sandboxes where session_id = session_row.id and gone_at is null) then 'Stopping'
            else 'Stopped' end;
        if session_row.deleted_at is not null then
            session_row.reason := 'Deleted';
            session_row.message := 'The session was deleted.';
        elsif session_row.paused then
            session_row.reason := 'Paused';
            session_row.message := 'The session is paused. Its files are kept.';
        else
            session_row.reason := generation_row.reason;
            session_row.message := generation_row.message;
        end if;
    elsif generation_row.ready_at is null then
        session_row.phase := 'Starting';
        select waiting_reason, waiting_message into session_row.reason, session_row.message
        from sandboxes
        where id = generation_row.sandbox_id;
    elsif generation_row.kernel_failure_reason is not null then
        session_row.phase := 'Failed';
        session_row.reason := generation_row.kernel_failure_reason;
        session_row.message := generation_row.kernel_failure_message;
        is_idle := true;
    elsif generation_row.unreachable then
        session_row.phase := 'Unreachable';
        session_row.reason := 'Unreachable';
        session_row.message := 'The sandbox does not respond. Its kernel may still be running.';
    elsif exists (select from executions where session_id = session_row.id and ended_at is null) then
        session_row.phase := 'Busy';
    else
        session_row.phase := 'Idle';
        is_idle := true;
        if session_row.idle_since = session_row.background_active_at then
            session_row.reason := 'BackgroundActivity';
            session_row.message := describe_background_activity(session_row, generation_row);
        end if;
    end if;

    session_row.idle_since := case when is_idle then coalesce(session_row.idle_since, now()) end;
    -- The profile's maxIdle may have been lowered since the session set its idle_timeout.
    session_row.cull_at := case when is_idle
        then greatest(
            session_row.idle_since
                + least(
                    coalesce(session_row.idle_timeout, generation_row.default_idle_timeout),
                    generation_row.max_idle_timeout),
            session_row.protected_until) end;

    if (session_row.phase, session_row.reason, session_row.message, session_row.cull_at)
        is distinct from (previous_row.phase, previous_row.reason, previous_row.message, previous_row.cull_at)
    then
        session_row := append_event(
            session_row, 'session', null,
            json_build_object(
                'phase', session_row.phase,
                'reason', session_row.reason,
                'message', session_row.message,
                'cull_at', session_row.cull_at)::text);
    end if;

    update sessions set phase = session_row.phase, reason = session_row.reason, message = session_row.message,
        paused = session_row.paused, generation = session_row.generation, volume_id = session_row.volume_id,
        shared_with = session_row.shared_with, idle_timeout = session_row.idle_timeout,
        idle_since = session_row.idle_since, protected_until = session_row.protected_until,
        cull_at = session_row.cull_at, lease_until = session_row.lease_until, worker_id = session_row.worker_id,
        epoch = session_row.epoch, last_event = session_row.last_event,
        -- A trigger may have set needs_worker since session_row was read.
        needs_worker = session_row.worker_id is not null and (session_row.needs_worker or needs_worker),
        deleted_at = session_row.deleted_at
    where id = session_row.id;
    perform queue_notification('ky_session', session_row.id::text);
end $$;
