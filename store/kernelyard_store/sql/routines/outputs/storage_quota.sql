-- Counts the bytes that each owner has stored, and checks them against the storage quota.

-- An execution that was accepted below the quota may exceed it. At 125% of the quota, this fails the session's sandbox.
create or replace function enforce_hard_output_limit(session_row sessions) returns void language plpgsql as $$
declare limits_row limits := get_limits(session_row.workspace);
begin
    if (
        select sum(bytes) > 1.25 * limits_row.stored_output_bytes
            or (
                session_row.owner <> 'kubectl'
                    and sum(bytes) filter (
                        where owner = session_row.owner
                    ) > 1.25 * limits_row.user_stored_output_bytes)
        from output_totals
        where workspace = session_row.workspace)
    then
        update sandboxes set failure_reason = 'QuotaExceeded',
            failure_message = 'The kernel was stopped, because it kept writing past the limit on stored output.'
        where session_id = session_row.id and gone_at is null and released_at is null and failure_reason is null;
        update sessions set needs_worker = true where id = session_row.id;
        perform wake_worker(session_row);
    end if;
end $$;

-- Raises QuotaExceeded unless p_required_bytes of the quota remain.
create or replace function check_storage_available(
    p_workspace text, p_owner text, limits_row limits, p_required_bytes bigint
) returns void language plpgsql as $$
begin
    perform check_quota(
        p_workspace, p_owner, 'bytes of stored output',
        'Erase old output with `kernelyard erase`, delete notebooks, variables or published files, '
        'or ask an admin for more.',
        coalesce(sum(bytes), 0)::bigint + p_required_bytes - 1, limits_row.stored_output_bytes,
        coalesce(sum(bytes) filter (where owner = p_owner), 0)::bigint + p_required_bytes - 1,
        limits_row.user_stored_output_bytes)
    from output_totals
    where workspace = p_workspace;
end $$;

-- Raises QuotaExceeded if the totals, with this transaction's additions, exceed the quota. To avoid deadlocks, take no
-- other lock after calling it.
create or replace function check_storage_quota(p_workspace text, p_owner text) returns void language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('storage'), hashtext(p_workspace));
    perform check_storage_available(p_workspace, p_owner, get_limits(p_workspace), 0);
end $$;

-- Returns the message of the error that check_storage_available would raise, or null if p_bytes fit the quota.
create or replace function get_quota_error(p_workspace text, p_owner text, p_bytes bigint)
returns text language plpgsql as $$
begin
    perform check_storage_available(p_workspace, p_owner, get_limits(p_workspace), p_bytes);
    return null;
exception when sqlstate 'KY429' then
    return sqlerrm;
end $$;

create or replace function add_to_storage_total(
    p_workspace text, p_owner text, p_bytes bigint, p_kind text default 'output'
) returns void language sql as $$
    insert into output_totals as total values (p_workspace, p_owner, p_bytes, p_kind)
    on conflict (workspace, owner, kind) do update set bytes = total.bytes + excluded.bytes
$$;

-- Moves the session's pending byte count from output_tallies into its owner's total.
create or replace function flush_output_count(p_session_id uuid) returns void language plpgsql as $$
declare tally_row output_tallies;
begin
    delete from output_tallies where session_id = p_session_id returning * into tally_row;
    if found then
        perform add_to_storage_total(tally_row.workspace, tally_row.owner, tally_row.pending);
    end if;
end $$;

-- Trigger function that adds new output to the session's pending count. Output without an execution is measured by its
-- event and artifact rows, exactly as refund_output measures it.
create or replace function tally_output() returns trigger language plpgsql as $$
declare
    added_bytes bigint;
    pending_bytes bigint;
begin
    case tg_table_name
    when 'executions' then added_bytes := new.output_bytes - old.output_bytes;
    when 'events' then added_bytes := octet_length(new.data);
    when 'artifacts' then added_bytes := new.size;
    end case;
    insert into output_tallies as tally
    select id, workspace, owner, added_bytes
    from sessions
    where id = new.session_id
    on conflict (session_id) do update set pending = tally.pending + excluded.pending
    returning pending into pending_bytes;
    if pending_bytes >= 262144 then
        perform flush_output_count(new.session_id);
        perform enforce_hard_output_limit(session) from sessions session where id = new.session_id;
    end if;
    return null;
end $$;

-- Trigger function that flushes the session's pending count when a generation ends.
create or replace function settle_generation() returns trigger language plpgsql as $$
begin
    perform flush_output_count(new.session_id);
    return null;
end $$;

-- Trigger function that subtracts deleted output from its owner's total. `pruned` holds the deleted rows.
create or replace function refund_output() returns trigger language plpgsql as $$
begin
    if tg_table_name = 'executions' then
        perform add_to_storage_total(session.workspace, session.owner, -sum(output_bytes)::bigint)
        from pruned join sessions session on session.id = session_id group by session.workspace, session.owner
        order by session.workspace, session.owner;
    elsif tg_table_name = 'artifacts' then
        perform add_to_storage_total(session.workspace, session.owner, -sum(size)::bigint)
        from pruned deleted join sessions session on session.id = session_id where deleted.execution_id is null
        group by session.workspace, session.owner order by session.workspace, session.owner;
    else
        perform add_to_storage_total(session.workspace, session.owner, -sum(octet_length(data))::bigint)
        from pruned deleted join sessions session on session.id = session_id
        where deleted.kind = 'output' and deleted.execution_id is null group by session.workspace, session.owner
        order by session.workspace, session.owner;
    end if;
    return null;
end $$;
