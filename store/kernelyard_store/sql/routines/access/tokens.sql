-- Creates, revokes and reinstates tokens. An advisory lock on the subject serializes these changes.

-- p_parent_id is the API token that authenticated the request. With an OIDC token it is null, and p_groups is set.
create or replace function create_personal_token(
    p_workspace text, p_subject text, p_role text, p_hash bytea, p_description text, p_expires_at timestamptz,
    p_parent_id uuid, p_groups text[], p_idempotency_key text, p_fingerprint bytea
) returns tokens language plpgsql as $$
declare
    v_token_id uuid := gen_random_uuid();
    replayed_id uuid := reserve_idempotency_key(p_workspace, p_subject, p_idempotency_key, p_fingerprint, v_token_id);
    token_row tokens;
begin
    if replayed_id is not null then
        perform raise_error('conflict', 'TokenAlreadyMade',
            format(
                'This Idempotency-Key already created token %s, whose secret cannot be shown again. Revoke it.',
                replayed_id));
    end if;
    perform pg_advisory_xact_lock(hashtext('tokens'), hashtext(p_subject));
    -- The row lock conflicts with the table lock of revoke_restored_tokens, so recovery cannot miss the new token.
    if p_parent_id is not null
        and not exists (select from tokens where id = p_parent_id and revoked_at is null for share)
    then
        perform raise_error('unauthenticated', 'InvalidToken',
            'The token is unknown, expired or revoked. Check it, or get a new one.');
    end if;
    -- An older OIDC token must not give the new token groups that the user has since lost.
    if not p_groups <@ (select groups from sign_ins where subject = p_subject) then
        perform raise_error('unauthenticated', 'OutdatedGroups',
            'This OIDC token names groups that your newest one does not. Sign in again, and use the new OIDC token.');
    end if;
    if (select count(*) from tokens where personal and subject = p_subject and revoked_at is null and expires_at > now()
        and workspaces = array[p_workspace]) >= 100
    then
        perform raise_error('limit_exceeded', 'QuotaExceeded',
            'You have 100 personal tokens in this workspace, which is the limit. Revoke one first.');
    end if;
    insert into tokens (id, hash, subject, role, workspaces, expires_at, description, personal, parent_id, groups)
    values (
        v_token_id, p_hash, p_subject, p_role, array[p_workspace], p_expires_at, p_description, true, p_parent_id,
        p_groups)
    returning * into token_row;
    perform audit_token(token_row, p_subject, 'token.create');
    return token_row;
end $$;

-- Also revokes the personal tokens that were created with this one. They have the same subject, so the advisory lock
-- waits for any that is being created. Returns whether the token exists.
create or replace function revoke_token(p_token_id uuid, p_actor text) returns boolean language plpgsql as $$
declare token_row tokens;
begin
    select * into token_row from tokens where id = p_token_id;
    if not found then
        return false;
    end if;
    perform increment_watermarks(token_row.workspaces);
    perform pg_advisory_xact_lock(hashtext('tokens'), hashtext(token_row.subject));
    delete from recovery_revocations where token_id in (select id from tokens where p_token_id in (id, parent_id));
    for token_row in
        update tokens set revoked_at = now() where p_token_id in (id, parent_id) and revoked_at is null returning *
    loop
        perform audit_token(token_row, p_actor, 'token.revoke');
    end loop;
    perform queue_notification('ky_access', '');
    return true;
end $$;

-- Reverses the revocation by recovery of all of p_token_ids, or raises an error and changes none.
create or replace function reinstate_tokens(p_token_ids uuid[]) returns void language plpgsql as $$
declare
    v_token_id uuid;
    token_row tokens;
begin
    -- Parents first, because a personal token requires its parent.
    for v_token_id in
        select id from unnest(p_token_ids) id left join tokens using (id) group by id, personal order by personal, id
    loop
        perform pg_advisory_xact_lock(hashtext('tokens'), hashtext(subject)) from tokens where id = v_token_id;
        delete from recovery_revocations where token_id = v_token_id;
        if not found then
            perform raise_error('conflict', 'NotRevokedByRecovery',
                format(
                    'Token %s was not revoked by recovery, so it cannot be reinstated. No token was changed.',
                    v_token_id));
        end if;
        update tokens set revoked_at = null where id = v_token_id returning * into token_row;
        if exists (select from tokens where id = token_row.parent_id and revoked_at is not null) then
            perform raise_error('conflict', 'ParentRevoked',
                format(
                    'Token %s was created with token %s, which is revoked. No token was changed.', v_token_id,
                    token_row.parent_id));
        end if;
        perform audit_token(token_row, 'kernelyard', 'token.reinstate');
    end loop;
end $$;
