"""The current egress rules of each profile. They outlive a deleted profile for as long as its sandboxes exist."""

from typing import Any

from kernelyard_store.db.database import Database


async def upsert_egress_rules(db: Database, workspace: str, profile: str, *, rules: dict[str, Any]) -> None:
    await db.call_routine("upsert_egress_rules", workspace=workspace, profile=profile, rules=rules)


async def find_egress_rules(db: Database, workspace: str, profile: str) -> dict[str, Any] | None:
    query = "select rules from egress_rules where workspace = $1 and profile = $2"
    rules: dict[str, Any] | None = await db.fetch_value(query, workspace, profile)
    return rules


async def delete_unused_egress_rules(db: Database, workspace: str, profile: str) -> bool:
    """Returns False, and deletes nothing, while the profile or one of its sandboxes exists."""
    return bool(await db.call_routine("delete_unused_egress_rules", workspace=workspace, profile=profile))


async def is_profile_using_provider(db: Database, workspace: str, profile: str, *, provider: str) -> bool:
    """Returns whether the profile has `provider`, or still has sandboxes of it after being changed or deleted."""
    query = """select exists (select from profiles where workspace = $1 and name = $2 and provider = $3)
        or exists (select from sandboxes
            where gone_at is null and workspace = $1 and profile = $2 and spec->>'provider' = $3)"""
    return bool(await db.fetch_value(query, workspace, profile, provider))


async def list_profiles_with_rules(db: Database, workspaces: list[str]) -> list[tuple[str, str]]:
    """Returns the workspace and the name of each profile."""
    rows = await db.fetch_rows("select workspace, profile from egress_rules where workspace = any($1)", workspaces)
    return [(row["workspace"], row["profile"]) for row in rows]


async def build_proxy_table(db: Database) -> str:
    """Returns JSON for the egress proxy: each profile's allowed domains, and those profiles' sandboxes by address."""
    table: str = await db.fetch_value(
        """with allowlists as (
            select workspace, profile, rules->'domains' as domains from egress_rules where rules->'domains' <> '[]'
        ), sources as (
            -- If an address was reused, it belongs to the sandbox that started last. A sandbox runs no code before
            -- its address is recorded, so it cannot use the entry of its predecessor.
            select distinct on (address) btrim(substring(address from '^(.*):'), '[]') as host,
                workspace, profile, session_id
            -- An address of the form SCHEME/ID is outside the cluster, and never uses the proxy.
            from sandboxes where address not like '%/%' and gone_at is null
            order by address, released_at is null and failure_reason is null desc, started_at desc
        )
        select json_build_object(
            'domains', (select coalesce(json_object_agg(workspace || '/' || profile, domains), '{}') from allowlists),
            'sandboxes', (
                select coalesce(json_object_agg(host, json_strip_nulls(json_build_object(
                    'workspace', sources.workspace, 'profile', sources.profile,
                    'session', sessions.name, 'session_id', sessions.id))), '{}')
                from sources join allowlists using (workspace, profile)
                    left join sessions on sessions.id = sources.session_id)
        )::text"""
    )
    return table
