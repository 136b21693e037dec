-- Records the state of sandboxes and volumes.

-- Inserts the row from which the controller creates the sandbox. A null p_session_id makes it a warm sandbox.
create or replace function create_sandbox(profile_row profiles, p_session_id uuid, p_volume_id uuid)
returns sandboxes language plpgsql as $$
declare sandbox_row sandboxes;
begin
    if p_volume_id is null and not profile_row.ephemeral then
        insert into volumes (workspace, provider, session_id)
        values (profile_row.workspace, profile_row.provider, p_session_id)
        returning id into p_volume_id;
    end if;
    insert into sandboxes (workspace, profile, spec, sandbox_hash, session_id, volume_id)
    values (
        profile_row.workspace, profile_row.name, profile_row.spec, profile_row.sandbox_hash, p_session_id, p_volume_id)
    returning * into sandbox_row;
    perform queue_notification('ky_sandbox', sandbox_row.id::text);
    return sandbox_row;
end $$;

-- Locks the sandbox's session and then the sandbox, and returns the session. The result is null for a warm sandbox.
create or replace function lock_sandbox(p_sandbox_id uuid) returns sessions language plpgsql as $$
declare v_session_id uuid;
begin
    perform from sessions where id = (select session_id from sandboxes where id = p_sandbox_id) for no key update;
    select session_id into v_session_id from sandboxes where id = p_sandbox_id for no key update;
    return case when v_session_id is not null then lock_session(v_session_id) end;
end $$;

create or replace function record_sandbox_status(
    p_sandbox_id uuid, p_is_started boolean, p_address text, p_waiting_reason text, p_waiting_message text
) returns void language plpgsql as $$
declare session_row sessions := lock_sandbox(p_sandbox_id);
begin
    update sandboxes set started_at = coalesce(started_at, case when p_is_started then now() end),
        address = coalesce(address, p_address), waiting_reason = p_waiting_reason, waiting_message = p_waiting_message
    where id = p_sandbox_id and released_at is null;
    if found and session_row.id is not null then
        perform save_session(wake_worker(session_row));
        -- The sandbox may have been created from the old spec while the profile was being changed.
        perform fail_unverified_sandbox(sandbox) from sandboxes sandbox where id = p_sandbox_id;
    end if;
end $$;

-- If the generation has been ready, its worker ends it, so that the worker can first commit the remaining output.
create or replace function fail_sandbox(p_sandbox_id uuid, p_reason text, p_message text)
returns void language plpgsql as $$
declare session_row sessions := lock_sandbox(p_sandbox_id);
begin
    update sandboxes set failure_reason = p_reason, failure_message = p_message
    where id = p_sandbox_id and released_at is null and failure_reason is null;
    if not found then
        return;
    elsif session_row.id is null then
        perform release_warm_sandbox(p_sandbox_id);
    elsif exists (select from generations where sandbox_id = p_sandbox_id and ready_at is null) then
        perform save_session(end_generation(session_row, true, p_reason, p_message));
    else
        perform save_session(wake_worker(session_row));
    end if;
end $$;

-- Records why a released sandbox is not deleted yet, which the session's next sandbox reports as its waiting reason.
create or replace function record_sandbox_stop_delay(p_sandbox_id uuid, p_reason text, p_message text)
returns void language sql as $$
    update sandboxes set waiting_reason = p_reason, waiting_message = p_message
    where id = p_sandbox_id and released_at is not null
$$;

-- Called when the controller has exhausted its retries. A sandbox with an address is kept, since its kernel may be
-- healthy.
create or replace function record_sandbox_internal_error(p_sandbox_id uuid, p_start_message text, p_stop_message text)
returns void language plpgsql as $$
declare
    session_row sessions := lock_sandbox(p_sandbox_id);
    sandbox_row sandboxes;
begin
    select * into sandbox_row from sandboxes where id = p_sandbox_id;
    if sandbox_row.released_at is not null then
        perform record_sandbox_stop_delay(p_sandbox_id, 'InternalError', p_stop_message);
        perform queue_notification('ky_sandbox', id::text)
        from sandboxes
        where session_id = session_row.id and released_at is null;
    elsif sandbox_row.address is null then
        perform fail_sandbox(p_sandbox_id, 'InternalError', p_start_message);
    end if;
end $$;

-- Warns the session once, and fails the sandbox p_grace_seconds later. A null p_node_name cancels the drain. Returns
-- the remaining seconds, and the warning event if it appended one.
create or replace function drain_sandbox(p_sandbox_id uuid, p_node_name text, p_grace_seconds double precision)
returns json language plpgsql as $$
declare
    session_row sessions := lock_sandbox(p_sandbox_id);
    sandbox_row sandboxes;
    warning json;
begin
    select * into sandbox_row from sandboxes where id = p_sandbox_id and released_at is null and failure_reason is null;
    if not found or (p_node_name is null and sandbox_row.drain_at is null) then
        return '{}';
    elsif p_node_name is null then
        sandbox_row.drain_at := null;
        warning := json_build_object('reason', 'DrainCancelled', 'message',
            'The drain of the kernel''s node was cancelled, so the kernel keeps running.');
    elsif session_row.id is null or sandbox_row.drain_at <= now() then
        perform fail_sandbox(
            p_sandbox_id, 'Drained', format('The kernel was stopped, because node %s is being drained.', p_node_name));
        return '{}';
    elsif sandbox_row.drain_at is null then
        sandbox_row.drain_at := now() + make_interval(secs => p_grace_seconds);
        warning := json_build_object('reason', 'Draining', 'at', sandbox_row.drain_at, 'message', format(
            'Node %s is being drained, so the kernel stops in %s seconds. '
            'Save what you need, then restart the session.',
            p_node_name, ceil(p_grace_seconds)));
    end if;
    if warning is not null then
        update sandboxes set drain_at = sandbox_row.drain_at where id = p_sandbox_id;
        perform save_session(append_event(session_row, 'warning', null, warning::text));
    end if;
    return json_build_object('remaining_seconds', extract(epoch from sandbox_row.drain_at - now()), 'warning', warning);
end $$;

create or replace function mark_sandbox_deleted(p_sandbox_id uuid) returns void language plpgsql as $$
declare
    session_row sessions := lock_sandbox(p_sandbox_id);
    v_volume_id uuid;
begin
    update sandboxes set gone_at = now()
    where id = p_sandbox_id and gone_at is null
    returning volume_id into v_volume_id;
    if session_row.id is not null then
        perform save_session(session_row);
        perform queue_notification('ky_sandbox', id::text)
        from sandboxes
        where session_id = session_row.id and gone_at is null;
    end if;
    perform queue_notification('ky_volume', id::text) from volumes where id = v_volume_id and released_at is not null;
end $$;

create or replace function mark_volume_deleted(p_volume_id uuid) returns void language sql as $$
    update volumes set gone_at = now() where id = p_volume_id and gone_at is null;
    select queue_notification('ky_session', session_id::text)
    from volumes
    where id = p_volume_id and session_id is not null;
$$;
