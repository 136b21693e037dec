-- Deletes old data, one bounded batch per call.

-- Returns whether more may remain. The limit is a subquery so that the planner uses the index on created_at, as
-- tests/test_long_history.py checks.
create or replace function prune_idempotency_keys() returns boolean language sql as $$
    with deleted as (
        delete from idempotency_keys where ctid = any (array(
            select ctid from idempotency_keys where created_at < now() - interval '7 days'
            order by created_at limit (select 10000)))
        returning 1)
    select count(*) = 10000 from deleted
$$;

-- Deletes one session's old executions with their events and artifacts, and returns whether there were any. Executions
-- that were created with kubectl are kept, because their rows prevent the same name from running again.
create or replace function prune_history(p_workspace text, p_retention_seconds double precision)
returns boolean language plpgsql as $$
declare
    cutoff timestamptz := now() - make_interval(secs => p_retention_seconds);
    v_session_id uuid;
    deleted_ids uuid[];
    last_deleted_event bigint;
begin
    select session_id into v_session_id from executions
    where workspace = p_workspace and created_at < cutoff and ended_at < cutoff and resource_name is null
    order by created_at limit 1;
    if not found then
        return false;
    end if;
    perform lock_session(v_session_id);
    with expired as (
        select id, last_event, sum(output_bytes) over (order by position) - output_bytes as preceding_bytes
        from (
            select *
            from executions
            where session_id = v_session_id and ended_at < cutoff and resource_name is null
            order by position limit 500) oldest),
        deleted as (
            delete from executions using expired
            where executions.id = expired.id and preceding_bytes < 67108864
            returning expired.*)
    select array_agg(id), max(last_event) into deleted_ids, last_deleted_event
    from deleted;
    -- Artifacts of background output are deleted with their events. Published files are kept.
    delete from artifacts artifact
    where session_id = v_session_id
        and (
            execution_id = any (deleted_ids)
                or (
                    execution_id is null
                        and sealed_at < (
                            select at from events where session_id = v_session_id and id = last_deleted_event)
                        and not exists (select from publications where artifact_id = artifact.id)));
    delete from events
    where session_id = v_session_id and id <= last_deleted_event
        and (execution_id is null or execution_id = any (deleted_ids));
    update sessions set pruned_through = greatest(pruned_through, last_deleted_event) where id = v_session_id;
    return true;
end $$;

-- Warns, and later deletes, API sessions that have had no kernel for p_retention_seconds. Null cancels all scheduled
-- deletions. Returns the warnings that it appended.
create or replace function delete_expired_sessions(p_retention_seconds double precision)
returns json language plpgsql as $$
declare
    retention_period interval := make_interval(secs => p_retention_seconds);
    notice_period interval := least(retention_period / 2, interval '7 days');
    session_row sessions;
    warning json;
    warnings json[] := '{}';
begin
    update sessions set delete_at = null where id in (
        select id from sessions
        where deleted_at is null and delete_at is not null and (retention_period is null or protected_until > now())
        for no key update skip locked);
    for session_row in
        select *
        from sessions candidate
        where retention_period is not null and deleted_at is null and worker_id is null and origin = 'api'
            and coalesce(protected_until <= now(), true) and coalesce(delete_at <= now(), true)
            and now() - (retention_period - notice_period) >= coalesce(
                (select ended_at from generations where session_id = candidate.id and number = candidate.generation),
                created_at) limit 200
        for no key update skip locked
    loop
        if session_row.delete_at is not null then
            perform mark_session_deleted(
                session_row, 'The session was deleted, because it had been stopped for a long time.');
            continue;
        end if;
        update sessions set delete_at = now() + notice_period where id = session_row.id;
        warning := json_build_object('reason', 'Deleting', 'at', now() + notice_period, 'message', format(
            'This stopped session will be deleted with its files at %s, unless it runs code or is protected.',
            to_json(date_trunc('second', now() + notice_period)) #>> '{}'));
        perform save_session(append_event(session_row, 'warning', null, warning::text));
        warnings := warnings || json_build_object(
            'workspace', session_row.workspace, 'session_name', session_row.name, 'warning', warning);
    end loop;
    return to_json(warnings);
end $$;
