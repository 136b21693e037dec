-- The ids that Daytona assigned to each sandbox, and the egress rules that it has applied.

create or replace function record_daytona_sandbox(p_sandbox_id uuid, p_remote_id text) returns void language sql as $$
    insert into daytona_sandboxes values (p_sandbox_id, p_remote_id) on conflict do nothing
$$;

create or replace function record_daytona_process(p_sandbox_id uuid, p_process_id text) returns void language sql as $$
    update daytona_sandboxes set process_id = p_process_id where sandbox_id = p_sandbox_id and process_id is null
$$;

create or replace function delete_daytona_state(p_sandbox_id uuid) returns void language sql as $$
    delete from daytona_sandboxes where sandbox_id = p_sandbox_id
$$;

-- True from the commit of a change to the profile's rules until Daytona has applied it. No execution of the session is
-- dispatched meanwhile.
create or replace function has_pending_egress_rules(p_session_id uuid) returns boolean language plpgsql as $$
begin
    return exists (
        select from sandboxes sandbox join daytona_sandboxes daytona on daytona.sandbox_id = sandbox.id
            join egress_rules egress using (workspace, profile)
        where sandbox.session_id = p_session_id and sandbox.gone_at is null and sandbox.released_at is null
            and daytona.applied_rules is distinct from egress.rules);
end $$;

-- A null p_applied_rules means that Daytona has not confirmed the profile's current rules.
create or replace function record_daytona_rules(p_sandbox_id uuid, p_applied_rules jsonb)
returns void language plpgsql as $$
declare session_row sessions := lock_sandbox(p_sandbox_id);
begin
    update daytona_sandboxes set applied_rules = p_applied_rules
    where sandbox_id = p_sandbox_id and applied_rules is distinct from p_applied_rules;
    if not found or session_row.id is null then
        return;
    elsif p_applied_rules is null then
        session_row := append_event(
            session_row, 'warning', null,
            json_build_object(
                'reason', 'EgressPending',
                'at', now(),
                'message', 'New cells wait until Daytona has applied the profile''s current egress rules.')::text);
    end if;
    perform save_session(wake_worker(session_row));
end $$;
