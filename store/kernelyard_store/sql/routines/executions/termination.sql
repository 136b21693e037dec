-- Ends and cancels executions.

-- Locks and returns the execution's session. The result has a null id if the execution is unknown or is not visible.
create or replace function lock_execution_session(p_workspace text, p_visibility_subject text, p_execution_id uuid)
returns sessions language plpgsql as $$
declare session_row sessions;
begin
    select * into session_row from sessions
    where id = (select session_id from executions where id = p_execution_id) and workspace = p_workspace
        and can_see_session(owner, shared_with, p_visibility_subject)
    for no key update;
    return session_row;
end $$;

create or replace function append_execution_event(session_row sessions, execution_row executions)
returns sessions language plpgsql as $$
begin
    return append_event(
        session_row, 'execution', execution_row.id,
        json_build_object(
            'phase', execution_row.phase,
            'reason', execution_row.reason,
            'message', execution_row.message,
            'source_hash', execution_row.source_hash,
            'execution_count', execution_row.execution_count,
            'truncated', execution_row.truncated,
            'state_lost', execution_row.state_lost)::text);
end $$;

-- Callers select the execution by id alone, and then check its session here. With a condition on session_id, the
-- planner could choose that index and scan the session's whole history.
create or replace function check_execution_session(execution_row executions, session_row sessions)
returns void language plpgsql as $$
begin
    if execution_row.session_id <> session_row.id then
        raise exception 'execution % does not belong to session %', execution_row.id, session_row.id;
    end if;
end $$;

-- p_first_event is set for an execution that starts and ends in the same commit, so that its row is written only once.
create or replace function end_execution(
    session_row sessions, p_execution_id uuid, p_phase text, p_reason text, p_message text,
    p_execution_count int default null, p_is_truncated boolean default false, p_added_bytes bigint default 0,
    p_first_event bigint default null
) returns sessions language plpgsql as $$
declare execution_row executions;
begin
    update executions set phase = p_phase, reason = p_reason, message = p_message, execution_count = p_execution_count,
        truncated = p_is_truncated, output_bytes = output_bytes + p_added_bytes, ended_at = clock_timestamp(),
        last_event = session_row.last_event + 1, first_event = coalesce(p_first_event, first_event),
        started_at = case when p_first_event is null then started_at else now() end
    where id = p_execution_id returning * into strict execution_row;
    perform check_execution_session(execution_row, session_row);
    perform queue_notification('ky_ended', p_execution_id::text);
    if execution_row.resource_name is not null then
        perform queue_notification('ky_resource', p_execution_id::text);
    end if;
    return append_execution_event(session_row, execution_row);
end $$;

-- Cancels the undispatched executions that follow p_execution_id in its chain. The sidecar cancels those that were
-- dispatched.
create or replace function cancel_rest_of_chain(session_row sessions, p_execution_id uuid)
returns sessions language plpgsql as $$
declare v_execution_id uuid;
begin
    perform restore_dispatch_marks(session_row.id);
    for v_execution_id in
        select later.id
        from executions execution
        join executions later on later.chain = execution.chain and later.position > execution.position
        where execution.id = p_execution_id and later.session_id = session_row.id and later.ended_at is null
            and later.dispatched_at is null
        order by later.position
    loop
        session_row := end_execution(session_row, v_execution_id, 'Cancelled', 'EarlierCellFailed',
            'It never started, because an earlier cell of its run did not complete.');
    end loop;
    return session_row;
end $$;

-- Ends an undispatched execution at once. For a dispatched one, it wakes the worker, which tells the sidecar.
create or replace function request_cancellation(session_row sessions, p_execution_id uuid)
returns sessions language plpgsql as $$
declare is_dispatched boolean;
begin
    perform restore_dispatch_marks(session_row.id);
    update executions set cancel_requested = true, cancel_count = cancel_count + 1
    where id = p_execution_id and ended_at is null
    returning dispatched_at is not null into is_dispatched;
    if not found then
        return session_row;
    elsif is_dispatched then
        return wake_worker(session_row);
    end if;
    return cancel_rest_of_chain(
        end_execution(session_row, p_execution_id, 'Cancelled', 'Cancelled', 'It was cancelled before it started.'),
        p_execution_id);
end $$;

create or replace function cancel_execution(
    p_workspace text, p_actor text, p_visibility_subject text, p_execution_id uuid
) returns void language plpgsql as $$
declare session_row sessions;
begin
    session_row := lock_execution_session(p_workspace, p_visibility_subject, p_execution_id);
    if session_row.id is not null then
        perform audit_session(
            session_row, p_actor, 'execution.cancel', jsonb_build_object('execution_id', p_execution_id));
        perform save_session(request_cancellation(session_row, p_execution_id));
    end if;
end $$;
