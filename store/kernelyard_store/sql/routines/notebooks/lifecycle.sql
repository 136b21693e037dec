-- Creates, updates and deletes notebooks. To avoid deadlocks, always lock a notebook before its session.

-- A notebook is visible to its owner, to admins, and to the subjects that its session is shared with.
create or replace function can_see_notebook(p_owner text, p_session_id uuid, p_visibility_subject text)
returns boolean language sql stable as $$
    select can_see_session(
        p_owner, coalesce((select shared_with from sessions where id = p_session_id), '{}'), p_visibility_subject)
$$;

create or replace function lock_notebook(p_workspace text, p_visibility_subject text, p_notebook_id uuid)
returns notebooks language plpgsql as $$
declare notebook_row notebooks;
begin
    select * into notebook_row
    from notebooks
    where id = p_notebook_id and workspace = p_workspace and can_see_notebook(owner, session_id, p_visibility_subject)
    for no key update;
    if not found then
        perform raise_error('not_found', 'NotebookNotFound',
            format('There is no notebook %s in this workspace.', p_notebook_id));
    end if;
    return notebook_row;
end $$;

-- All fields of the result are null if the notebook has no session, or if that was deleted.
create or replace function lock_notebook_session(notebook_row notebooks) returns sessions language sql as $$
    select * from sessions where id = notebook_row.session_id and deleted_at is null for no key update
$$;

-- Updates updated_at, and appends an event to the notebook's session, through which clients learn of the change.
create or replace function append_notebook_event(notebook_row notebooks, p_actor text, p_change text, p_detail jsonb)
returns void language plpgsql as $$
declare session_row sessions := lock_notebook_session(notebook_row);
begin
    update notebooks set updated_at = now() where id = notebook_row.id;
    if session_row.id is not null then
        perform save_session(
            append_event(
                session_row, 'notebook', null,
                (
                    p_detail || jsonb_build_object(
                        'id', notebook_row.id,
                        'change', p_change,
                        'actor', p_actor,
                        'structure_version', notebook_row.structure_version))::text));
    end if;
end $$;

-- The array parameters have one element for each block.
create or replace function create_notebook(
    p_workspace text, p_actor text, p_notebook_id uuid, p_title text, p_profile text, p_metadata text,
    p_block_ids text[], p_block_types text[], p_sources bytea[], p_block_metadata text[], p_attachments text[],
    p_imported_outputs text[], p_idempotency_key text, p_fingerprint bytea
) returns uuid language plpgsql as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_notebook_id);
begin
    if replayed_id is not null then
        return replayed_id;
    end if;
    if p_profile is not null then
        perform get_usable_profile(p_workspace, p_profile);
    end if;
    insert into notebooks (id, workspace, owner, title, profile, metadata, block_ids)
    values (p_notebook_id, p_workspace, p_actor, p_title, coalesce(p_profile, 'default'), p_metadata, p_block_ids);
    with saved as (
        insert into revisions
            (id, notebook_id, number, origin, author, block_id, type, source, metadata, attachments, imported)
        select gen_random_uuid(), p_notebook_id, 1, 'import', p_actor, cell.*
        from unnest(p_block_ids, p_block_types, p_sources, p_block_metadata, p_attachments, p_imported_outputs) cell
        returning id, block_id, imported is not null as has_outputs
    )
    insert into blocks (notebook_id, id, revision_id, imported_with)
    select p_notebook_id, block_id, id, case when has_outputs then id end from saved;
    return p_notebook_id;
end $$;

create or replace function check_structure_version(notebook_row notebooks, p_structure_version int)
returns void language plpgsql as $$
begin
    if notebook_row.structure_version <> p_structure_version then
        perform raise_error('conflict', 'StaleStructure',
            format(
                'The request has structure_version %s, but the notebook''s is %s.', p_structure_version,
                notebook_row.structure_version));
    end if;
end $$;

-- Writes the block order, title and metadata of notebook_row, and increments its structure_version.
create or replace function save_notebook_structure(notebook_row notebooks, p_actor text, p_change text, p_detail jsonb)
returns void language plpgsql as $$
begin
    notebook_row.structure_version := notebook_row.structure_version + 1;
    update notebooks set block_ids = notebook_row.block_ids, title = notebook_row.title,
        metadata = notebook_row.metadata, structure_version = notebook_row.structure_version
    where id = notebook_row.id;
    perform append_notebook_event(notebook_row, p_actor, p_change, p_detail);
end $$;

create or replace function update_notebook(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_structure_version int,
    p_title text, p_metadata text
) returns void language plpgsql as $$
declare notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
begin
    perform check_structure_version(notebook_row, p_structure_version);
    notebook_row.title := coalesce(p_title, notebook_row.title);
    notebook_row.metadata := coalesce(p_metadata, notebook_row.metadata);
    perform save_notebook_structure(notebook_row, p_actor, 'updated', '{}');
end $$;

create or replace function delete_notebook(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid
) returns void language plpgsql as $$
declare
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    session_row sessions := lock_notebook_session(notebook_row);
begin
    if notebook_row.owner <> p_visibility_subject then
        perform raise_error('permission_denied', 'NotOwner', 'Only its owner or an admin can delete a notebook.');
    end if;
    if session_row.id is not null then
        perform apply_session_action(p_workspace, p_actor, p_visibility_subject, session_row.name, 'delete');
    end if;
    delete from notebooks where id = notebook_row.id;
    perform append_audit_entry(p_workspace, p_actor, 'notebook.delete', notebook_row.id::text);
end $$;
