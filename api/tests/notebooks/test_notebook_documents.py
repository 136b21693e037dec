"""Editing notebooks: structure, revisions, drafts, patches and visibility."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.builders.notebooks import build_ipynb
from harness.deployments.deployment import make_unique_name
from kernelyard import ApiError


@pytest.fixture
def notebooks(deployment):
    return deployment.client.notebooks


def catch_api_error(action, *args, **options):
    with pytest.raises(ApiError) as caught:
        action(*args, **options)
    return caught.value


def get_sources(notebooks, notebook):
    return [block.source for block in notebooks.get(notebook).blocks]


def test_blocks_are_added_moved_deleted_and_restored(notebooks):
    notebook = notebooks.create("Sales").id
    first = notebooks.add(notebook, 1, "a\x00").revision
    notebooks.add(notebook, 2, "b", type="markdown")
    assert notebooks.add(notebook, 3, "c", index=0).structure_version == 4
    assert get_sources(notebooks, notebook) == ["c", "a\x00", "b"]

    assert notebooks.move(notebook, 4, first.block_id, 2) == 5
    assert get_sources(notebooks, notebook) == ["c", "b", "a\x00"]
    assert catch_api_error(notebooks.move, notebook, 5, first.block_id, 3).reason == "InvalidIndex"
    assert notebooks.remove(notebook, 5, first.block_id) == 6
    assert get_sources(notebooks, notebook) == ["c", "b"]
    assert catch_api_error(notebooks.save, notebook, first.block_id, first.id, "late").reason == "BlockDeleted"

    notebooks.move(notebook, 6, first.block_id, 1)
    assert notebooks.update(notebook, 7, title="Costs").title == "Costs"
    page = notebooks.get(notebook)
    assert ([block.source for block in page.blocks], page.structure_version) == (["c", "a\x00", "b"], 8)
    assert page.session is None


def test_stale_structure_version_returns_the_current_one_and_saves_a_draft(notebooks):
    notebook = notebooks.import_ipynb(build_ipynb("a", "b")).id
    notebooks.move(notebook, 1, "c1", 0)

    for conflict in (
        catch_api_error(notebooks.move, notebook, 1, "c0", 0),
        catch_api_error(notebooks.remove, notebook, 1, "c0"),
    ):
        assert (conflict.status, conflict.problem["current"]) == (
            409,
            {"structure_version": 2, "block_ids": ["c1", "c0"]},
        )
    conflict = catch_api_error(notebooks.add, notebook, 1, "mine")
    assert [(draft.id, draft.source) for draft in notebooks.list_drafts(notebook)] == [
        (conflict.problem["draft_id"], "mine")
    ]
    notebooks.discard(notebook, conflict.problem["draft_id"])
    assert (notebooks.list_drafts(notebook), get_sources(notebooks, notebook)) == ([], ["b", "a"])


def test_one_concurrent_save_succeeds_and_the_others_become_drafts(deployment, notebooks):
    notebook = notebooks.import_ipynb(build_ipynb("start")).id
    base = notebooks.get(notebook).blocks[0].revision_id

    def save_source(text):
        return deployment.http.put(f"/notebooks/{notebook}/blocks/c0", json={"base_revision_id": base, "source": text})

    with ThreadPoolExecutor(6) as pool:
        replies = dict(zip("abcdef", pool.map(save_source, "abcdef"), strict=True))

    [winner] = [text for text, reply in replies.items() if reply.status_code == 200]
    for text in replies.keys() - {winner}:
        problem = replies[text].json()
        assert (problem["status"], problem["current"]["source"]) == (409, winner)
        assert deployment.http.get(f"/notebooks/{notebook}/drafts/{problem['draft_id']}").json()["source"] == text


def test_a_repeated_request_takes_effect_once(deployment, notebooks):
    notebook, key = notebooks.create().id, {"Idempotency-Key": make_unique_name()}
    first, repeated = (
        deployment.http.post(f"/notebooks/{notebook}/blocks", json={"structure_version": 1}, headers=key) for _ in "12"
    )
    assert (repeated.status_code, repeated.json()) == (201, first.json())
    assert notebooks.get(notebook).block_count == 1


def test_revisions_are_listed_revertible_and_immutable(deployment, notebooks):
    notebook = notebooks.create().id
    first = notebooks.add(notebook, 1, "one", metadata={"tags": ["t"]}).revision
    second = notebooks.save(notebook, first.block_id, first.id, "two")
    assert second.metadata == {"tags": ["t"]}
    assert notebooks.save(notebook, first.block_id, second.id, "two").id == second.id

    notebooks.revert(notebook, first.block_id, second.id, first.id)
    history = [
        (revision.number, revision.source, revision.origin)
        for revision in notebooks.list_revisions(notebook, first.block_id)
    ]
    assert history == [(3, "one", "revert"), (2, "two", "edit"), (1, "one", "edit")]
    with pytest.raises(Exception, match="a revision cannot change"):
        deployment.run_sql("update revisions set source = '' where id = $1", first.id)


def test_a_patch_changes_nothing_until_it_is_accepted(notebooks):
    notebook = notebooks.import_ipynb(build_ipynb("old")).id
    base = notebooks.get(notebook).blocks[0].revision_id
    accepted_patch, rejected_patch, stale_patch = (
        notebooks.propose(notebook, "c0", base, text, "why") for text in ("good", "bad", "late")
    )
    assert get_sources(notebooks, notebook) == ["old"]

    assert notebooks.reject(notebook, rejected_patch.id).state == "rejected"
    assert catch_api_error(notebooks.accept, notebook, rejected_patch.id).reason == "PatchDecided"
    head_revision_id = notebooks.accept(notebook, accepted_patch.id).revision_id
    assert notebooks.accept(notebook, accepted_patch.id).revision_id == head_revision_id
    assert catch_api_error(notebooks.accept, notebook, stale_patch.id).problem["current"]["source"] == "good"
    notebooks.accept(notebook, stale_patch.id, head_revision_id)
    assert get_sources(notebooks, notebook) == ["late"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'"metadata": {"tags": "one"}', "tags"),
        (b'"attachments": {}', "attachments"),
        (b'"source": "\\ud800"', "surrogate"),
        (b'"metadata": {"a": ' + b"[" * 300 + b"]" * 300 + b"}", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_content_that_could_not_be_exported_is_rejected(deployment, notebooks, content, cause):
    body, headers = b'{"structure_version": 1, %s}' % content, {"Content-Type": "application/json"}
    reply = deployment.http.post(f"/notebooks/{notebooks.create().id}/blocks", content=body, headers=headers)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


def test_notebook_is_visible_to_users_who_can_see_its_session(deployment, notebooks):
    member = make_unique_name("bob")
    ann, bob = (deployment.create_client(deployment.create_token(name)) for name in (make_unique_name("ann"), member))
    notebook = ann.notebooks.import_ipynb(build_ipynb("1")).id
    revision = ann.notebooks.get(notebook).blocks[0].revision_id
    for action in (bob.notebooks.get, bob.notebooks.export_ipynb, bob.notebooks.run, bob.notebooks.list_drafts):
        assert catch_api_error(action, notebook).reason == "NotebookNotFound"
    assert bob.notebooks.list_notebooks() == []

    session = notebooks.open_session(notebook)
    assert ann.notebooks.open_session(notebook).id == session.id
    deployment.run_sql("update sessions set shared_with = $2 where id = $1", session.id, [member])
    assert bob.notebooks.save(notebook, "c0", revision, "2").author == member
    assert catch_api_error(bob.notebooks.delete, notebook).status == 403

    ann.notebooks.delete(notebook)
    assert (
        catch_api_error(ann.notebooks.get, notebook).status
        == catch_api_error(ann.get_session, session.name).status
        == 404
    )
