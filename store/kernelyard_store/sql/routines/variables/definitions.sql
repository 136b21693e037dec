-- Defines and deletes variables.

create or replace function get_variable(p_workspace text, p_name text, p_should_lock boolean)
returns variables language plpgsql as $$
declare variable_row variables;
begin
    if p_should_lock then
        perform from variables where workspace = p_workspace and name = p_name for no key update;
    end if;
    select * into variable_row from variables where workspace = p_workspace and name = p_name;
    if not found then
        perform raise_error('not_found', 'VariableNotFound',
            format('There is no variable "%s" in this workspace.', p_name));
    end if;
    return variable_row;
end $$;

create or replace function audit_variable(variable_row variables, p_actor text, p_action text, p_version int)
returns void language sql as $$
    select append_audit_entry(
        variable_row.workspace, p_actor, 'variable.' || p_action, variable_row.name,
        jsonb_build_object('version', p_version))
$$;

-- Raises NotOwner unless p_visibility_subject is the variable's owner, or is null, as for an admin.
create or replace function lock_owned_variable(p_workspace text, p_visibility_subject text, p_name text)
returns variables language plpgsql as $$
declare variable_row variables := get_variable(p_workspace, p_name, true);
begin
    if variable_row.owner <> p_visibility_subject then
        perform raise_error('permission_denied', 'NotOwner',
            format('Only its owner or an admin can redefine or delete "%s".', p_name));
    end if;
    return variable_row;
end $$;

create or replace function define_variable(
    p_workspace text, p_actor text, p_visibility_subject text, p_name text, p_sensitivity text, p_kernel_name text,
    p_description text
) returns void language plpgsql as $$
declare variable_row variables;
begin
    insert into variables (workspace, name, description, sensitivity, kernel_name, owner)
    values (p_workspace, p_name, p_description, p_sensitivity, p_kernel_name, p_actor) on conflict do nothing;
    variable_row := lock_owned_variable(p_workspace, p_visibility_subject, p_name);
    if variable_row.sensitivity = 'sensitive' and p_sensitivity <> 'sensitive' then
        perform raise_error('conflict', 'StaysSensitive',
            format(
                'Variable "%s" must remain sensitive, so that every read is audited. Define another variable.',
                p_name));
    end if;
    update variables set sensitivity = p_sensitivity, kernel_name = p_kernel_name, description = p_description
    where id = variable_row.id;
end $$;

create or replace function delete_variable(p_workspace text, p_actor text, p_visibility_subject text, p_name text)
returns void language plpgsql as $$
declare variable_row variables := lock_owned_variable(p_workspace, p_visibility_subject, p_name);
begin
    perform add_to_storage_total(variable_row.workspace, actor, -sum(get_saved_bytes(value_row))::bigint, 'saved')
    from variable_values value_row where variable_id = variable_row.id group by actor order by actor;
    delete from variables where id = variable_row.id;
    perform audit_variable(variable_row, p_actor, 'delete', null);
end $$;
