-- Runs the code of a notebook's revisions, and selects the execution whose outputs each block shows.

-- Returns a version 7 UUID. run_notebook knows how many ids it needs only once it holds the notebook's lock, so Python
-- cannot supply them, and Postgres has uuidv7() only from version 18.
create or replace function generate_execution_id() returns uuid language sql as $$
    select (lpad(to_hex((extract(epoch from clock_timestamp()) * 1000)::bigint), 12, '0') || '7'
        || substr(replace(gen_random_uuid()::text, '-', ''), 14))::uuid
$$;

-- Returns the session locked. A session that replaces a deleted one is shared with the same subjects.
create or replace function get_or_create_notebook_session(notebook_row notebooks, p_actor text)
returns sessions language plpgsql as $$
declare
    session_row sessions := lock_notebook_session(notebook_row);
    v_session_id uuid;
begin
    if session_row.id is not null then
        return session_row;
    end if;
    select session_id into v_session_id
    from create_session(
        p_workspace => notebook_row.workspace, p_actor => p_actor, p_visibility_subject => notebook_row.owner,
        p_origin => 'api', p_name => 'nb-' || right(gen_random_uuid()::text, 12), p_profile => notebook_row.profile,
        p_idle_timeout_seconds => null, p_is_paused => false, p_is_scratch => false, p_lease_seconds => null,
        p_idempotency_key => null, p_fingerprint => null, p_owner => notebook_row.owner);
    update sessions set shared_with = previous.shared_with from sessions previous
    where sessions.id = v_session_id and previous.id = notebook_row.session_id;
    update notebooks set session_id = v_session_id where id = notebook_row.id;
    return lock_session(v_session_id);
end $$;

create or replace function open_notebook_session(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid
) returns uuid language sql as $$
    select id
    from get_or_create_notebook_session(lock_notebook(p_workspace, p_visibility_subject, p_notebook_id), p_actor)
$$;

-- tests/test_query_plans.py fails without enable_seqscan = off.
create or replace function get_runnable_code(p_revision_id uuid)
returns bytea language plpgsql set enable_seqscan = off as $$
declare revision_row record;
begin
    select block_id, type, source into strict revision_row from revisions where id = p_revision_id;
    if revision_row.type <> 'code' then
        perform raise_error('invalid_request', 'NotCode',
            format('Block "%s" has the type %s. Only code blocks can run.', revision_row.block_id, revision_row.type));
    elsif octet_length(revision_row.source) > 1048576 then
        perform raise_error('too_large', 'CodeTooLarge',
            format(
                'Block "%s" has %s bytes of code, and the limit is 1 MiB. Put data in a file, not in the code.',
                revision_row.block_id, octet_length(revision_row.source)));
    end if;
    return revision_row.source;
end $$;

-- Makes each block show the outputs of its new execution. Call it before queueing the executions, so that its event
-- precedes theirs.
create or replace function link_block_executions(
    notebook_row notebooks, session_row sessions, p_actor text, p_execution_ids uuid[], p_block_ids text[],
    p_revision_ids uuid[]
) returns sessions language plpgsql as $$
begin
    -- An upsert uses the primary key. An UPDATE with a join could be planned from statistics that predate the import.
    insert into blocks (notebook_id, execution_id, id, revision_id)
    select notebook_row.id, *
    from unnest(p_execution_ids, p_block_ids, p_revision_ids)
    on conflict (notebook_id, id) do update set execution_id = excluded.execution_id, imported_with = null,
        cleared_through = 0;
    return append_event(
        session_row, 'notebook', null,
        json_build_object(
            'id', notebook_row.id,
            'change', 'queued',
            'actor', p_actor,
            'structure_version', notebook_row.structure_version,
            'executions', array(
                select queued
                from unnest(
                    p_execution_ids, p_block_ids, p_revision_ids
                ) queued (execution_id, block_id, revision_id)))::text);
end $$;

-- A null p_block_ids selects every code block. Inputs are bound before the first block, and captures are read after the
-- last.
-- tests/test_query_plans.py fails without enable_seqscan = off.
create or replace function run_notebook(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_run_id uuid, p_block_ids text[],
    p_structure_version int, p_stop_on_error boolean, p_should_restart boolean, p_timeout_seconds double precision,
    p_capture_names text[], p_input_names text[], p_idempotency_key text, p_fingerprint bytea
) returns json language plpgsql set enable_seqscan = off set jit = off as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_run_id);
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    session_row sessions;
    execution_row executions;
    variable_options jsonb;
    v_execution_ids uuid[];
    v_block_ids text[];
    v_revision_ids uuid[];
