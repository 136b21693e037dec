"""Replies and request bodies of 60 MB arrive whole, while the API and its workers use bounded memory."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from harness.builders.large_content import (
    DISPLAY_COUNT,
    LARGE_CELLS,
    OUTPUT_BYTES,
    list_worker_processes,
    measure_peak_memory,
    run_large_notebook,
)
from harness.builders.notebooks import build_code_cell, build_ipynb
from harness.polling import wait_until

pytestmark = pytest.mark.timeout(600)

MAX_MIB = 400
# An import parses its whole file.
MAX_IMPORT_MIB = 512
READER_COUNT = 50
OPEN_TRANSACTIONS = "select from pg_stat_activity where datname = current_database() and state = 'idle in transaction'"


@pytest.fixture(scope="module")
def notebook(deployment):
    created = run_large_notebook(deployment.client)
    yield created
    deployment.client.notebooks.delete(created.id)


@pytest.fixture(scope="module")
def api(deployment):
    with deployment.run_api_replica() as replica:
        yield replica


@pytest.fixture
def http(deployment, api, request):
    client = deployment.create_http_client(url=api.url)
    client.timeout = 300
    with measure_peak_memory(api.process.pid) as peak:
        yield client
    print(f"peak memory: {peak.mib} MiB")
    assert 0 < peak.mib < getattr(request, "param", MAX_MIB)


def hash_reply(reply):
    """Returns the body's SHA-256, without the keepalive spaces that precede a delayed body."""
    digest, has_started = hashlib.sha256(), False
    for chunk in reply.raise_for_status().iter_raw():
        digest.update(chunk := chunk if has_started else chunk.lstrip())
        has_started |= bool(chunk)
    return digest.hexdigest()


def open_readers(exit_stack, http, path, reader_count=READER_COUNT):
    return [exit_stack.enter_context(http.stream("GET", path)) for _ in range(reader_count)]


