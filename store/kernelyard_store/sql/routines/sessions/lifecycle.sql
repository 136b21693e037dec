-- Creates, changes, shares and deletes sessions.

-- Returns the timeout as an interval. Raises IdleTimeoutTooLong if it exceeds the profile's maximum.
create or replace function validate_idle_timeout(
    p_workspace text, p_profile text, p_idle_timeout_seconds double precision
) returns interval language plpgsql as $$
declare
    max_timeout interval := (select max_idle_timeout from profiles where workspace = p_workspace and name = p_profile);
begin
    if make_interval(secs => p_idle_timeout_seconds) > max_timeout then
        perform raise_error('invalid_request', 'IdleTimeoutTooLong',
            format(
                'The idle timeout is %s seconds, and profile "%s" allows at most %s seconds.',
                p_idle_timeout_seconds, p_profile, trim_scale(extract(epoch from max_timeout))));
    end if;
    return make_interval(secs => p_idle_timeout_seconds);
end $$;

-- Returns the session with this name, and creates it if it does not exist. A null p_name is generated. A null p_profile
-- means "default" for a new session, and matches any profile of an existing one. p_owner defaults to p_actor.
create or replace function create_session(
    p_workspace text, p_actor text, p_visibility_subject text, p_origin text, p_name text, p_profile text,
    p_idle_timeout_seconds double precision, p_is_paused boolean, p_is_scratch boolean,
    p_lease_seconds double precision, p_idempotency_key text, p_fingerprint bytea, p_owner text default null,
    out session_id uuid, out is_created boolean
) language plpgsql as $$
declare
    v_session_id uuid := gen_random_uuid();
    session_row sessions;
begin
    is_created := false;
    session_id := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, v_session_id);
    if session_id is not null then
        return;
    end if;
    p_name := coalesce(p_name, 's-' || right(v_session_id::text, 12));
    while session_row.id is null loop
        insert into sessions (id, workspace, name, profile, origin, owner, paused, scratch, lease, lease_until)
        values (
            v_session_id, p_workspace, p_name, coalesce(p_profile, 'default'), p_origin, coalesce(p_owner, p_actor),
            p_is_paused, p_is_scratch, make_interval(secs => p_lease_seconds),
            now() + make_interval(secs => p_lease_seconds))
        on conflict (workspace, name)
        where deleted_at is null do nothing
        returning * into session_row;
        is_created := found;
        if not is_created then
            select * into session_row
            from sessions
            where workspace = p_workspace and name = p_name and deleted_at is null;
        end if;
    end loop;
    session_id := session_row.id;

    if is_created then
        perform audit_session(
            session_row, p_actor, 'session.create',
            jsonb_build_object('profile', session_row.profile, 'owner', nullif(session_row.owner, p_actor)));
        perform get_usable_profile(session_row.workspace, session_row.profile);
        session_row.idle_timeout := validate_idle_timeout(
            session_row.workspace, session_row.profile, p_idle_timeout_seconds);
        if not p_is_paused then
            session_row := open_generation(session_row);
        end if;
        perform save_session(session_row);
    elsif not can_see_session(session_row.owner, session_row.shared_with, p_visibility_subject)
        or (p_origin = 'kubectl' and session_row.origin = 'api')
    then
        perform raise_error('conflict', 'NameTaken',
            format('The session name "%s" is in use. Choose another.', p_name));
    elsif session_row.profile <> p_profile then
        perform raise_error('conflict', 'ProfileDiffers',
            format('Session "%s" exists with profile "%s", and a profile cannot change.', p_name, session_row.profile));
    else
        update idempotency_keys set result = session_row.id
        where workspace = p_workspace and actor = p_actor and key = p_idempotency_key;
    end if;
end $$;

-- The spec of a session that was created with kubectl can be changed only through its RuntimeSession.
create or replace function check_api_origin(session_row sessions, p_advice text) returns void language plpgsql as $$
begin
    if session_row.origin = 'kubectl' then
        perform raise_error('conflict', 'ManagedByKubectl',
            format('Session "%s" was created with kubectl. %s', session_row.name, p_advice));
    end if;
end $$;

create or replace function check_not_paused(session_row sessions) returns void language plpgsql as $$
begin
    if session_row.paused then
        perform raise_error('conflict', 'SessionPaused',
            format('Session "%s" is paused. Resume it first.', session_row.name));
    end if;
end $$;

