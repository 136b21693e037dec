"""How sign-ins and recovery affect the validity of tokens."""

from datetime import UTC, datetime, timedelta

import pytest

from kernelyard_store.access import sign_ins, tokens
from kernelyard_store.access.sign_ins import SignIn
from kernelyard_store.db.routines import read_sql_scripts
from kernelyard_store.errors import RequestError
from kernelyard_store.maintenance import recovery
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.policies import WorkspacePolicy


@pytest.fixture
def record_sign_in(db, store_settings):
    store_settings.workspace_policies = {"a": WorkspacePolicy(groups={"admin": {"leads"}, "member": {"staff"}})}

    async def record_claims(groups, issued_at, expires_at=1000):
        await sign_ins.record_sign_in(db, SignIn("pat", groups, issued_at, expires_at), settings=store_settings)
        return await db.fetch_value("select groups from tokens")

    return record_claims


async def create_personal_token(db, role_source):
    expires_at = datetime.now(UTC) + timedelta(days=30)
    return await tokens.create_personal_token(
        db,
        Caller("a", "pat", "admin"),
        description="",
        expires_at=expires_at,
        role_source=role_source,
        idempotency=Idempotency(),
    )


async def test_a_repeated_sign_in_writes_nothing(db, record_sign_in):
    await record_sign_in(["staff"], 10)
    row_version = await db.fetch_value("select xmin::text from sign_ins")
    await record_sign_in(["staff"], 10)
    await record_sign_in(["leads"], 9)

    assert await db.fetch_value("select xmin::text from sign_ins") == row_version


async def test_sign_ins_are_ordered_by_issue_time_or_else_expiry_and_a_tie_only_removes_groups(db, record_sign_in):
    await create_personal_token(db, ["leads", "staff"])

    assert await record_sign_in(["leads", "staff", "unrelated"], 10) == ["leads", "staff"]
    assert await record_sign_in(["staff"], 10) == ["staff"]
    assert await record_sign_in(["leads", "staff"], 10) == ["staff"]
    assert await record_sign_in(["leads"], None, expires_at=999) == ["staff"]
    assert await record_sign_in(["leads"], None, expires_at=1001) == ["leads"]


async def test_the_migration_counts_as_a_sign_in_for_existing_tokens(db):
    _, secret = await create_personal_token(db, ["staff"])
    await db.fetch_rows("update tokens set created_at = now() - interval '20 days'")
    await db.fetch_rows("drop table sign_ins, recovery_revocations cascade")
    migration = read_sql_scripts("migrations")["0013_token_validity.sql"]
    await db.fetch_rows(f"do $migration$ begin {migration} end $migration$")

    assert await sign_ins.has_recent_sign_in(db, await tokens.find_valid_token(db, secret), 7 * 86400)


async def test_a_detected_rewind_revokes_every_token_that_no_other_watermark_covers(db):
    workspace_lists = (["a"], ["a", "b"], ["unmonitored"], ["b"])
    secrets = [
        (await tokens.create_token(db, "ci", role="member", workspaces=workspaces))[1] for workspaces in workspace_lists
    ]

    assert (
        await recovery.check_watermark(db, "a", known_mark=1, should_advance=False, monitored_workspaces=["a", "b"])
    )[1]
    assert [bool(await tokens.find_valid_token(db, secret)) for secret in secrets] == [False, False, False, True]


async def test_a_rewind_that_loses_only_a_revocation_is_detected(db):
    token, secret = await tokens.create_token(db, "ci", role="member", workspaces=["a"])
    backup_mark, _ = await recovery.check_watermark(
        db, "a", known_mark=0, should_advance=True, monitored_workspaces=["a"]
    )
    await tokens.revoke_token(db, token.id)
    known_mark, _ = await recovery.check_watermark(
        db, "a", known_mark=backup_mark, should_advance=False, monitored_workspaces=["a"]
    )
    await db.fetch_rows(
        "with restored as (update tokens set revoked_at = null) update watermarks set mark = $1", backup_mark
    )

    assert (
        await recovery.check_watermark(db, "a", known_mark=known_mark, should_advance=False, monitored_workspaces=["a"])
    )[1]
    assert not await tokens.find_valid_token(db, secret)


async def test_only_a_revocation_by_recovery_can_be_reversed(db):
    (parent, _), (revoked_before, _), (revoked_after, _) = [
        await tokens.create_token(db, "pat", role="admin", workspaces=["a"]) for _ in range(3)
    ]
    child, child_secret = await create_personal_token(db, parent.id)
    await tokens.revoke_token(db, revoked_before.id)
    steps = await recovery.recover_database(db)
    await tokens.revoke_token(db, revoked_after.id)
    assert {step.name for step in steps} == {str(token.id) for token in (parent, revoked_after, child)}

    for token in (revoked_before, revoked_after):
        with pytest.raises(RequestError, match="not revoked by recovery"):
            await tokens.reinstate_tokens(db, [parent.id, token.id])
    with pytest.raises(RequestError, match="which is revoked"):
        await tokens.reinstate_tokens(db, [child.id])
    await tokens.reinstate_tokens(db, [child.id, parent.id])
    assert await tokens.find_valid_token(db, child_secret)
