-- Routes relay operations from the API, through the replica that runs a session's worker, to its sidecar.

-- Returns the live generation. If there is none, p_should_start opens one. With p_should_start, a starting sandbox is
-- also kept if its kernel fails, since the operation may not need a kernel.
create or replace function get_relay_target(
    p_workspace text, p_visibility_subject text, p_name text, p_should_start boolean
) returns json language plpgsql as $$
declare session_row sessions := lock_session_by_name(p_workspace, p_name, p_visibility_subject);
begin
    perform check_not_paused(session_row);
    if session_row.worker_id is null then
        if not p_should_start then
            perform raise_error('conflict', 'SessionStopped',
                format('Session "%s" has no running kernel. Resume it first.', session_row.name));
        end if;
        session_row := open_generation(session_row);
        perform save_session(session_row);
    end if;
    update generations set kernel_optional = true
    where p_should_start and session_id = session_row.id and number = session_row.generation and ready_at is null;
    return json_build_object(
        'session_id', session_row.id, 'generation', session_row.generation, 'is_busy', session_row.phase = 'Busy');
end $$;

-- Returns the address of the replica that runs the generation's worker, or null while the generation is starting or has
-- no live replica. An operation that needs no kernel waits only five seconds for one, because the session's files may
-- prevent it from starting.
create or replace function get_relay_address(p_session_id uuid, p_generation int, p_needs_kernel boolean)
returns text language plpgsql as $$
declare generation_row generations;
begin
    select * into generation_row from generations where session_id = p_session_id and number = p_generation;
    if generation_row.ended_at is not null then
        perform raise_error('conflict', 'GenerationEnded',
            format(
                'Generation %s has ended (%s). %s', generation_row.number, generation_row.reason,
                generation_row.message));
    end if;
    return (
        select replica.address from sessions session join replicas replica on replica.id = session.worker_id
        where session.id = p_session_id and replica.expires_at > now() and (generation_row.ready_at is not null or (
            not p_needs_kernel and generation_row.opened_at < now() - interval '5 seconds'
                and exists (select from sandboxes where id = generation_row.sandbox_id and address is not null))));
end $$;

-- Also deletes expired tickets. Returns the new ticket's expiry time.
create or replace function issue_ticket(
    p_hash bytea, p_audience text, p_session_id uuid, p_generation int, p_payload text,
    p_lifetime_seconds double precision
) returns timestamptz language sql as $$
    delete from tickets where hash in (select hash from tickets where expires_at < now() for update skip locked);
    insert into tickets
    values (
        p_hash, p_audience, p_session_id, p_generation, p_payload, now() + make_interval(secs => p_lifetime_seconds))
    returning expires_at;
$$;

-- Returns null if the ticket is unknown, expired or already used.
create or replace function redeem_ticket(p_hash bytea, p_audience text) returns json language sql as $$
    delete from tickets where hash = p_hash and audience = p_audience and expires_at > now()
    returning json_build_object('session_id', session_id, 'generation', generation, 'payload', payload)
$$;
