-- Proposals: content that is not a revision. A patch awaits a decision, and a draft preserves a stale write.

create or replace function add_proposal(
    notebook_row notebooks, p_actor text, p_kind text, p_proposal_id uuid, p_block_id text, p_base_revision_id uuid,
    p_content block_content, p_note text
) returns void language sql as $$
    insert into proposals (
        id, notebook_id, kind, block_id, base_revision_id, type, source, metadata, attachments, note, author)
    values (
        p_proposal_id, notebook_row.id, p_kind, p_block_id, p_base_revision_id, p_content.type, p_content.source,
        p_content.metadata, p_content.attachments, p_note, p_actor)
$$;

create or replace function discard_draft(
    p_workspace text, p_visibility_subject text, p_notebook_id uuid, p_draft_id uuid
) returns void language plpgsql as $$
begin
    perform lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    delete from proposals where id = p_draft_id;
end $$;

create or replace function propose_patch(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_block_id text,
    p_base_revision_id uuid, p_patch_id uuid, p_content block_content, p_note text, p_idempotency_key text,
    p_fingerprint bytea
) returns uuid language plpgsql as $$
declare
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_patch_id);
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
begin
    if replayed_id is null then
        perform add_proposal(
            notebook_row, p_actor, 'patch', p_patch_id, p_block_id, p_base_revision_id, p_content, p_note);
        perform append_notebook_event(
            notebook_row, p_actor, 'proposed', jsonb_build_object('block_id', p_block_id, 'patch_id', p_patch_id));
    end if;
    return coalesce(replayed_id, p_patch_id);
end $$;

-- p_state is accepted or rejected. p_base_revision_id is the revision to replace, and defaults to the patch's own base.
create or replace function decide_patch(
    p_workspace text, p_actor text, p_visibility_subject text, p_notebook_id uuid, p_patch_id uuid, p_state text,
    p_base_revision_id uuid
) returns void language plpgsql as $$
declare
    notebook_row notebooks := lock_notebook(p_workspace, p_visibility_subject, p_notebook_id);
    proposal_row proposals;
begin
    select * into strict proposal_row
    from proposals
    where id = p_patch_id and notebook_id = notebook_row.id and kind = 'patch';
    if proposal_row.state = p_state then
        return;
    elsif proposal_row.state <> 'open' then
        perform raise_error('conflict', 'PatchDecided',
            format('The patch was already %s. Propose a new one.', proposal_row.state));
    elsif p_state = 'accepted' then
        if get_head_revision(notebook_row, proposal_row.block_id)
            is distinct from coalesce(p_base_revision_id, proposal_row.base_revision_id)
        then
            perform raise_error('conflict', 'StaleRevision',
                format('Block "%s" has a newer revision than the base of the patch.', proposal_row.block_id));
        end if;
        proposal_row.revision_id := gen_random_uuid();
        perform revise_block(
            notebook_row, p_actor, proposal_row.block_id, proposal_row.revision_id,
            (proposal_row.type, proposal_row.source, proposal_row.metadata, proposal_row.attachments), 'patch');
    end if;
    update proposals set state = p_state, decided_by = p_actor, revision_id = proposal_row.revision_id
    where id = proposal_row.id;
    perform append_notebook_event(
        notebook_row, p_actor, p_state,
        jsonb_build_object('block_id', proposal_row.block_id, 'patch_id', proposal_row.id));
end $$;
