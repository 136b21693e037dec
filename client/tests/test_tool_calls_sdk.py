"""A cell's calls to functions in the client."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.deployments.deployment import make_unique_name
from harness.injected_errors import inject_sql_error
from harness.polling import wait_until
from kernelyard import ApiError


@pytest.fixture(scope="module")
def kernel(deployment):
    with deployment.client.scratch() as shared_kernel:
        yield shared_kernel


def test_internal_error_in_a_tool_call_raises_from_eval_and_cancels_the_cell(deployment, kernel):
    with (
        inject_sql_error(deployment.database_url, "tool_calls", "update", "new.answer is not null"),
        pytest.raises(ApiError) as caught,
    ):
        kernel.eval("tool('one')", tools={"one": lambda args: 1})

    assert caught.value.reason == "InternalError"
    assert deployment.client.wait(deployment.client.list_executions(kernel.name)[0].id).phase == "Cancelled"


def test_undeclared_tools_and_handler_errors_raise_in_the_cell(kernel):
    tools = {"broken": lambda args: args["missing"], "big": lambda args: "x" * 2**21, "odd": lambda args: object()}

    async def raise_cancelled(args):
        raise asyncio.CancelledError

    def get_tool_error(call):
        return kernel.eval(f"try: {call}\nexcept ToolError as error: print(error)", tools=tools).text

    assert (
        get_tool_error("tool('other')")
        == 'The tool "other" was not declared for this execution. Declared: broken, big, odd.'
    )
    assert get_tool_error("tool('broken', {})") == "KeyError: 'missing'"
    assert "at most 1 MiB" in get_tool_error("tool('big')")
    assert "unsupported" in get_tool_error("tool('odd')")
    assert "under 1 MiB" in get_tool_error("tool('broken', {'x': 'x' * 2**22})")
    assert "CancelledError" in kernel.eval("tool('abandoned')", tools={"abandoned": raise_cancelled}).text
    assert "Declared: none" in kernel.eval("tool('broken')").text
    with pytest.raises(TypeError, match="names to functions"):
        kernel.eval("1", tools=["broken"])


def test_tool_calls_from_several_threads_run_concurrently(kernel):
    barrier = threading.Barrier(8, timeout=60)

    def double_number(args):
        barrier.wait()
        return {"n": args["n"] * 2, "text": args["text"]}

    code = """from concurrent.futures import ThreadPoolExecutor
answers = list(ThreadPoolExecutor(8).map(lambda n: tool('double', {'n': n, 'text': 'a\\0b'}), range(8)))
print([answer['n'] for answer in answers], answers[0]['text'] == 'a\\0b')"""

    assert kernel.eval(code, tools={"double": double_number}).text == "[0, 2, 4, 6, 8, 10, 12, 14] True"


def test_tool_call_pauses_the_cell_timeout_until_the_tool_timeout(kernel):
    tools = {"slow": lambda args: time.sleep(args["seconds"])}

    timed_out_result = kernel.eval(
        "tool('slow', {'seconds': 3}); print('back')\nwhile True: pass", timeout=2, tools=tools
    )
    assert (timed_out_result.text[:4], timed_out_result.execution.reason) == ("back", "TimedOut")
    tool_timeout_result = kernel.eval("tool('slow', {'seconds': 600})", tools=tools, tool_timeout=0.3)
    assert "did not answer within 0.3 seconds" in tool_timeout_result.text


def test_cell_can_call_tools_after_its_timeout_interrupts_it(kernel):
    code = "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: print(tool('one'), tool('one'), tool('one'))"
    result = kernel.eval(code, timeout=0.5, tools={"one": lambda args: 1})

    assert (result.text[:5], result.execution.reason) == ("1 1 1", "TimedOut")


async def test_cancelling_eval_cancels_its_cell_and_its_handler(deployment, session):
    called, cancelled = asyncio.Event(), asyncio.Event()

    async def wait_forever(args):
        called.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with deployment.create_async_client() as client, client.scratch() as kernel:
        evaluation = asyncio.create_task(kernel.eval("x = 1; tool('waits')", tools={"waits": wait_forever}))
        await called.wait()
        evaluation.cancel()
        await cancelled.wait()

        assert (await kernel.eval("x")).text == "1"
        assert (await client.list_executions(kernel.name))[-1].phase == "Cancelled"


def test_only_the_submitters_first_claimant_can_claim_a_tool_call(deployment, session):
    body = {"code": "tool('ask')", "tools": ["ask"]}
    execution = deployment.http.post(f"/sessions/{session}/executions", json=body).json()["id"]
    call_id = next(event for event in deployment.client.events(session) if event.kind == "tool_call").data["id"]
    path, other_http = (
        f"/executions/{execution}/tool-calls/{call_id}",
        deployment.create_http_client(deployment.create_token(make_unique_name(), "admin")),
    )

    assert other_http.post(f"{path}/claim", json={"claimant": "a"}).json()["reason"] == "NotTheSubmitter"
    assert [deployment.http.post(f"{path}/claim", json={"claimant": claimant}).status_code for claimant in "aab"] == [
        204,
        204,
        409,
    ]
    assert deployment.http.post(f"{path}/answer", json={"claimant": "a", "result": [1]}).status_code == 204
    assert deployment.client.wait(execution).text == "[1]\n"
    assert deployment.http.post(f"{path}/claim", json={"claimant": "a"}).json()["reason"] == "ToolCallClosed"


def test_tool_calls_run_once_across_a_restart_of_the_api_and_the_operator(start_deployment):
    deployment, calls, resume_event = start_deployment(lease_seconds=2), [], threading.Event()

    def record_call(args):
        calls.append(args["n"])
        assert resume_event.wait(120)
        return args["n"]

    with deployment.client.scratch() as kernel, ThreadPoolExecutor(1) as executor:
        result = executor.submit(
            kernel.eval, "[tool('count', {'n': n}) for n in range(3)]", tools={"count": record_call}
        )
        wait_until(lambda: calls)
        for server in (deployment.apis[0], deployment.operators[0]):
            server.process.kill()
            server.process.wait()
        resume_event.set()
        for server in (deployment.apis[0], deployment.operators[0]):
            server.start()

        assert (result.result(120).text, calls) == ("[0, 1, 2]", [0, 1, 2])
