-- OIDC sign-ins, which keep personal tokens valid and update their groups.

-- Returns the members of p_groups that have a role in p_workspace. p_policy_groups maps each workspace to the groups
-- that have a role in it.
create or replace function filter_workspace_groups(p_groups text[], p_policy_groups jsonb, p_workspace text)
returns text[] language sql immutable as $$
    select array(select name from unnest(p_groups) name where p_policy_groups->p_workspace ? name order by name)
$$;

-- Returns sign_in_row with the claims of the newer OIDC token. If neither is newer, only their common groups remain.
create or replace function merge_sign_in(
    sign_in_row sign_ins, p_groups text[], p_issued_at double precision, p_expires_at double precision
) returns sign_ins language plpgsql immutable as $$
declare
    newer_by double precision := coalesce(
        p_issued_at - sign_in_row.issued_at, p_expires_at - sign_in_row.expires_at, 1);
begin
    if newer_by > 0 or (newer_by = 0 and sign_in_row.groups is null) then
        sign_in_row.groups := p_groups;
        sign_in_row.issued_at := p_issued_at;
        sign_in_row.expires_at := p_expires_at;
    elsif newer_by = 0 then
        sign_in_row.groups := array(select name from unnest(sign_in_row.groups) name where name = any (p_groups));
    end if;
    return sign_in_row;
end $$;

-- Returns whether the groups of any token changed. It writes nothing if the claims are not newer than the stored ones
-- and the last sign-in was recorded less than p_refresh_seconds ago.
create or replace function record_sign_in(
    p_subject text, p_groups text[], p_issued_at double precision, p_expires_at double precision,
    p_policy_groups jsonb, p_refresh_seconds double precision
) returns boolean language plpgsql as $$
declare sign_in_row sign_ins;
begin
    select * into sign_in_row from sign_ins where subject = p_subject;
    if sign_in_row.signed_in_at > now() - make_interval(secs => p_refresh_seconds)
        and sign_in_row is not distinct from merge_sign_in(sign_in_row, p_groups, p_issued_at, p_expires_at)
    then
        return false;
    end if;

    perform pg_advisory_xact_lock(hashtext('tokens'), hashtext(p_subject));
    select * into sign_in_row from sign_ins where subject = p_subject;
    sign_in_row := merge_sign_in(sign_in_row, p_groups, p_issued_at, p_expires_at);
    insert into sign_ins (subject, groups, issued_at, expires_at)
    values (p_subject, sign_in_row.groups, sign_in_row.issued_at, sign_in_row.expires_at)
    on conflict (subject) do update set signed_in_at = now(), groups = excluded.groups,
        issued_at = excluded.issued_at, expires_at = excluded.expires_at;

    update tokens set groups = filter_workspace_groups(sign_in_row.groups, p_policy_groups, workspaces[1])
    where personal and subject = p_subject and revoked_at is null and expires_at > now()
        and sign_in_row.groups is not null
        and groups <> filter_workspace_groups(sign_in_row.groups, p_policy_groups, workspaces[1]);
    if not found then
        return false;
    end if;
    perform queue_notification('ky_access', '');
    return true;
end $$;