-- Pausing ends the live generation. Resuming opens one if there is none.
create or replace function set_session_paused(session_row sessions, p_is_paused boolean)
returns sessions language plpgsql as $$
begin
    if p_is_paused and not session_row.paused then
        if session_row.volume_id is null then
            perform raise_error('conflict', 'EphemeralProfile',
                format(
                    'Profile "%s" has ephemeral storage, so a pause would lose the files. Delete the session instead.',
                    session_row.profile));
        end if;
        session_row := end_generation(session_row, false, 'Paused', 'The session was paused.');
    elsif not p_is_paused and session_row.worker_id is null then
        session_row := open_generation(session_row);
    end if;
    session_row.paused := p_is_paused;
    return session_row;
end $$;

-- Ends the live generation and releases the volume. The row and its history remain.
create or replace function mark_session_deleted(session_row sessions, p_message text, p_actor text default 'kernelyard')
returns void language plpgsql as $$
begin
    if session_row.deleted_at is not null then
        return;
    end if;
    perform audit_session(session_row, p_actor, 'session.delete', jsonb_build_object('message', p_message));
    session_row := end_generation(session_row, false, 'Deleted', p_message);
    session_row.deleted_at := now();
    perform save_session(session_row);
    update volumes set released_at = now() where id = session_row.volume_id;
    if found then
        perform queue_notification('ky_volume', session_row.volume_id::text);
    end if;
end $$;

-- p_action is interrupt, restart, pause, resume or delete. Returns the session's id.
create or replace function apply_session_action(
    p_workspace text, p_actor text, p_visibility_subject text, p_name text, p_action text
) returns uuid language plpgsql as $$
declare session_row sessions := lock_session_by_name(p_workspace, p_name, p_visibility_subject);
begin
    perform audit_session(session_row, p_actor, 'session.' || p_action) where p_action <> 'delete';
    case p_action
    when 'delete' then
        perform check_api_origin(session_row, 'Delete its RuntimeSession instead.');
        perform mark_session_deleted(session_row, 'The session was deleted.', p_actor);
        return session_row.id;
    when 'pause', 'resume' then
        if session_row.paused or p_action = 'pause' then
            perform check_api_origin(session_row, 'Set spec.paused on its RuntimeSession instead.');
        end if;
        if p_action = 'resume' then
            session_row := end_generation_without_kernel(session_row);
        end if;
        session_row := set_session_paused(session_row, p_action = 'pause');
    when 'restart' then
        perform check_not_paused(session_row);
        session_row := open_generation(end_generation(session_row, false, 'Restarted', 'The session was restarted.'));
    when 'interrupt' then
        session_row := request_cancellation(
            session_row,
            (
                select id
                from executions
                where session_id = session_row.id and ended_at is null order by position limit 1));
    end case;
    perform save_session(session_row);
    return session_row.id;
end $$;

-- Applies the fields of a RuntimeSession's spec that are present in p_changes: paused and idle_seconds.
create or replace function apply_session_spec(p_session_id uuid, p_changes jsonb) returns void language plpgsql as $$
declare session_row sessions := lock_session(p_session_id);
begin
    if session_row.deleted_at is not null then
        return;
    end if;
    if p_changes ? 'idle_seconds' then
        session_row.idle_timeout := validate_idle_timeout(
            session_row.workspace, session_row.profile, (p_changes->>'idle_seconds')::double precision);
        perform audit_session(session_row, 'kubectl', 'session.update', p_changes - 'paused');
    end if;
    if (p_changes->>'paused')::boolean <> session_row.paused then
        perform audit_session(
            session_row, 'kubectl', case when session_row.paused then 'session.resume' else 'session.pause' end);
        session_row := set_session_paused(session_row, not session_row.paused);
    end if;
    perform save_session(session_row);
end $$;

create or replace function delete_session(p_session_id uuid, p_message text) returns void language sql as $$
    select mark_session_deleted(lock_session(p_session_id), p_message, 'kubectl')
$$;

-- Replaces the session's shared_with list, and returns its id.
create or replace function share_session(
    p_workspace text, p_actor text, p_visibility_subject text, p_name text, p_subjects text[]
) returns uuid language plpgsql as $$
declare session_row sessions := lock_session_by_name(p_workspace, p_name, p_visibility_subject);
begin
    if session_row.owner <> p_visibility_subject then
        perform raise_error('permission_denied', 'NotOwner',
            format('Only its owner or an admin can change who shares session "%s".', p_name));
    end if;
    session_row.shared_with := p_subjects;
    perform audit_session(session_row, p_actor, 'session.share', jsonb_build_object('shared_with', p_subjects));
    perform save_session(session_row);
    perform queue_notification('ky_access', '');
    return session_row.id;
end $$;
