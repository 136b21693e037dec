-- How routines report errors. These conventions apply to the routines in all directories.
-- Python calls a routine as a single statement, so a frozen client never holds a lock.
-- Parameters start with p_. A routine that changes a session locks its row first, passes it to other routines as
-- session_row, and writes it once with save_session.
-- Some routines set enable_seqscan = off. Without it, a plan that was cached while a table was small scans the whole
-- table until the next ANALYZE. Before Postgres 18 that setting inflates cost estimates, so they also set jit = off.

-- Aborts the statement with an error that db/error_translation.py maps to an exception class. The SQLSTATE values must
-- not change: during an upgrade, the previous release receives them from the shared trigger functions.
create or replace function raise_error(p_kind text, p_reason text, p_message text) returns void language plpgsql as $$
begin
    raise exception using detail = p_reason, message = p_message, errcode = case p_kind
        when 'invalid_record' then 'KY400'
        when 'unauthenticated' then 'KY401'
        when 'permission_denied' then 'KY403'
        when 'not_found' then 'KY404'
        when 'conflict' then 'KY409'
        when 'stale_lease' then 'KY412'
        when 'too_large' then 'KY413'
        when 'invalid_request' then 'KY422'
        when 'limit_exceeded' then 'KY429'
    end;
end $$;

-- Rejects a record that no correct sidecar sends. Any other error in commit_records is a bug in Kernelyard.
create or replace function raise_protocol_violation(p_message text) returns void language sql as $$
    select raise_error('invalid_record', 'ProtocolViolation', p_message)
$$;

-- A routine that loops over many rows catches each row's error and returns it in this form, so that the other rows
-- still commit. db/row_errors.py reads the result.
create or replace function describe_row_error(p_routine text, p_key text, p_sqlstate text, p_message text)
returns json language sql immutable as $$
    select json_build_object('routine', p_routine, 'key', p_key, 'sqlstate', p_sqlstate, 'message', p_message)
$$;
