-- Appends to the audit log.

-- p_action has the form "noun.verb", and p_target is usually a session's name. p_detail must not contain code or the
-- values of variables.
create or replace function append_audit_entry(
    p_workspace text, p_actor text, p_action text, p_target text, p_detail jsonb default '{}'
) returns void language plpgsql as $$
begin
    insert into audit_entries (workspace, actor, action, target, detail)
    values (p_workspace, p_actor, p_action, p_target, jsonb_strip_nulls(coalesce(p_detail, '{}')));
end $$;

-- Appends an entry whose target is the session.
create or replace function audit_session(session_row sessions, p_actor text, p_action text, p_detail jsonb default '{}')
returns void language plpgsql as $$
begin
    perform append_audit_entry(
        session_row.workspace, p_actor, p_action, session_row.name,
        p_detail || jsonb_build_object('session_id', session_row.id));
end $$;

-- Trigger function. A trigger writes this entry so that no code path can queue an execution without one.
create or replace function audit_execution() returns trigger language plpgsql as $$
begin
    insert into audit_entries (workspace, actor, action, target, detail)
    select workspace, new.actor, 'execution.submit', name, jsonb_build_object(
        'session_id', id, 'execution_id', new.id, 'generation', new.generation, 'source_hash', new.source_hash)
    from sessions where id = new.session_id;
    return null;
end $$;

-- Trigger function that records the opening and the end of each generation.
create or replace function audit_generation() returns trigger language plpgsql as $$
begin
    perform audit_session(
        session, 'kernelyard', case when new.ended_at is null then 'generation.open' else 'generation.end' end,
        jsonb_build_object('generation', new.number, 'reason', new.reason))
    from sessions session
    where id = new.session_id;
    return null;
end $$;

-- Appends an entry to each of the token's workspaces. Tokens that are not personal are managed with direct database
-- access, which identifies no user, so p_actor is then 'kernelyard'.
create or replace function audit_token(token_row tokens, p_actor text, p_action text) returns void language sql as $$
    select append_audit_entry(workspace, p_actor, p_action, token_row.subject,
        jsonb_build_object('token_id', token_row.id, 'role', token_row.role, 'expires_at', token_row.expires_at))
    from unnest(token_row.workspaces) workspace
$$;
