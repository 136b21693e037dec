-- Reads the state of a notebook at one instant.

create or replace function build_notebook_summary(notebook_row notebooks) returns json language sql stable as $$
    select json_build_object(
        'id', notebook_row.id,
        'title', notebook_row.title,
        'owner', notebook_row.owner,
        'profile', notebook_row.profile,
        'structure_version', notebook_row.structure_version,
        'block_count', cardinality(notebook_row.block_ids),
        'created_at', notebook_row.created_at,
        'updated_at', notebook_row.updated_at,
        'session', (select name from sessions where id = notebook_row.session_id and deleted_at is null))
$$;

-- Returns a row for each block, with the notebook's own fields in the header of the first. The rows contain ids and
-- sizes but no content, and change whenever the content does.
-- One import can make a cached plan's statistics obsolete. enable_seqscan = off and each `limit 1` force index lookups,
-- so that the cost stays linear, as tests/test_query_plans.py checks.
create or replace function list_notebook_blocks(p_workspace text, p_visibility_subject text, p_notebook_id uuid)
returns table (
    header json, id text, revision_id text, number int, type text, source_hash text, output_revision_id text,
    output_source_hash text, imported_revision_id text, execution_json text, first_event bigint, last_event bigint,
    content_bytes bigint, output_bytes bigint, row_version text
) language sql stable set enable_seqscan = off set jit = off as $$
    with notebook as materialized (
        select *, xmin::text as row_version
        from notebooks
        where id = p_notebook_id and workspace = p_workspace
            and can_see_notebook(owner, session_id, p_visibility_subject))
    select case when coalesce(ordered.ordinal, 1) = 1
        then json_build_object(
            'notebook', (
                select build_notebook_summary(summarized) from notebooks summarized where summarized.id = notebook.id),
            'row_version', notebook.row_version,
            'session', (
                select fields
                from (
                    select id, name, phase, reason, message, paused, generation, worker_id is not null as live, cull_at,
                        id || ':' || last_event as cursor
                    from sessions
                    where id = notebook.session_id and deleted_at is null) fields),
            'queue', array(
                select fields
                from (
                    select id as execution_id, phase, revision_id,
                        (select case when notebook_id = notebook.id then block_id end
                         from revisions where id = revision_id) as block_id
                    from executions
                    where session_id = notebook.session_id and ended_at is null order by position) fields)) end,
        ordered.id, revision.id::text, revision.number, revision.type, revision.source_hash,
        coalesce(execution.revision_id, import_revision.id)::text,
        coalesce(execution.source_hash, import_revision.source_hash), import_revision.id::text,
        case when execution.id is not null
            then json_build_object(
                'id', execution.id,
                'session_id', execution.session_id,
                'generation', execution.generation,
                'position', execution.position,
                'phase', execution.phase,
                'reason', execution.reason,
                'message', execution.message,
                'execution_count', execution.execution_count,
                'truncated', execution.truncated,
                'state_lost', execution.state_lost,
                'started_at', execution.started_at,
                'ended_at', execution.ended_at)::text end,
        case when execution.first_event is not null then greatest(execution.first_event, block.cleared_through + 1) end,
        coalesce(execution.last_event, 9223372036854775807),
        octet_length(revision.source)::bigint + octet_length(revision.metadata)
            + coalesce(octet_length(revision.attachments), 0) + coalesce(octet_length(import_revision.imported), 0),
        coalesce(execution.output_bytes, 0), execution.xmin::text
    from notebook
    left join lateral unnest(notebook.block_ids) with ordinality ordered (id, ordinal) on true
    left join lateral (select * from blocks where notebook_id = notebook.id and id = ordered.id limit 1) block on true
    left join lateral (select * from revisions where id = block.revision_id limit 1) revision on true
    left join lateral (
        select * from revisions where id = block.imported_with and revision.type = 'code' limit 1
    ) import_revision on true
    left join lateral (
        select *, xmin from executions where id = block.execution_id and revision.type = 'code' limit 1
    ) execution on true
    order by ordered.ordinal
$$;
