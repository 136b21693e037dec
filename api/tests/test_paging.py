"""Pagination of a notebook's blocks and of a long execution queue."""

from harness.builders.large_content import queue_cells
from harness.builders.notebooks import build_ipynb, run_notebook_to_end


def test_notebook_pages_concatenate_to_the_full_view(deployment):
    notebooks = deployment.client.notebooks
    cells = ("bar = display('old', display_id=True)", "print('text')", "bar.update('new')", "7")
    full_page = run_notebook_to_end(deployment.client, notebooks.import_ipynb(build_ipynb(*cells)).id)
    pages = [notebooks.get(full_page.id, offset=offset, limit=1) for offset in range(5)]

    assert [page.blocks for page in pages] == [*([block] for block in full_page.blocks), []]
    assert pages[0].blocks[0].result.outputs[0]["data"] == {"text/plain": "'new'"}
    assert {(page.block_count, page.structure_version) for page in pages} == {(4, 1)}
    notebooks.delete(full_page.id)


def test_queue_indexes_are_correct_on_every_page(deployment):
    session = queue_cells(deployment.client, 3, 90)
    path = f"/sessions/{session}/executions"
    first_page = deployment.http.get(path, params={"limit": 250}).json()
    last_page = deployment.http.get(path, params={"limit": 250, "cursor": first_page["next"]}).json()
    items = first_page["items"] + last_page["items"]

    assert (len(first_page["items"]), len(items), last_page["next"]) == (250, 272, None)
    expected = [f"It waits behind {index} in the session's queue." for index in range(270, 0, -1)]
    assert [item["message"] for item in items[:270]] == expected
    deployment.client.delete_session(session)
