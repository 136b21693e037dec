-- Counts notebooks, variables and long code against the storage quota.

-- Adds 256 bytes of overhead for the row itself. Returns null if all of p_sizes are null.
create or replace function estimate_row_bytes(variadic p_sizes bigint[]) returns bigint language sql immutable as $$
    select 256 + sum(size) from unnest(p_sizes) size
$$;

-- Each overload returns the size that a row counts for, or null if the row is null.
create or replace function get_saved_bytes(notebook_row notebooks) returns bigint language sql immutable as $$
    select estimate_row_bytes(
        octet_length(notebook_row.title), octet_length(notebook_row.metadata), notebook_row.content_bytes)
$$;

create or replace function get_saved_bytes(variable_row variables) returns bigint language sql immutable as $$
    select estimate_row_bytes(octet_length(variable_row.description))
$$;

create or replace function get_saved_bytes(value_row variable_values) returns bigint language sql immutable as $$
    select estimate_row_bytes(
        octet_length(value_row.value), octet_length(value_row.inputs::text), octet_length(value_row.retraction_reason))
$$;

create or replace function get_saved_bytes(execution_row executions) returns bigint language sql immutable as $$
    select estimate_row_bytes(octet_length(execution_row.code), octet_length(execution_row.options->>'bind'))
$$;

-- Trigger function that updates notebooks.content_bytes. `changed` holds the inserted or deleted revisions or
-- proposals.
create or replace function weigh_notebook() returns trigger language plpgsql as $$
declare delta record;
begin
    if tg_table_name = 'revisions' then
        select (array_agg(notebook_id))[1] as id, sum(estimate_row_bytes(
            octet_length(source), octet_length(metadata), octet_length(attachments), octet_length(imported))) as bytes
        into delta from changed;
    else
        select (array_agg(notebook_id))[1] as id, sum(estimate_row_bytes(
            octet_length(source), octet_length(metadata), octet_length(attachments), octet_length(note))) as bytes
        into delta from changed;
    end if;
    -- One statement changes the rows of only one notebook.
    update notebooks set content_bytes = content_bytes + case tg_op when 'DELETE' then -delta.bytes else delta.bytes end
    where id = delta.id;
    return null;
end $$;

-- Trigger function that updates the owner's total and enforces the quota. A variable's value counts against the subject
-- who set it, because any member can set any variable.
create or replace function count_saved() returns trigger language plpgsql as $$
declare
    added_bytes bigint := coalesce(get_saved_bytes(new), 0) - coalesce(get_saved_bytes(old), 0);
    v_workspace text;
    v_owner text;
    can_reject boolean := added_bytes > 0;
begin
    if added_bytes = 0 then
        return null;
    elsif tg_table_name = 'variable_values' then
        select workspace, new.actor into v_workspace, v_owner from variables where id = new.variable_id;
        -- A retraction is never rejected. record_captures checks a capture itself, because an error here would roll
        -- back the execution's output.
        can_reject := tg_op = 'INSERT' and new.execution_id is null;
    else
        v_workspace := coalesce(new.workspace, old.workspace);
        v_owner := coalesce(new.owner, old.owner);
    end if;
    perform add_to_storage_total(v_workspace, v_owner, added_bytes, 'saved');
    if can_reject then
        perform check_storage_quota(v_workspace, v_owner);
    end if;
    return null;
end $$;
