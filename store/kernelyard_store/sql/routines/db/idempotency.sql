-- Idempotency keys, which make a repeated request return the result of the first.

-- If the key was used before, returns the id of the object that the first request created. Otherwise reserves the key
-- for p_result_id and returns null.
create or replace function reserve_idempotency_key(
    p_workspace text, p_actor text, p_idempotency_key text, p_fingerprint bytea, p_result_id uuid
) returns uuid language plpgsql as $$
declare key_row idempotency_keys;
begin
    if p_idempotency_key is null then
        return null;
    end if;
    insert into idempotency_keys (workspace, actor, key, fingerprint, result)
    values (p_workspace, p_actor, p_idempotency_key, p_fingerprint, p_result_id) on conflict do nothing;
    if found then
        return null;
    end if;
    select * into key_row
    from idempotency_keys
    where workspace = p_workspace and actor = p_actor and key = p_idempotency_key;
    if key_row.fingerprint <> p_fingerprint then
        perform raise_error('invalid_request', 'IdempotencyKeyReused',
            'This Idempotency-Key was used for a different request. Send a new key with each new request.');
    end if;
    return key_row.result;
end $$;
