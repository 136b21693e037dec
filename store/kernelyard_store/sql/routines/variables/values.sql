-- Sets, retracts and reveals the values of variables.

create or replace function allocate_value_version(variable_row variables) returns int language sql as $$
    update variables set last_version = last_version + 1 where id = variable_row.id returning last_version
$$;

-- Returns the value's version.
create or replace function set_variable_value(
    p_workspace text, p_actor text, p_name text, p_value_id uuid, p_value_json text, p_idempotency_key text,
    p_fingerprint bytea
) returns int language plpgsql as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_value_id);
    variable_row variables := get_variable(p_workspace, p_name, true);
begin
    if replayed_id is null then
        insert into variable_values (id, variable_id, version, value, actor)
        values (p_value_id, variable_row.id, allocate_value_version(variable_row), p_value_json, p_actor);
    end if;
    return (select version from variable_values where id = coalesce(replayed_id, p_value_id));
end $$;

create or replace function retract_variable_value(
    p_workspace text, p_actor text, p_name text, p_version int, p_reason text
) returns void language plpgsql as $$
declare variable_row variables := get_variable(p_workspace, p_name, true);
begin
    update variable_values set retracted_at = now(), retracted_by = p_actor, retraction_reason = p_reason
    where variable_id = variable_row.id and version = p_version and retracted_at is null;
    if found then
        perform audit_variable(variable_row, p_actor, 'retract', p_version);
    end if;
end $$;

-- Returns the value with p_version, or the newest value if that is null. Retracted values are excluded.
create or replace function get_current_value(variable_row variables, p_version int)
returns variable_values language plpgsql as $$
declare value_row variable_values;
begin
    select * into value_row from variable_values
    where variable_id = variable_row.id and version = coalesce(p_version, version) and retracted_at is null
    order by version desc limit 1;
    if not found then
        perform raise_error('not_found', 'ValueNotFound',
            format(
                'Variable "%s" has no %s: it was never set, or is retracted.', variable_row.name,
                coalesce('version ' || p_version, 'value')));
    end if;
    return value_row;
end $$;

-- The audit entry commits in the same transaction, so no value is revealed without one.
create or replace function reveal_variable_value(
    p_workspace text, p_actor text, p_name text, p_version int, out version int, out value text
) language plpgsql as $$
declare
    variable_row variables := get_variable(p_workspace, p_name, false);
    value_row variable_values := get_current_value(variable_row, p_version);
begin
    perform audit_variable(variable_row, p_actor, 'reveal', value_row.version);
    version := value_row.version;
    value := value_row.value;
end $$;
