-- Stores artifacts: large outputs that a sidecar uploads in chunks, and published files.

-- After the last chunk, verifies the artifact's SHA-256 and seals it.
create or replace function add_artifact_chunk(p_session_id uuid, p_artifact_id uuid, p_data bytea)
returns void language plpgsql as $$
declare artifact_row artifacts;
begin
    update artifacts set received = received + octet_length(p_data)
    where id = p_artifact_id and session_id = p_session_id and received + octet_length(p_data) <= size
    returning * into artifact_row;
    if not found then
        perform raise_protocol_violation(format('artifact %s is unknown, or a chunk exceeds its size', p_artifact_id));
    end if;
    insert into artifact_chunks values (artifact_row.id, artifact_row.received - octet_length(p_data), p_data);
    if artifact_row.received = artifact_row.size then
        if artifact_row.sha256 <> (select encode(sha256(string_agg(data, '' order by start)), 'hex')
                        from artifact_chunks where artifact_id = artifact_row.id) then
            perform raise_protocol_violation(format('artifact %s does not match its SHA-256', artifact_row.id));
        end if;
        update artifacts set sealed_at = now() where id = artifact_row.id;
    end if;
end $$;

-- Returns the id of the artifact.
create or replace function publish_file(
    p_workspace text, p_actor text, p_session_id uuid, p_generation int, p_path text, p_media_type text,
    p_content bytea, p_idempotency_key text, p_fingerprint bytea
) returns uuid language plpgsql as $$
declare
    chunk_bytes constant int := 524288;
    v_artifact_id uuid := gen_random_uuid();
    -- Computed before taking the session's lock, which blocks its executions.
    v_hash text := encode(sha256(p_content), 'hex');
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_actor, p_idempotency_key, p_fingerprint, v_artifact_id);
    session_row sessions;
begin
    if replayed_id is not null then
        return replayed_id;
    end if;
    session_row := lock_session(p_session_id);
    insert into artifacts (id, session_id, media_type, size, received, sha256, sealed_at)
    values (v_artifact_id, p_session_id, p_media_type, length(p_content), length(p_content), v_hash, now());
    insert into artifact_chunks
    select v_artifact_id, start, substring(p_content, start + 1, chunk_bytes)
    from generate_series(0, length(p_content) - 1, chunk_bytes) start;
    insert into publications
    select v_artifact_id, p_path, p_generation, sandbox.spec->>'image', p_actor, last_execution.id,
        last_execution.source_hash
    from generations generation join sandboxes sandbox on sandbox.id = generation.sandbox_id
    left join lateral (
        select id, source_hash
        from executions
        where session_id = p_session_id and started_at is not null order by position desc limit 1
    ) last_execution
        on true
    where generation.session_id = p_session_id and generation.number = p_generation;
    perform audit_session(
        session_row, p_actor, 'artifact.publish',
        jsonb_build_object('artifact_id', v_artifact_id, 'size', length(p_content)));
    perform flush_output_count(p_session_id);
    perform check_storage_quota(p_workspace, session_row.owner);
    return v_artifact_id;
end $$;

create or replace function delete_publication(p_actor text, p_artifact_id uuid) returns void language plpgsql as $$
declare artifact_row artifacts;
begin
    delete from artifacts where id = p_artifact_id returning * into artifact_row;
    if found then
        perform audit_session(
            session, p_actor, 'artifact.delete',
            jsonb_build_object('artifact_id', artifact_row.id, 'sha256', artifact_row.sha256))
        from sessions session
        where id = artifact_row.session_id;
    end if;
end $$;
