-- Suspensions of a user or a workspace. The value '*' matches every workspace or every subject.

-- The shared lock makes create_suspension wait for transactions that are accepting work. The cancellation that follows
-- a suspension therefore sees all accepted work.
create or replace function check_not_suspended(p_workspace text, p_actor text, p_owner text)
returns void language plpgsql as $$
declare suspension_message text;
begin
    perform pg_advisory_xact_lock_shared(hashtext('suspensions'), 0);
    select message into suspension_message from suspensions
    where workspace in (p_workspace, '*') and subject in (p_actor, p_owner, '*') limit 1;
    if found then
        perform raise_error('permission_denied', 'Suspended', suspension_message);
    end if;
end $$;

-- Appends an audit entry to each affected workspace, and notifies the API that access changed.
create or replace function audit_suspension(p_workspace text, p_subject text, p_action text, p_detail jsonb)
returns void language sql as $$
    select append_audit_entry(
        workspace, 'kernelyard', case p_subject when '*' then 'workspace.' else 'user.' end || p_action,
        nullif(p_subject, '*'), p_detail)
    from (
        select p_workspace where p_workspace <> '*' union select workspace from profiles where p_workspace = '*'
    ) affected (workspace);
    select queue_notification('ky_access', '');
$$;

create or replace function create_suspension(p_workspace text, p_subject text, p_message text)
returns void language sql as $$
    select pg_advisory_xact_lock(hashtext('suspensions'), 0);
    insert into suspensions (workspace, subject, message) values (p_workspace, p_subject, p_message)
    on conflict (workspace, subject) do update set message = excluded.message;
    select audit_suspension(p_workspace, p_subject, 'suspend', jsonb_build_object('message', p_message));
$$;

-- Returns whether the suspension existed.
create or replace function delete_suspension(p_workspace text, p_subject text) returns boolean language plpgsql as $$
begin
    delete from suspensions where workspace = p_workspace and subject = p_subject;
    if not found then
        return false;
    end if;
    perform audit_suspension(p_workspace, p_subject, 'unsuspend', '{}');
    return true;
end $$;

-- Ends the live generation if p_subject owns the session. Otherwise cancels p_subject's executions, the last first.
create or replace function cancel_subject_work(p_session_id uuid, p_subject text, p_message text)
returns void language plpgsql as $$
declare
    session_row sessions := lock_session(p_session_id);
    v_execution_id uuid;
begin
    if p_subject in (session_row.owner, '*') then
        session_row := end_generation(session_row, false, 'Suspended', p_message);
    end if;
    for v_execution_id in
        select id
        from executions
        where session_id = session_row.id and ended_at is null and actor = p_subject order by position desc
    loop
        session_row := request_cancellation(session_row, v_execution_id);
    end loop;
    perform save_session(session_row);
end $$;
