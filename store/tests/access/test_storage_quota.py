"""The storage quota, which covers output, published files, notebooks, variables and long code."""

import pytest
from store_helpers import ANN, BO, CY, KUBECTL, count_accepted, create_code_notebook, submit_cell

from kernelyard_store.access import audit
from kernelyard_store.errors import RequestError
from kernelyard_store.maintenance.retention import prune_history
from kernelyard_store.models import Caller, Idempotency
from kernelyard_store.notebooks.blocks import BlockRepository
from kernelyard_store.notebooks.lifecycle import delete_notebook, update_notebook
from kernelyard_store.outputs import publications
from kernelyard_store.sessions.lifecycle import apply_session_action, create_session
from kernelyard_store.variables.definitions import define_variable, delete_variable
from kernelyard_store.variables.values import retract_variable_value, set_variable_value


def publish_bytes(db, caller, session, content):
    return publications.publish_file(
        db,
        caller,
        session_id=session.id,
        generation=1,
        path="a.txt",
        media_type="text/plain",
        content=content,
        idempotency=Idempotency(),
    )


async def get_stored_bytes(db):
    return dict(await db.fetch_rows("select owner, sum(bytes)::bigint from output_totals group by owner"))


async def test_pruning_releases_output_quota(db, set_limits):
    await set_limits(user={"storedOutput": "1Mi"})
    for caller in (ANN, BO):
        await create_session(db, caller, caller.subject)
    await submit_cell(db, ANN, "ann")
    await db.fetch_rows("update executions set output_bytes = 1048576")
    with pytest.raises(RequestError, match="1048576 bytes of stored output"):
        await submit_cell(db, ANN, "ann")
    await apply_session_action(db, ANN, "ann", action="restart")
    await submit_cell(db, BO, "bo")
    assert await prune_history(db, "team", retention_seconds=0)
    await submit_cell(db, ANN, "ann")


async def test_pruning_deletes_background_artifacts_and_keeps_published_files(db, set_limits):
    await set_limits()
    session, _ = await create_session(db, ANN, "s")
    publication = await publish_bytes(db, ANN, session, b"kept")
    insert_statement = """insert into artifacts (id, session_id, media_type, size, sha256, sealed_at)
        values (gen_random_uuid(), $1, '', 2000000, '', now()), (gen_random_uuid(), $1, '', 3000000, '', null)"""
    await db.fetch_rows(insert_statement, session.id)
    await submit_cell(db, ANN, "s")
    await apply_session_action(db, ANN, "s", action="restart")
    await prune_history(db, "team", retention_seconds=0)
    assert (await db.fetch_value("select array_agg(id) from artifacts"), await get_stored_bytes(db)) == (
        [publication.id],
        {"ann": 4},
    )


async def test_concurrent_publications_stop_at_the_storage_quota(db, set_limits):
    await set_limits(user={"storedOutput": "1Mi"})
    sessions = [(await create_session(db, ANN))[0] for _ in range(8)]
    assert await count_accepted(
        ("accepted", publish_bytes(db, ANN, session, bytes(300_000))) for session in sessions
    ) == {"accepted": 3}


async def test_deleting_a_publication_releases_storage_quota_and_is_audited(db, set_limits):
    await set_limits(user={"storedOutput": "1Mi"})
    session, _ = await create_session(db, ANN, "s")
    await db.fetch_rows("update sessions set shared_with = '{bo,cy}'")
    for deleting_caller in (BO, Caller("team", "lead", "admin")):
        publication = await publish_bytes(db, BO, session, bytes(1 << 20))
        with pytest.raises(RequestError, match="Only its publisher"):
            await publications.delete_publication(db, CY, publication.id)
        await publications.delete_publication(db, deleting_caller, publication.id)
    entries, _ = await audit.list_audit_entries(db, "team", None, 10, action="artifact.delete")
    assert [entry.actor for entry in entries] == ["lead", "bo"]
    assert (await get_stored_bytes(db), await db.fetch_value("select count(*) from artifact_chunks")) == ({"ann": 0}, 0)


