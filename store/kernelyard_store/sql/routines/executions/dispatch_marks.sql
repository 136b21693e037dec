-- A dispatch mark is a non-null executions.dispatched_at. An execution without one has certainly not started.

-- Marks the executions at the head of the session's queue that fit the sidecar's window: 256 executions, or 4 MiB.
create or replace function mark_executions_dispatched(p_session_id uuid) returns void language plpgsql as $$
declare
    execution_row record;
    window_bytes bigint := 0;
begin
    if has_pending_egress_rules(p_session_id) then
        return;
    end if;
    for execution_row in
        select id, dispatched_at, octet_length(code) + coalesce(octet_length(options::text), 0) as size_bytes
        from executions where session_id = p_session_id and ended_at is null order by position limit 256
    loop
        exit when window_bytes > 4194304;
        window_bytes := window_bytes + execution_row.size_bytes;
        if execution_row.dispatched_at is null then
            update executions set dispatched_at = clock_timestamp() where id = execution_row.id;
        end if;
    end loop;
end $$;

-- Call this, with the session locked, before relying on a missing dispatch mark. If Postgres has crashed or failed
-- over since the last call, it marks every execution that the worker could have sent.
create or replace function restore_dispatch_marks(p_session_id uuid) returns void language plpgsql as $$
begin
    if not exists (select from intact_dispatch_marks where session_id = p_session_id) then
        insert into intact_dispatch_marks values (p_session_id);
        -- A worker commits boot_id durably before its first dispatch.
        perform mark_executions_dispatched(p_session_id)
        from generations where session_id = p_session_id and ended_at is null and boot_id is not null;
    end if;
end $$;