begin
    if replayed_id is null then
        perform check_structure_version(notebook_row, coalesce(p_structure_version, notebook_row.structure_version));
        perform check_block_exists(notebook_row, unknown_block_id)
        from (select unnest(p_block_ids) except select unnest(notebook_row.block_ids)) requested (unknown_block_id);
        session_row := get_or_create_notebook_session(notebook_row, p_actor);
        if p_should_restart and session_row.id = notebook_row.session_id then
            session_row := lock_session(
                apply_session_action(p_workspace, p_actor, p_visibility_subject, session_row.name, 'restart'));
        end if;
        variable_options := build_variable_options(session_row, p_capture_names, p_input_names);

        select coalesce(array_agg(generate_execution_id()), '{}'), array_agg(id order by ordinal),
            array_agg(head_revision_id order by ordinal)
        into v_execution_ids, v_block_ids, v_revision_ids
        from unnest(notebook_row.block_ids) with ordinality ordered (id, ordinal),
            lateral (
                select revision_id from blocks where notebook_id = notebook_row.id and id = ordered.id limit 1
            ) block (head_revision_id)
        where (p_block_ids is null or id in (select unnest(p_block_ids)))
            and (select type from revisions where id = head_revision_id) = 'code';

        insert into runs values (p_run_id, notebook_row.id, session_row.id, session_row.last_event, v_execution_ids);
        session_row := link_block_executions(
            notebook_row, session_row, p_actor, v_execution_ids, v_block_ids, v_revision_ids);
        execution_row.actor := p_actor;
        execution_row.timeout_seconds := p_timeout_seconds;
        execution_row.chain := case when p_stop_on_error then p_run_id end;
        for cell_number in 1 .. cardinality(v_execution_ids) loop
            execution_row.id := v_execution_ids[cell_number];
            execution_row.revision_id := v_revision_ids[cell_number];
            execution_row.code := get_runnable_code(execution_row.revision_id);
            execution_row.options := nullif(
                variable_options - case when cell_number > 1 then '{bind}' else '{}' end::text[]
                    - case when cell_number < cardinality(v_execution_ids) then '{capture,inputs}'
                        else '{}' end::text[],
                '{}');
            session_row := queue_execution(session_row, execution_row, null);
        end loop;
        perform save_session(session_row);
    end if;
    return (
        select json_build_object(
            'id', run.id,
            'session', session.name,
            'executions', run.executions,
            'cursor', run.session_id || ':' || run.after_event)
        from runs run join sessions session on session.id = run.session_id
        where run.id = coalesce(replayed_id, p_run_id));
end $$;

-- Extends submit_execution to a request that names a revision or variables. A revision can run in any session that is
-- visible to the caller, but its block shows the result only if that is the notebook's own session.
create or replace function submit_linked_execution(
    p_workspace text, p_actor text, p_visibility_subject text, p_session_name text, p_execution_id uuid, p_code bytea,
    p_timeout_seconds double precision, p_generation int, p_options jsonb, p_idempotency_key text, p_fingerprint bytea,
    p_revision_id uuid, p_capture_names text[], p_input_names text[]
) returns uuid language plpgsql as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_execution_id);
    notebook_row notebooks;
    session_row sessions;
    execution_row executions;
begin
    if replayed_id is not null then
        return replayed_id;
    end if;
    select * into notebook_row from notebooks where id = (select notebook_id from revisions where id = p_revision_id)
        and workspace = p_workspace and can_see_notebook(owner, session_id, p_visibility_subject)
    for no key update;
    session_row := lock_session_by_name(p_workspace, p_session_name, p_visibility_subject);
    if p_revision_id is not null and notebook_row.id is null then
        perform raise_error('not_found', 'RevisionNotFound',
            format('There is no revision %s in this workspace.', p_revision_id));
    end if;
    execution_row.id := p_execution_id;
    execution_row.actor := p_actor;
    execution_row.revision_id := p_revision_id;
    execution_row.code := coalesce(p_code, get_runnable_code(p_revision_id));
    execution_row.timeout_seconds := p_timeout_seconds;
    execution_row.options := nullif(
        coalesce(p_options, '{}')
            || coalesce(build_variable_options(session_row, p_capture_names, p_input_names), '{}'),
        '{}');
    if session_row.id = notebook_row.session_id then
        session_row := link_block_executions(notebook_row, session_row, p_actor, array[p_execution_id],
            array(select block_id from revisions where id = p_revision_id), array[p_revision_id]);
    end if;
    perform save_session(queue_execution(session_row, execution_row, p_generation));
    return p_execution_id;
end $$;

-- A null p_block_id clears every block. An unfinished execution stays linked to its block, which shows its later
-- output.
-- tests/test_query_plans.py fails without enable_seqscan = off.
create or replace function clear_notebook_outputs(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_block_id text
) returns void language plpgsql set enable_seqscan = off set jit = off as $$
declare
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    session_row sessions := lock_notebook_session(notebook_row);
begin
    if p_block_id is not null then
        perform check_block_exists(notebook_row, p_block_id);
    end if;
    update blocks block set imported_with = null, cleared_through = coalesce(session_row.last_event, 0),
        execution_id = (select case when ended_at is null then id end from executions where id = block.execution_id)
    where notebook_id = notebook_row.id and id = coalesce(p_block_id, id)
        and coalesce(execution_id, imported_with) is not null;
    perform append_notebook_event(notebook_row, p_actor, 'cleared', jsonb_build_object('block_id', p_block_id));
end $$;