async def test_notebooks_count_against_the_storage_quota_until_they_are_deleted(db, set_limits):
    await set_limits(workspace={"storedOutput": "1Mi"})
    attempts = (("accepted", create_code_notebook(db, caller, 300_000)) for _ in range(3) for caller in (ANN, BO, CY))
    assert await count_accepted(attempts) == {"accepted": 3}
    for row in await db.fetch_rows("select id from notebooks"):
        await delete_notebook(db, KUBECTL, row["id"])

    notebook, idempotency, content = (
        await create_code_notebook(db, ANN, 0),
        Idempotency(),
        ("code", b"x" * 300_000, "{}", None),
    )
    blocks = await BlockRepository.open_notebook(db, ANN, notebook.id)
    [first_revision] = await blocks.list_revisions("a", None, 1)
    second_revision = await blocks.save_block(
        base=first_revision, content=content, origin="edit", idempotency=idempotency
    )
    await blocks.propose_patch(base=second_revision, content=content, note=None, idempotency=idempotency)
    with pytest.raises(RequestError, match="newer revision") as stale_error:
        await blocks.save_block(base=first_revision, content=content, origin="edit", idempotency=idempotency)
    with pytest.raises(RequestError, match="bytes of stored output"):
        await blocks.add_block(content, structure_version=1, index=None, idempotency=idempotency)
    with pytest.raises(RequestError, match="bytes of stored output"):
        await update_notebook(db, ANN, notebook.id, structure_version=1, title=None, metadata="x" * 300_000)
    await blocks.discard_draft(stale_error.value.details["draft_id"])
    await blocks.add_block(content, structure_version=1, index=None, idempotency=idempotency)
    await delete_notebook(db, ANN, notebook.id)
    assert set((await get_stored_bytes(db)).values()) == {0}


async def test_a_value_counts_against_the_subject_who_set_or_captured_it(db, set_limits):
    await set_limits(user={"storedOutput": "1Mi"})
    await define_variable(db, ANN, "v", sensitivity="normal", kernel_name="v", description="A description.")
    value = f'"{"x" * 60_000}"'
    attempts = (
        (caller.subject, set_variable_value(db, caller, "v", value_json=value, idempotency=Idempotency()))
        for caller in (ANN, BO) * 20
    )
    assert await count_accepted(attempts) == {"ann": 17, "bo": 17}
    await retract_variable_value(db, CY, "v", version=1, reason="Wrong.")
    for caller in (BO, CY):
        await create_session(db, caller, caller.subject)
        execution_id = await submit_cell(db, caller, caller.subject, "", capture_names=["v"])
        capture_statement = "select save_session(record_captures(sessions, $1, $2)) from sessions where name = $3"
        await db.fetch_rows(capture_statement, execution_id, {"v": {"json": value}}, caller.subject)
    rejected_capture, accepted_capture = await db.fetch_rows(
        "select error, version from captures order by version nulls first"
    )
    assert '"bo" is at the limit' in rejected_capture["error"] and accepted_capture["version"] == 35
    await delete_variable(db, ANN, "v")
    await apply_session_action(db, BO, "bo", action="delete")
    await apply_session_action(db, CY, "cy", action="delete")
    while await prune_history(db, "team", retention_seconds=0):
        pass
    assert await get_stored_bytes(db) == {"ann": 0, "bo": 0, "cy": 0}


async def test_long_code_counts_until_it_is_pruned(db, set_limits):
    await set_limits(user={"storedOutput": "1Mi"})
    await create_session(db, ANN, "s")
    await submit_cell(db, ANN, "s")
    assert await get_stored_bytes(db) == {}
    attempts = (("accepted", submit_cell(db, ANN, "s", "#" * 300_000)) for _ in range(5))
    assert await count_accepted(attempts) == {"accepted": 3}
    await apply_session_action(db, ANN, "s", action="restart")
    await prune_history(db, "team", retention_seconds=0)
    assert await get_stored_bytes(db) == {"ann": 0}
