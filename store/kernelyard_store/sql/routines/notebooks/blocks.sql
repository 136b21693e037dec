-- Adds, moves, deletes and saves blocks.
-- A write with content returns the id of the new revision. If the write is stale, it returns the id of a draft instead.

create or replace function check_block_exists(notebook_row notebooks, p_block_id text)
returns void language plpgsql as $$
begin
    if not p_block_id = any (notebook_row.block_ids) then
        perform raise_error('not_found', 'BlockNotFound', format('The notebook has no block "%s".', p_block_id));
    end if;
end $$;

-- Returns the id of the block's current revision, or null if the block is deleted.
create or replace function get_head_revision(notebook_row notebooks, p_block_id text) returns uuid language sql as $$
    select revision_id
    from blocks
    where notebook_id = notebook_row.id and id = p_block_id and id = any (notebook_row.block_ids)
$$;

-- Returns p_block_ids with p_block_id inserted at the zero-based p_index, or at the end if that is null.
create or replace function insert_block_id(p_block_ids text[], p_block_id text, p_index int)
returns text[] language plpgsql as $$
declare block_count int := cardinality(p_block_ids);
begin
    if block_count >= 10000 then
        perform raise_error('too_large', 'TooManyBlocks',
            'The notebook is at the limit of 10,000 blocks. Split it into smaller notebooks.');
    elsif p_index > block_count then
        perform raise_error('invalid_request', 'InvalidIndex',
            format('index is %s, and must be from 0 to %s.', p_index, block_count));
    end if;
    return p_block_ids[:coalesce(p_index, block_count)] || p_block_id
        || p_block_ids[coalesce(p_index, block_count) + 1:];
end $$;

create or replace function add_revision(
    notebook_row notebooks, p_actor text, p_block_id text, p_revision_id uuid, p_content block_content, p_origin text
) returns void language sql as $$
    insert into revisions (id, notebook_id, block_id, number, type, source, metadata, attachments, origin, author)
    values (
        p_revision_id, notebook_row.id, p_block_id,
        1
            + coalesce(
                (select max(number) from revisions where notebook_id = notebook_row.id and block_id = p_block_id), 0),
        p_content.type, p_content.source, p_content.metadata, p_content.attachments, p_origin, p_actor);
    insert into blocks (notebook_id, id, revision_id) values (notebook_row.id, p_block_id, p_revision_id)
    on conflict (notebook_id, id) do update set revision_id = p_revision_id;
$$;

create or replace function revise_block(
    notebook_row notebooks, p_actor text, p_block_id text, p_revision_id uuid, p_content block_content, p_origin text
) returns void language plpgsql as $$
begin
    perform add_revision(notebook_row, p_actor, p_block_id, p_revision_id, p_content, p_origin);
    perform append_notebook_event(
        notebook_row, p_actor, 'saved', jsonb_build_object('block_id', p_block_id, 'revision_id', p_revision_id));
end $$;

create or replace function add_block(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_structure_version int,
    p_index int, p_content_id uuid, p_content block_content, p_idempotency_key text, p_fingerprint bytea
) returns uuid language plpgsql as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_content_id);
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    v_block_id text := gen_random_uuid();
begin
    if replayed_id is not null then
        return replayed_id;
    elsif notebook_row.structure_version <> p_structure_version then
        perform add_proposal(notebook_row, p_actor, 'draft', p_content_id, null, null, p_content, null);
        return p_content_id;
    end if;
    notebook_row.block_ids := insert_block_id(notebook_row.block_ids, v_block_id, p_index);
    perform add_revision(notebook_row, p_actor, v_block_id, p_content_id, p_content, 'edit');
    perform save_notebook_structure(
        notebook_row, p_actor, 'added',
        jsonb_build_object(
            'block_id', v_block_id,
            'revision_id', p_content_id,
            'index', array_position(notebook_row.block_ids, v_block_id) - 1));
    return p_content_id;
end $$;

-- Moving a deleted block restores it.
create or replace function move_block(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_structure_version int,
    p_block_id text, p_index int
) returns void language plpgsql as $$
declare notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
begin
    perform check_structure_version(notebook_row, p_structure_version);
    if not exists (select from blocks where notebook_id = notebook_row.id and id = p_block_id) then
        perform check_block_exists(notebook_row, p_block_id);
    end if;
    notebook_row.block_ids := insert_block_id(array_remove(notebook_row.block_ids, p_block_id), p_block_id, p_index);
    perform save_notebook_structure(
        notebook_row, p_actor, 'moved', jsonb_build_object('block_id', p_block_id, 'index', p_index));
end $$;

create or replace function delete_block(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_structure_version int,
    p_block_id text
) returns void language plpgsql as $$
declare notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
begin
    perform check_structure_version(notebook_row, p_structure_version);
    perform check_block_exists(notebook_row, p_block_id);
    notebook_row.block_ids := array_remove(notebook_row.block_ids, p_block_id);
    perform save_notebook_structure(notebook_row, p_actor, 'deleted', jsonb_build_object('block_id', p_block_id));
end $$;

-- Unchanged content creates no revision, so that an autosave does not mark the block's outputs as stale.
create or replace function save_block(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_block_id text,
    p_base_revision_id uuid, p_content_id uuid, p_content block_content, p_origin text, p_idempotency_key text,
    p_fingerprint bytea
) returns uuid language plpgsql as $$
declare
    is_unchanged boolean := exists (
        select from revisions
        where id = p_base_revision_id and (type, source, metadata, attachments)::block_content = p_content);
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_content_id);
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
begin
    if replayed_id is not null then
        return replayed_id;
    elsif get_head_revision(notebook_row, p_block_id) is distinct from p_base_revision_id then
        perform add_proposal(
            notebook_row, p_actor, 'draft', p_content_id, p_block_id, p_base_revision_id, p_content, null);
    elsif is_unchanged then
        update idempotency_keys set result = p_base_revision_id
        where workspace = p_workspace and actor = p_actor and key = p_idempotency_key;
        return p_base_revision_id;
    else
        perform revise_block(notebook_row, p_actor, p_block_id, p_content_id, p_content, p_origin);
    end if;
    return p_content_id;
end $$;
