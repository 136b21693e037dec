-- Repairs the state after a rewind (the loss of committed transactions, as in a restore from a backup), and finds
-- sandboxes that have no row.

create or replace function build_recovery_step(p_workspace text, p_kind text, p_name text, p_result text)
returns json language sql stable as $$
    select json_build_object('workspace', p_workspace, 'kind', p_kind, 'name', p_name, 'result', p_result)
$$;

-- A backup does not record later revocations, so this revokes every valid token of p_workspace, or of all workspaces if
-- that is null. It also revokes the tokens that belong to none of p_monitored_workspaces, unless that is null.
create or replace function revoke_restored_tokens(p_workspace text, p_monitored_workspaces text[], p_actor text)
returns json[] language plpgsql as $$
declare
    token_row tokens;
    steps json[] := '{}';
begin
    -- Waits for tokens that are being created, and blocks no read.
    lock table tokens in exclusive mode;
    for token_row in
        with revoked as (
            update tokens set revoked_at = now()
            where revoked_at is null and coalesce(expires_at > now(), true)
                and (p_workspace is null or p_workspace = any (workspaces) or not workspaces && p_monitored_workspaces)
            returning *)
        select * from revoked order by subject, created_at
    loop
        insert into recovery_revocations values (token_row.id) on conflict do nothing;
        perform audit_token(token_row, p_actor, 'token.revoke');
        steps := steps || build_recovery_step(
            array_to_string(token_row.workspaces, ','), 'token', token_row.id::text,
            format('revoked (%s, %s)', token_row.subject, token_row.role));
    end loop;
    perform queue_notification('ky_access', '');
    return steps;
end $$;

-- Ends every execution that may have run since the backup, and returns the recovery steps. An idle kernel is kept if
-- its sidecar confirms to a worker that it has produced no later records.
create or replace function recover_workspace(p_workspace text, p_actor text) returns json[] language plpgsql as $$
declare
    lost_message constant text := 'The database lost recent transactions, so executions may already have run. '
        'They are not run again.';
    session_row sessions;
    v_volume_id uuid;
    previous_subjects text;
    steps json[] := '{}';
begin
    -- Since the backup, a session may have claimed a warm sandbox and written files to its volume.
    for v_volume_id in
        select id from volumes where workspace = p_workspace and session_id is null and gone_at is null
    loop
        update sandboxes set volume_id = null where volume_id = v_volume_id and session_id is null;
        update volumes set released_at = null where id = v_volume_id;
        steps := steps || build_recovery_step(p_workspace, 'volume', v_volume_id::text, 'kept, without a session');
    end loop;
    perform release_warm_sandbox(id) from sandboxes
    where workspace = p_workspace and session_id is null and released_at is null;

    for session_row in
        select * from sessions where workspace = p_workspace and deleted_at is null order by id for no key update
    loop
        -- Clients may hold the ids of lost events as cursors, so new events must have greater ids.
        session_row.last_event := greatest(session_row.last_event, get_epoch_microseconds());
        session_row := append_event(
            session_row, 'warning', null,
            json_build_object(
                'reason', 'DatabaseRewound',
                'at', now(),
                'message', 'The database lost recent transactions. The latest executions may be missing.')::text);
        steps := steps || array(
            select build_recovery_step(p_workspace, 'execution', id::text, 'Lost')
            from executions where session_id = session_row.id and ended_at is null order by position);
        if exists (select from executions where session_id = session_row.id and ended_at is null)
            or exists (
                select from generations where session_id = session_row.id and ended_at is null and ready_at is null)
        then
            session_row := end_generation(session_row, true, 'DatabaseRewound', lost_message);
            steps := steps || build_recovery_step(p_workspace, 'session', session_row.name, 'kernel stopped');
        elsif session_row.worker_id is not null then
            session_row.epoch := session_row.epoch + 1;
            session_row := wake_worker(session_row);
            steps := steps || build_recovery_step(p_workspace, 'session', session_row.name, 'kernel to be checked');
        end if;
        -- Since the backup, another session may have used this warm volume, so it is kept and detached.
        if exists (
            select from generations generation join sandboxes sandbox on sandbox.id = generation.sandbox_id
            where generation.session_id = session_row.id and generation.number = session_row.generation
                and generation.ready_at is null and sandbox.warm_at is not null
                and sandbox.volume_id = session_row.volume_id)
        then
            update volumes set session_id = null where id = session_row.volume_id;
            steps := steps || build_recovery_step(
                p_workspace, 'volume', session_row.volume_id::text, 'kept, without a session');
            session_row.volume_id := null;
        end if;
        -- The owner may have removed any of these subjects since the backup.
        if session_row.shared_with <> '{}' then
            previous_subjects := array_to_string(session_row.shared_with, ', ');
            session_row := append_event(
                session_row, 'warning', null,
                json_build_object(
                    'reason', 'SharingRemoved',
                    'at', now(),
                    'message', format(
                        'The database was restored, so the session is no longer shared. It was shared with: %s.',
                        previous_subjects))::text);
            perform audit_session(session_row, p_actor, 'session.share',
                jsonb_build_object('shared_with', '[]'::jsonb, 'previously_shared_with', session_row.shared_with));
            steps := steps || build_recovery_step(
                p_workspace, 'session', session_row.name, format('unshared (%s)', previous_subjects));
            session_row.shared_with := '{}';
        end if;
        -- The session may have been used since the backup, so its scheduled deletion is cancelled.
        update sessions set delete_at = null where id = session_row.id;
        perform save_session(session_row);
    end loop;
    -- A notebook's next session would inherit shared_with from its deleted session.
    update sessions set shared_with = '{}'
    where workspace = p_workspace and shared_with <> '{}' and deleted_at is not null;
    perform append_audit_entry(p_workspace, p_actor, 'workspace.recover', null);
    return steps;
end $$;

-- Implements `kernelyard recover`. A null p_workspace selects all workspaces. A dry run rolls back by raising KY000.
create or replace function recover_database(p_workspace text, p_is_dry_run boolean) returns json language plpgsql as $$
declare
    v_workspace text;
    steps json[] := '{}';
begin
    begin
        for v_workspace in
            select workspace from (select workspace from sessions union select workspace from profiles) known_workspaces
            where coalesce(workspace = p_workspace, true) order by workspace
        loop
            -- The higher watermark prevents the leader from recovering the workspace again.
            perform advance_watermark(v_workspace, 0);
            steps := steps || recover_workspace(v_workspace, 'recover');
        end loop;
        steps := steps || revoke_restored_tokens(p_workspace, null, 'recover');
        if p_is_dry_run then
            raise sqlstate 'KY000';
        end if;
    exception when sqlstate 'KY000' then null;
    end;
    return to_json(steps);
end $$;

-- A released sandbox is not an orphan until its row is marked as deleted, because the sandbox controller deletes it.
create or replace function find_orphan_sandboxes(p_sandbox_ids uuid[]) returns uuid[] language sql stable as $$
    select array(
        select candidate_id
        from unnest(p_sandbox_ids) candidate_id
        where not exists (select from sandboxes where id = candidate_id and gone_at is null))
$$;
