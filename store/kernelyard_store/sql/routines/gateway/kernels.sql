-- Starts and controls the Jupyter gateway's kernels.

-- Locks and returns the kernel's session.
create or replace function lock_jupyter_kernel(p_workspace text, p_visibility_subject text, p_kernel_id uuid)
returns sessions language plpgsql as $$
declare session_row sessions;
begin
    select * into session_row from sessions
    where id = (select session_id from jupyter_kernels where id = p_kernel_id) and workspace = p_workspace
        and deleted_at is null and can_see_session(owner, shared_with, p_visibility_subject)
    for no key update;
    -- Reads again, because the kernel may have been shut down while this statement waited for the lock.
    if not exists (select from jupyter_kernels where id = p_kernel_id and session_id = session_row.id) then
        perform raise_error('not_found', 'KernelNotFound',
            format('There is no kernel %s in this workspace.', p_kernel_id));
    end if;
    return session_row;
end $$;

-- p_directory is kept only if it is inside a persistent volume claim that the profile mounts. Any other path would be
-- on the sandbox's own filesystem, which Jupyter cannot see and which is deleted with the sandbox.
create or replace function attach_jupyter_kernel(p_session_id uuid, p_kernel_id uuid, p_username text, p_directory text)
returns void language sql as $$
    delete from jupyter_kernels where session_id = p_session_id;
    insert into jupyter_kernels (session_id, id, username, fresh_generation, directory)
    select id, p_kernel_id, p_username, generation,
        (
            select p_directory
            from profiles profile_row, jsonb_array_elements(profile_row.spec->'volumes') volume,
                jsonb_array_elements(profile_row.spec->'volumeMounts') mount
            where profile_row.workspace = session.workspace and profile_row.name = session.profile
                and volume ? 'persistentVolumeClaim' and volume->'name' = mount->'name'
                and starts_with(p_directory || '/', rtrim(mount->>'mountPath', '/') || '/') limit 1)
    from sessions session
    where id = p_session_id;
$$;

-- Starts a kernel in the session of the user's last shut-down kernel, and returns whether there was such a session. A
-- Jupyter Server that crashes shuts down no kernels, so a stopped kernel that has been unused for an hour also counts
-- as shut down.
create or replace function reuse_jupyter_session(
    p_workspace text, p_actor text, p_username text, p_profile text, p_kernel_id uuid, p_directory text
) returns boolean language plpgsql as $$
declare session_row sessions;
begin
    select candidate.* into session_row
    from sessions candidate join jupyter_kernels kernel on kernel.session_id = candidate.id
    where workspace = p_workspace and owner = p_actor and username = p_username and profile = p_profile
        and deleted_at is null and not paused
        and (kernel.id is null or (worker_id is null and used_at < now() - interval '1 hour'))
    order by kernel.id is null desc, used_at desc limit 1 for no key update of candidate, kernel;
    if not found then
        return false;
    end if;
    -- A file operation may have started a generation since the shutdown. If that has run code, replace it.
    if session_row.generation
        = (select generation from executions where session_id = session_row.id order by position desc limit 1)
    then
        session_row := end_generation(session_row, false, 'Restarted', 'Jupyter started a new kernel in the session.');
    end if;
    if session_row.worker_id is null then
        session_row := open_generation(session_row);
    end if;
    perform save_session(session_row);
    perform attach_jupyter_kernel(session_row.id, p_kernel_id, p_username, p_directory);
    perform append_audit_entry(p_workspace, p_actor, 'kernel.start', session_row.name);
    return true;
end $$;

-- p_action is interrupt, restart or shutdown.
create or replace function apply_jupyter_kernel_action(
    p_workspace text, p_actor text, p_visibility_subject text, p_kernel_id uuid, p_action text
) returns void language plpgsql as $$
declare session_row sessions := lock_jupyter_kernel(p_workspace, p_visibility_subject, p_kernel_id);
begin
    if p_action = 'shutdown' then
        perform save_session(end_generation(session_row, false, 'ShutDown', 'The kernel was shut down from Jupyter.'));
        update jupyter_kernels set id = null, used_at = now() where id = p_kernel_id;
        perform append_audit_entry(p_workspace, p_actor, 'kernel.shutdown', session_row.name);
        return;
    end if;
    perform apply_session_action(p_workspace, p_actor, p_visibility_subject, session_row.name, p_action);
    update jupyter_kernels set fresh_generation = session_row.generation + 1
    where id = p_kernel_id and p_action = 'restart';
end $$;