def assert_outputs(name, outputs):
    if name == "stream":
        assert ["".join(output["text"]) for output in outputs] == [("x" * 99 + "\n") * (OUTPUT_BYTES // 100)]
    elif name == "displays":
        assert [int("".join(output["data"]["text/plain"])) for output in outputs] == list(range(DISPLAY_COUNT))
    elif name == "overwritten":
        bar, line = outputs
        assert "".join(bar["data"]["text/plain"]) == "'100%'"
        assert "".join(line["text"]) == "done" + "z" * (OUTPUT_BYTES - 4) + "\n"
    elif "kernelyard" in outputs[0]["metadata"]:
        assert outputs[0]["metadata"]["kernelyard"]["artifacts"]["text/html"]["size"] == OUTPUT_BYTES
    else:
        assert outputs[0]["data"] == {"text/html": ["y" * 99 + "\n"] * (OUTPUT_BYTES // 100)}


@pytest.mark.parametrize(("name", "resumed_count"), [("stream", READER_COUNT), ("displays", 2), ("overwritten", 2)])
def test_stalled_readers_of_an_execution_block_no_request_and_receive_the_whole_body(
    deployment, http, notebook, name, resumed_count
):
    path = f"/executions/{notebook.executions[name]}"
    with ExitStack() as exit_stack:
        stalled_readers = open_readers(exit_stack, http, path)
        complete_response = http.get(path)
        assert_outputs(name, complete_response.json()["outputs"])
        assert not deployment.run_sql(OPEN_TRANSACTIONS)
        with ThreadPoolExecutor(4) as threads:
            digests = set(threads.map(hash_reply, stalled_readers[:resumed_count]))
    assert digests == {hashlib.sha256(complete_response.content.lstrip()).hexdigest()}


def test_notebook_view_and_export_contain_every_output(http, notebook):
    blocks = http.get(f"/notebooks/{notebook.id}").json()["blocks"]
    for name, block in zip(LARGE_CELLS, blocks, strict=False):
        assert_outputs(name, block["result"]["outputs"])
    cells = http.get(f"/notebooks/{notebook.id}/export").json()["cells"]
    for name, cell in zip(LARGE_CELLS, cells, strict=False):
        assert_outputs(name, cell["outputs"])
    assert (len(blocks), len(cells), cells[2]["outputs"][0]["metadata"]) == (5, 5, {})


def test_a_display_renders_from_a_large_notebook(http, notebook):
    assert int(http.get(f"/notebooks/{notebook.id}/blocks/c1/outputs/4321/rendered").text) == 4321
    oversized = http.get(f"/executions/{notebook.executions['stream']}/outputs/0/rendered")
    assert (oversized.status_code, "16 MiB" in oversized.text) == (422, True)


def test_stalled_readers_of_events_and_artifacts_use_bounded_memory(http, notebook):
    [output] = http.get(f"/executions/{notebook.executions['artifact']}").json()["outputs"]
    link = output["metadata"]["kernelyard"]["artifacts"]["text/html"]
    with ExitStack() as exit_stack:
        event_readers = open_readers(exit_stack, http, f"/sessions/{notebook.session}/events", 45)
        artifact_readers = open_readers(exit_stack, http, f"/artifacts/{link['id']}", 45)
        assert hash_reply(artifact_readers[0]) == link["sha256"]
        character_count = 0
        for line in event_readers[0].iter_lines():
            if line.startswith("data: "):
                character_count += len(json.loads(line[6:]).get("output", {}).get("text", ""))
            if notebook.executions["displays"] in line and character_count:
                break
        assert character_count == OUTPUT_BYTES


def test_a_stalled_reader_is_disconnected_only_when_its_disk_space_is_needed(deployment, notebook):
    with (
        deployment.run_api_replica(api_spool_bytes=str(100 << 20), api_stall_timeout="0.2") as replica,
        ExitStack() as exit_stack,
    ):
        http = deployment.create_http_client(url=replica.url)
        [stalled_reader] = open_readers(exit_stack, http, f"/executions/{notebook.executions['stream']}", 1)
        export = http.get(f"/notebooks/{notebook.id}/export", timeout=300)
        assert "content-length" not in export.headers
        assert export.content.startswith(b'{\n "cells": [\n  {\n') and export.content.endswith(b"\n}\n")
        with pytest.raises(httpx.RemoteProtocolError):
            stalled_reader.read()


@pytest.mark.parametrize("http", [MAX_IMPORT_MIB], indirect=True)
def test_concurrent_imports_are_stored_and_read_back_whole(deployment, http):
    text = "w" * OUTPUT_BYTES
    file = build_ipynb(
        build_code_cell("1", id="a", outputs=[{"output_type": "stream", "name": "stdout", "text": text}])
    )
    with ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda _: http.post("/notebooks/import", content=file), range(3)))
    paths = [f"/notebooks/{reply.raise_for_status().json()['id']}" for reply in replies]
    [revision] = http.get(f"{paths[0]}/blocks/a/revisions").json()["items"]
    assert revision["imported"]["outputs"][0]["text"] == text
    saved = http.put(f"{paths[0]}/blocks/a", json={"base_revision_id": revision["id"], "source": "2"})
    assert saved.json()["number"] == 2
    assert http.get(f"{paths[1]}/export").json()["cells"][0]["outputs"][0]["text"] == [text]
    assert http.get(paths[2]).json()["blocks"][0]["result"]["outputs"][0]["text"] == text
    for path in paths:
        http.delete(path)


def test_concurrent_publications_are_stored_whole(deployment, http, notebook):
    deployment.client.run(notebook.session, f"open('large', 'wb').truncate({OUTPUT_BYTES})")
    path = f"/sessions/{notebook.session}/publications"
    with ThreadPoolExecutor(3) as threads:
        replies = list(threads.map(lambda _: http.post(path, json={"path": "large"}).json(), range(3)))
    assert {reply["sha256"] for reply in replies} == {hashlib.sha256(bytes(OUTPUT_BYTES)).hexdigest()}


def test_concurrent_large_json_bodies_use_bounded_memory(http):
    body = json.dumps({"unknown": "v" * (6 << 20)})

    def post_body(_):
        return http.post("/sessions", content=body, headers={"Content-Type": "application/json"}).status_code

    with ThreadPoolExecutor(READER_COUNT) as threads:
        assert set(threads.map(post_body, range(READER_COUNT))) == {422}


def test_a_disconnected_reader_leaves_no_worker_or_transaction(deployment, api, http, notebook):
    with pytest.raises(httpx.ReadTimeout):
        http.get(f"/notebooks/{notebook.id}/export", timeout=0.5)
    wait_until(lambda: not list_worker_processes(api) and not deployment.run_sql(OPEN_TRANSACTIONS))
