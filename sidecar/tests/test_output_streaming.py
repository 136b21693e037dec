"""Output batching, the output limit, and resumption of event streams."""

import json
from urllib.parse import urlsplit

import psutil
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from harness.tcp_proxy import TcpProxy


@pytest.fixture
def run_cell(deployment, shared_session):
    return lambda code: deployment.client.run(shared_session, code)


def test_frequent_writes_are_batched_into_few_rows(deployment, run_cell):
    lines = run_cell("for n in range(100_000): print(n, flush=True)")
    progress_bar = run_cell("import tqdm\nfor _ in tqdm.trange(3000, mininterval=0, miniters=1): pass")

    assert lines.text == "".join(f"{n}\n" for n in range(100_000))
    assert "3000/3000" in progress_bar.text and progress_bar.text.count("%") == 1
    for execution in (lines, progress_bar):
        rows = deployment.run_sql("select from events where execution_id = $1 and kind = 'output'", execution.id)
        assert len(rows) < 15 + (execution.ended_at - execution.started_at).total_seconds()


@pytest.fixture(scope="module")
def low_limit_session(deployment):
    name = deployment.client.create_session(
        make_unique_name("s"), deployment.apply_profile(maxOutputBytes=1 << 20)
    ).name
    yield name
    deployment.client.delete_session(name)


def test_unbounded_output_keeps_head_and_tail_in_bounded_memory(deployment, low_limit_session, run_cell):
    kernel = psutil.Process(int(deployment.client.run(low_limit_session, "import os; os.getpid()").text))
    processes = [
        kernel,
        kernel.parent(),
        *(psutil.Process(service.process.pid) for service in deployment.apis[:1] + deployment.operators[:1]),
    ]
    deployment.client.run(low_limit_session, "for _ in range(10_000): print('x' * 999)")
    initial_rss, initial_written_bytes = (
        [process.memory_info().rss for process in processes],
        kernel.io_counters().write_chars,
    )

    execution = deployment.client.submit(
        low_limit_session, "print('head')\ntry:\n  while True: print('x' * 999)\nfinally: print('tail')"
    )
    wait_until(lambda: kernel.io_counters().write_chars - initial_written_bytes > 200 << 20, 120)
    assert run_cell("1").text == "1\n"
    assert (
        max(process.memory_info().rss - rss_before for process, rss_before in zip(processes, initial_rss, strict=True))
        < 30 << 20
    )
    deployment.client.cancel(execution.id)
    execution = deployment.client.wait(execution.id)

    head, note, tail, error = (output.get("text") or output["ename"] for output in execution.outputs)
    assert (execution.phase, execution.truncated, error) == ("Cancelled", True, "KeyboardInterrupt")
    assert (
        head.startswith("head\n") and "omitted" in note and tail.endswith("tail\n") and len(execution.text) <= 1 << 20
    )


def test_background_output_is_truncated_at_the_limit(deployment, low_limit_session):
    deployment.client.run(
        low_limit_session,
        "import subprocess; subprocess.Popen('until test -e go; do sleep 0.02; done; seq 400000', shell=True)",
    )
    deployment.client.files.write(low_limit_session, "go", "")

    def get_background_text():
        return "".join(record.output["text"] for record in deployment.client.background(low_limit_session))

    wait_until(lambda: get_background_text().endswith("is omitted.]\n"))
    assert get_background_text().startswith("1\n2\n") and len(get_background_text()) <= 1 << 20


def test_stalled_event_stream_does_not_block_execution_and_resumes_on_another_replica(deployment, session):
    path = f"/sessions/{session}/events"
    with deployment.http.stream("GET", path) as stalled_response:
        execution = deployment.client.run(session, "for n in range(16_000): print(f'{n:999}')")
        lines = stalled_response.iter_lines()
        cursor = [next(line for line in lines if line.startswith("id: "))[4:] for _ in range(3)][-1]
    last_event, event_numbers, text = deployment.client.get_session(session).last_event, [], ""
    with (
        deployment.run_api_replica() as other_replica,
        deployment.create_http_client(url=other_replica.url).stream(
            "GET", path, headers={"Last-Event-ID": cursor}
        ) as resumed_response,
    ):
        for line in resumed_response.iter_lines():
            if line.startswith("id: "):
                event_numbers.append(int(line.rpartition(":")[2]))
            elif line.startswith("data: "):
                text += json.loads(line[6:]).get("output", {}).get("text", "")
            elif not line and event_numbers[-1:] == [last_event]:
                break

    assert event_numbers == list(range(4, last_event + 1))
    assert text == execution.text == "".join(f"{n:999}\n" for n in range(16_000))


def test_sdk_resumes_a_stream_after_a_disconnect(deployment, shared_session):
    code = "import os, time\nprint(1)\nwhile not os.path.exists('disconnected'): time.sleep(0.02)\nprint(2)"
    with TcpProxy(urlsplit(deployment.url).port) as proxy:
        client, texts = deployment.create_client(url=f"http://127.0.0.1:{proxy.port}"), []
        for event in client.stream(client.submit(shared_session, code)):
            if event.kind == "output":
                texts.append(event.data["text"])
                proxy.block_connections()
                deployment.client.files.write(shared_session, "disconnected", "")
                proxy.unblock_connections()
    assert "".join(texts) == "1\n2\n"
