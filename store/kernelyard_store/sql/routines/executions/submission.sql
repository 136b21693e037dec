-- Queues executions.

-- Inserts execution_row into the live generation, and opens one if there is none. The caller sets the fields that come
-- from the request. If p_generation is not null, it must be the live generation.
create or replace function queue_execution(session_row sessions, execution_row executions, p_generation int)
returns sessions language plpgsql as $$
begin
    if session_row.phase = 'Failed' then
        session_row := end_generation_without_kernel(session_row);
    end if;
    if p_generation <> session_row.generation or (p_generation is not null and session_row.worker_id is null) then
        perform raise_error('conflict', 'GenerationEnded', coalesce(
            (select format('Generation %s has ended (%s). %s', number, reason, message)
             from generations where session_id = session_row.id and number = p_generation),
            format('The session has no generation %s.', p_generation)));
    end if;
    perform check_not_paused(session_row);
    if session_row.worker_id is null then
        session_row := open_generation(session_row);
    end if;
    if p_generation is null and session_row.generation > 1 then
        select jsonb_build_object('generation', number, 'reason', reason, 'message', message)
        into execution_row.state_lost
        from generations
        where session_id = session_row.id and number = session_row.generation - 1
            and session_row.generation
                is distinct from (
                    select generation from executions where session_id = session_row.id order by position desc limit 1);
    end if;
    insert into executions (
        id, session_id, generation, position, workspace, owner, actor, resource_name, code, source_hash,
        timeout_seconds, chain, options, state_lost, revision_id)
    values (
        execution_row.id, session_row.id, session_row.generation, session_row.last_event + 1, session_row.workspace,
        session_row.owner, execution_row.actor, execution_row.resource_name, execution_row.code,
        encode(sha256(execution_row.code), 'hex'), execution_row.timeout_seconds, execution_row.chain,
        execution_row.options, execution_row.state_lost, execution_row.revision_id)
    returning * into execution_row;
    return wake_worker(append_execution_event(session_row, execution_row));
end $$;

-- Returns p_execution_id, or the id of the execution that the idempotency key already refers to.
-- tests/test_query_plans.py fails without enable_seqscan = off.
create or replace function submit_execution(
    p_workspace text, p_actor text, p_visibility_subject text, p_session_name text, p_execution_id uuid, p_code bytea,
    p_timeout_seconds double precision, p_generation int, p_options jsonb, p_idempotency_key text, p_fingerprint bytea
) returns uuid language plpgsql set enable_seqscan = off set jit = off as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_execution_id);
    execution_row executions;
begin
    if replayed_id is not null then
        return replayed_id;
    end if;
    execution_row.id := p_execution_id;
    execution_row.actor := p_actor;
    execution_row.code := p_code;
    execution_row.timeout_seconds := p_timeout_seconds;
    execution_row.options := p_options;
    perform save_session(
        queue_execution(
            lock_session_by_name(p_workspace, p_session_name, p_visibility_subject), execution_row, p_generation));
    return p_execution_id;
end $$;

-- Queues an Execution resource. Its workspace and name identify it permanently, so a recreated resource never runs
-- again.
create or replace function submit_resource_execution(
    p_workspace text, p_resource_name text, p_session_name text, p_code bytea, p_timeout_seconds double precision
) returns uuid language plpgsql as $$
declare
    session_row sessions := lock_session_by_name(p_workspace, p_session_name, null);
    execution_row executions;
begin
    select * into execution_row from executions where workspace = p_workspace and resource_name = p_resource_name;
    if not found then
        execution_row.id := gen_random_uuid();
        execution_row.actor := 'kubectl';
        execution_row.resource_name := p_resource_name;
        execution_row.code := p_code;
        execution_row.timeout_seconds := p_timeout_seconds;
        perform save_session(queue_execution(session_row, execution_row, null));
    end if;
    return execution_row.id;
end $$;

create or replace function count_unfinished_executions(p_session_id uuid) returns int language plpgsql as $$
begin
    return (select count(*) from executions where session_id = p_session_id and ended_at is null);
end $$;
