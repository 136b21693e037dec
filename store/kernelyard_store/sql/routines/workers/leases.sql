-- A worker's assignment, and its writes about the state of the generation.

-- Fences a worker's write: raises an error unless the replica, the generation and the epoch are all still current.
create or replace function lock_fenced_session(p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint)
returns sessions language plpgsql as $$
declare session_row sessions;
begin
    select * into session_row from sessions
    where id = p_session_id and worker_id = p_replica_id and generation = p_generation and epoch = p_epoch
    for no key update;
    if not found then
        perform raise_error('stale_lease', 'Fenced',
            format(
                'Generation %s has ended, or another worker holds it now: epoch %s is stale.', p_generation, p_epoch));
    end if;
    return session_row;
end $$;

-- Clears needs_worker. Returns null unless the session has a live generation that is assigned to the replica.
create or replace function read_assignment(p_session_id uuid, p_replica_id uuid) returns json language plpgsql as $$
declare session_row sessions;
begin
    update sessions set needs_worker = false
    where id = p_session_id and worker_id = p_replica_id
    returning * into session_row;
    return (
        select json_build_object(
            'session_id', session_row.id,
            'workspace', session_row.workspace,
            'generation', session_row.generation,
            'epoch', session_row.epoch,
            'sandbox_id', sandbox.id,
            'address', sandbox.address,
            'spec', sandbox.spec,
            'boot_id', generation.boot_id,
            'last_record', generation.last_record,
            'background_bytes', generation.background_bytes,
            'unreachable', generation.unreachable,
            'failure_reason', sandbox.failure_reason,
            'failure_message', sandbox.failure_message,
            'has_kernel_failed', generation.kernel_failure_reason is not null,
            'idle_timeout_seconds', extract(
                epoch from least(
                    coalesce(session_row.idle_timeout, generation.default_idle_timeout), generation.max_idle_timeout)))
        from generations generation join sandboxes sandbox on sandbox.id = generation.sandbox_id
        where generation.session_id = session_row.id and generation.ended_at is null);
end $$;

-- A p_boot_id marks the sidecar as reachable and the generation as ready. Null marks it as unreachable.
create or replace function set_reachability(
    p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint, p_boot_id text
) returns void language plpgsql as $$
declare session_row sessions := lock_fenced_session(p_session_id, p_replica_id, p_generation, p_epoch);
begin
    update generations set unreachable = p_boot_id is null, boot_id = coalesce(p_boot_id, boot_id),
        ready_at = coalesce(ready_at, now())
    where session_id = session_row.id and number = session_row.generation;
    perform save_session(session_row);
end $$;

-- Ends the generation, unless a relay operation requested its sandbox. That sandbox then serves files, packages and the
-- terminal without a kernel.
create or replace function record_kernel_failure(
    p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint, p_reason text, p_message text
) returns void language plpgsql as $$
declare
    session_row sessions := lock_fenced_session(p_session_id, p_replica_id, p_generation, p_epoch);
    v_execution_id uuid;
begin
    update generations set kernel_failure_reason = p_reason, kernel_failure_message = p_message, ready_at = now()
    where session_id = session_row.id and number = session_row.generation and kernel_optional;
    if not found then
        perform save_session(end_generation(session_row, true, p_reason, p_message));
        return;
    end if;
    for v_execution_id in
        select id from executions where session_id = session_row.id and ended_at is null order by position
    loop
        session_row := end_execution(
            session_row, v_execution_id, 'Cancelled', p_reason, 'It never started. ' || p_message);
    end loop;
    perform save_session(session_row);
end $$;

-- p_unstarted_ids are dispatched executions that the sidecar confirms it never started. They end as Cancelled, not
-- Lost.
create or replace function fail_generation(
    p_session_id uuid, p_replica_id uuid, p_generation int, p_epoch bigint, p_reason text, p_message text,
    p_evidence text, p_unstarted_ids uuid[], p_is_truncated boolean
) returns void language plpgsql as $$
declare
    session_row sessions := lock_fenced_session(p_session_id, p_replica_id, p_generation, p_epoch);
    unfinished record;
begin
    for unfinished in
        select id, phase
        from executions
        where session_id = session_row.id and ended_at is null and (phase = 'Running' or id = any (p_unstarted_ids))
        order by position
    loop
        if unfinished.phase = 'Running' then
            session_row := end_execution(session_row, unfinished.id, 'Lost', p_reason, p_message, null, p_is_truncated);
        else
            session_row := end_execution(
                session_row, unfinished.id, 'Cancelled', p_reason, 'It never started. ' || p_message);
        end if;
    end loop;
    perform save_session(end_generation(session_row, true, p_reason, p_message, p_evidence));
end $$;

-- Needs no epoch, because reading the assignment may be the operation that fails. A null p_generation selects the live
-- one.
create or replace function abort_generation(p_session_id uuid, p_replica_id uuid, p_generation int, p_message text)
returns void language plpgsql as $$
declare session_row sessions := lock_session(p_session_id);
begin
    if session_row.worker_id = p_replica_id and session_row.generation = coalesce(p_generation, session_row.generation)
    then
        perform save_session(end_generation(session_row, true, 'InternalError', p_message));
    end if;
end $$;
