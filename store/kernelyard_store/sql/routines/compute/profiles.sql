-- The database's copies of RuntimeProfile resources, and their egress rules.

create or replace function upsert_profile(p_profile jsonb) returns void language sql as $$
    insert into profiles select * from jsonb_populate_record(null::profiles, p_profile)
    on conflict (workspace, name) do update set
        spec = excluded.spec, sandbox_hash = excluded.sandbox_hash, provider = excluded.provider,
        ephemeral = excluded.ephemeral, warm_pool = excluded.warm_pool, idle_timeout = excluded.idle_timeout,
        max_idle_timeout = excluded.max_idle_timeout, max_lifetime = excluded.max_lifetime,
        start_timeout = excluded.start_timeout, refusal_reason = excluded.refusal_reason,
        refusal_message = excluded.refusal_message
    where profiles is distinct from excluded;
    select fail_unverified_sandbox(sandbox)
    from sandboxes sandbox
    where gone_at is null and released_at is null and workspace = p_profile->>'workspace'
        and profile = p_profile->>'name' and spec->'egress'->'unrestricted' = 'true'
    order by session_id;
$$;

create or replace function delete_profile(p_workspace text, p_name text) returns void language sql as $$
    delete from profiles where workspace = p_workspace and name = p_name
$$;

create or replace function upsert_egress_rules(p_workspace text, p_profile text, p_rules jsonb)
returns void language sql as $$
    insert into egress_rules values (p_workspace, p_profile, p_rules)
    on conflict (workspace, profile) do update set rules = excluded.rules where egress_rules.rules <> excluded.rules
$$;

-- Returns false, and deletes nothing, while the profile or one of its sandboxes exists.
create or replace function delete_unused_egress_rules(p_workspace text, p_profile text)
returns boolean language plpgsql as $$
begin
    if exists (select from profiles where workspace = p_workspace and name = p_profile)
        or exists (select from sandboxes where gone_at is null and workspace = p_workspace and profile = p_profile)
    then
        return false;
    end if;
    delete from egress_rules where workspace = p_workspace and profile = p_profile;
    return true;
end $$;
