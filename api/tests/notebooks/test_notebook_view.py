"""A view that is updated from events, as docs/notebooks.md describes, must equal a freshly read notebook page."""

import json

from harness.builders.notebooks import build_ipynb
from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard_store.outputs.resolution import resolve_outputs

WAIT_FOR_FILE_CODE = """import os, time
bar = display('0%', display_id=True)
print('working', end='\\r', flush=True)
while not os.path.exists('go'): time.sleep(0.02)
bar.update('100%')
print('finished')"""


def get_event_number(cursor):
    return int(cursor.rpartition(":")[2])


def get_page_cells(page):
    return [(block["source"], block["result"]["outputs"] if block["result"] else []) for block in page["blocks"]]


class EventDrivenView:
    def __init__(self, http, path):
        self.http, self.path, page = http, path, http.get(path).json()
        self.session, self.cursor, self.loaded_event_number = (
            page["session"],
            page["cursor"],
            get_event_number(page["cursor"]),
        )
        self.blocks = {block["id"]: block for block in page["blocks"]}
        self.order, self.records, self.running_execution_id = list(self.blocks), {}, None
        self.block_ids_by_execution = {entry["execution_id"]: entry["block_id"] for entry in page["queue"]}
        if page["queue"]:
            self.running_execution_id = page["queue"][0]["execution_id"]
            execution = self.blocks[self.block_ids_by_execution[self.running_execution_id]]["result"]["execution"]
            self.cursor = f"{execution['session_id']}:{execution['position']}"

    def apply_events_until(self, last_cursor):
        """Applies the events of one stream connection, up to and including `last_cursor`."""
        with self.http.stream(
            "GET", f"/sessions/{self.session}/events", headers={"Last-Event-ID": self.cursor}
        ) as response:
            for field, _, value in (line.partition(": ") for line in response.iter_lines()):
                if field == "id":
                    self.cursor = value
                elif field == "data":
                    event = json.loads(value)
                    if (
                        get_event_number(self.cursor) > self.loaded_event_number
                        or event["execution_id"] == self.running_execution_id
                    ):
                        self.apply_event(event)
                    if self.cursor == last_cursor:
                        return

    def apply_event(self, event):
        if "output" in event:
            self.records.setdefault(self.block_ids_by_execution[event["execution_id"]], []).append(event["output"])
        change = event.get("notebook", {})
        kind, block = change.get("change"), change.get("block_id")
        if kind in ("added", "saved"):
            revision = self.http.get(f"{self.path}/blocks/{block}/revisions/{change['revision_id']}").json()
            self.blocks.setdefault(block, {"result": None})["source"] = revision["source"]
        if kind in ("moved", "deleted"):
            self.order.remove(block)
        if kind in ("added", "moved"):
            self.order.insert(change["index"], block)
        if kind == "cleared":
            self.records[block] = []
        for queued in change.get("executions", ()):
            self.block_ids_by_execution[queued["execution_id"]], self.records[queued["block_id"]] = (
                queued["block_id"],
                [],
            )

    def get_cells(self):
        for block, records in self.records.items():
            self.blocks[block]["result"] = {"outputs": resolve_outputs(records)}
        return get_page_cells({"blocks": [self.blocks[block] for block in self.order]})


def test_view_updated_from_events_matches_the_page_after_edits_runs_and_a_kernel_crash(deployment):
    member = make_unique_name("friend")
    owner, http = (
        deployment.create_client(deployment.create_token(make_unique_name())),
        deployment.create_http_client(deployment.create_token(member)),
    )
    notebooks = owner.notebooks
    notebook = notebooks.import_ipynb(build_ipynb("6 * 7", WAIT_FOR_FILE_CODE, "os._exit(1)", "spare")).id
    session, path = notebooks.open_session(notebook).name, f"/notebooks/{notebook}"
    owner.share(session, [member])
    run = notebooks.run(notebook)
    wait_until(lambda: "working" in notebooks.get(notebook).blocks[1].result.text)
    view = EventDrivenView(http, path)

    def assert_view_matches_page():
        page = http.get(path).json()
        view.apply_events_until(page["cursor"])
        assert view.get_cells() == get_page_cells(page)
        return page

    owner.files.write(session, "go", "")
    owner.wait(run.executions[-1])
    page = assert_view_matches_page()
    assert [output.get("text") or output["data"] for output in view.get_cells()[1][1]] == [
        {"text/plain": "'100%'"},
        "finished\n",
    ]
    assert (page["session_state"]["reason"], page["blocks"][0]["result"]["marks"]) == (
        "KernelExited",
        ["OlderGeneration"],
    )

    notebooks.save(notebook, "c2", page["blocks"][2]["revision_id"], "print('fixed')")
    notebooks.remove(notebook, 1, "c3")
    notebooks.add(notebook, 2, "# Title", index=0, type="markdown")
    notebooks.move(notebook, 3, "c0", 3)
    notebooks.clear(notebook, "c1")
    rerun = owner.wait(http.post(f"{path}/run", json={"blocks": ["c2"]}).json()["executions"][0])
    assert_view_matches_page()
    assert (rerun.text, rerun.state_lost.reason) == ("fixed\n", "KernelExited")
    notebooks.delete(notebook)
