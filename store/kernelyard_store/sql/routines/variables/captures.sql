-- Passes the values of variables into a kernel, and captures values from it.

-- Returns the variable-related keys of an execution's options, or null if there are none:
-- - bind maps each input's name to its JSON value.
-- - capture maps each captured variable to the name in the kernel that it is read from.
-- - inputs lists the versions of the inputs, which each captured value records as its provenance.
create or replace function build_variable_options(session_row sessions, p_capture_names text[], p_input_names text[])
returns jsonb language plpgsql as $$
declare
    variable_row variables;
    value_row variable_values;
    v_name text;
    bindings jsonb := '{}';
    capture_sources jsonb := '{}';
    input_versions jsonb := '[]';
begin
    if cardinality(p_capture_names || p_input_names) = 0 then
        return null;
    elsif session_row.scratch and cardinality(p_capture_names) > 0 then
        perform raise_error('conflict', 'ScratchSession',
            'A scratch session cannot capture variables. Use an ordinary session.');
    end if;
    foreach v_name in array p_capture_names loop
        variable_row := get_variable(session_row.workspace, v_name, false);
        if variable_row.kernel_name is null then
            perform raise_error('invalid_request', 'CaptureNotAllowed',
                format('Variable "%s" cannot be captured, because it has no kernel_name. Define one.', v_name));
        end if;
        capture_sources := capture_sources || jsonb_build_object(variable_row.name, variable_row.kernel_name);
    end loop;
    foreach v_name in array p_input_names loop
        variable_row := get_variable(session_row.workspace, v_name, false);
        if variable_row.sensitivity = 'sensitive' then
            perform raise_error('invalid_request', 'SensitiveInput', format(
                'Variable "%s" is sensitive, so it cannot be an input: code could print it. Use the profile''s env.',
                v_name));
        end if;
        value_row := get_current_value(variable_row, null);
        bindings := bindings || jsonb_build_object(variable_row.name, value_row.value);
        input_versions := input_versions || jsonb_build_object(
            'variable', variable_row.name, 'version', value_row.version, 'id', value_row.id);
    end loop;
    -- The limit keeps all the executions that dispatch_executions returns at once within one WebSocket frame.
    if octet_length(bindings::text) > 163840 then
        perform raise_error('too_large', 'InputsTooLarge',
            format(
                'The inputs total %s bytes, and the limit is 160 KiB. Put large data in a file.',
                octet_length(bindings::text)));
    elsif bindings <> '{}' and 'python3' <> coalesce(
        (select sandbox.spec from generations generation join sandboxes sandbox on sandbox.id = generation.sandbox_id
         where generation.session_id = session_row.id and generation.ended_at is null),
        (select spec from profiles where workspace = session_row.workspace and name = session_row.profile))->>'kernel'
    then
        perform raise_error('invalid_request', 'InputsNotSupported',
            'Only the python3 kernel takes inputs. Put the values in the code.');
    end if;
    return jsonb_build_object('bind', bindings, 'capture', capture_sources, 'inputs', input_versions);
end $$;

-- Stores only the values that the execution requested, because the sandbox is untrusted. The events contain no values.
create or replace function record_captures(session_row sessions, p_execution_id uuid, p_captured jsonb)
returns sessions language plpgsql as $$
declare
    execution_row executions;
    variable_row variables;
    requested record;
    capture_row captures;
begin
    select * into strict execution_row from executions where id = p_execution_id;
    for requested in
        select key, value, p_captured->value as result
        from jsonb_each_text(execution_row.options->'capture') order by key
    loop
        select * into variable_row
        from variables
        where workspace = session_row.workspace and name = requested.key and kernel_name = requested.value
        for no key update;
        capture_row := (execution_row.id, requested.key, null, null)::captures;
        if variable_row.id is null then
            capture_row.error := 'The variable no longer allows this capture.';
        elsif requested.result->>'json' is null then
            capture_row.error := coalesce(requested.result->>'error', 'The kernel gave no value.');
        else
            capture_row.error := get_quota_error(
                session_row.workspace, execution_row.actor, octet_length(requested.result->>'json'));
        end if;
        if capture_row.error is null then
            capture_row.version := allocate_value_version(variable_row);
            insert into variable_values (
                id, variable_id, version, value, actor, execution_id, revision_id, source_hash, inputs, image_digest)
            select gen_random_uuid(), variable_row.id, capture_row.version, requested.result->>'json',
                execution_row.actor, execution_row.id, execution_row.revision_id, execution_row.source_hash,
                execution_row.options->'inputs', split_part(sandbox.spec->>'image', '@', 2)
            from generations generation join sandboxes sandbox on sandbox.id = generation.sandbox_id
            where generation.session_id = session_row.id and generation.number = execution_row.generation;
        end if;
        insert into captures values (capture_row.*);
        session_row := append_event(
            session_row, 'capture', execution_row.id, (to_jsonb(capture_row) - 'execution_id')::text);
    end loop;
    return session_row;
end $$;
