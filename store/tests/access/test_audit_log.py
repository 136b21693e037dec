"""The audit log: its entries, its immutability and its paging."""

import pytest
from store_helpers import ANN, create_code_notebook

from kernelyard_store.access import audit
from kernelyard_store.errors import ConstraintError
from kernelyard_store.models import Caller
from kernelyard_store.notebooks.runs import open_notebook_session


async def test_opening_another_users_notebook_session_audits_both_the_actor_and_the_owner(db, set_limits):
    await set_limits()
    await open_notebook_session(db, Caller("team", "lead", "admin"), (await create_code_notebook(db, ANN, 0)).id)
    [entry], _ = await audit.list_audit_entries(db, "team", None, 10, action="session.create")
    assert (entry.actor, entry.detail["owner"]) == ("lead", "ann")
    assert await db.fetch_value("select owner from sessions") == "ann"


@pytest.mark.parametrize("statement", ["update {} set actor = ''", "delete from {}", "truncate {}"])
async def test_the_audit_log_is_append_only(db, statement):
    await audit.append_audit_entry(db, ANN, action="session.pause", target="s")
    with pytest.raises(ConstraintError, match="only grow"):
        await db.fetch_rows(statement.format("audit_entries"))


async def test_paging_finds_a_matching_audit_entry_beyond_the_scan_limit(db):
    await audit.append_audit_entry(db, ANN, action="session.pause", target="s")
    await db.fetch_rows(
        "select append_audit_entry('team', 'bo', 'session.resume', 's', '{}') from generate_series(1, 20001)"
    )
    entries, cursor = await audit.list_audit_entries(db, "team", None, 10, actor="ann")
    assert entries == []
    entries, cursor = await audit.list_audit_entries(db, "team", cursor, 10, actor="ann")
    assert ([entry.action for entry in entries], cursor) == (["session.pause"], None)
