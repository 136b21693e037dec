"""Scenarios for the other client interfaces: scratch kernels, MCP, the Jupyter gateway, the CLI and kubectl."""

import asyncio
import json
import subprocess
import sys
from contextlib import AsyncExitStack
from functools import partial
from uuid import uuid4

import mcp

from bench.features.timing import time_operation
from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until


async def time_agent_interfaces(deployment, client):
    time_step = partial(time_operation, deployment)
    async with client.scratch() as kernel:
        await time_step("`eval` of 1+1", lambda: kernel.eval("1+1"), 50)
        await time_step("`eval` that prints 10 MB", lambda: kernel.eval("print('line\\n' * 2_000_000)"), 3)
        code, tools = "sum(tool('get_one', {}) for _ in range(1000))", {"get_one": lambda arguments: 1}
        assert "1000" in (await time_step("1,000 sequential tool calls", lambda: kernel.eval(code, tools=tools))).text

    parameters = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "kernelyard", "mcp"], env=deployment.environment
    )
    async with AsyncExitStack() as exit_stack:
        mcp_client = mcp.Client(parameters)
        await time_step("`kernelyard mcp`: start", lambda: exit_stack.enter_async_context(mcp_client))
        await time_step("`kernelyard mcp`: eval of 1+1", lambda: mcp_client.call_tool("eval", {"code": "1+1"}), 50)
        print_lines = partial(mcp_client.call_tool, "eval", {"code": "print('line\\n' * 2_000_000 + 'end')"})
        text = (await time_step("`kernelyard mcp`: eval that prints 10 MB", print_lines, 3)).content[0].text
        assert "characters are left out" in text and text.endswith("line\nend")


async def _run_gateway_cells(socket, cells, expected_values):
    code_by_request_id, values = {uuid4().hex: code for code in cells}, []
    last_request_id = next(reversed(code_by_request_id))

    async def send_requests():
        for request_id, code in code_by_request_id.items():
            header = {"msg_id": request_id, "msg_type": "execute_request", "session": "bench"}
            await socket.send_json({"header": header, "content": {"code": code}, "channel": "shell"})

    # The gateway stops reading requests while its queue is full, so replies must be read concurrently.
    send_task = asyncio.create_task(send_requests())
    async for frame in socket:
        message = json.loads(frame.data)
        content = message["content"]
        assert content.get("status", "ok") == "ok", message
        if "data" in content:
            values.append(int(content["data"]["text/plain"]))
        if content == {"execution_state": "idle"} and message["parent_header"].get("msg_id") == last_request_id:
            break
    await send_task
    assert values == list(expected_values)


async def time_gateway(deployment, client):
    kernel = deployment.http.post("/jupyter/api/kernels", json={"env": {"KERNEL_USERNAME": make_unique_name()}}).json()
    url = f"{client.http.workspace_url}/jupyter/api/kernels/{kernel['id']}/channels"
    async with client.http.session.ws_connect(url, max_msg_size=0) as socket:
        for label, cells, expected_values, sample_count in (
            ("1+1", ["1+1"], [2], 100),
            ("200 pipelined cells", ["1+1"] * 200, [2] * 200, 3),
            ("5,000 pipelined cells", [str(number) for number in range(5000)], range(5000), 1),
            ("5,000 displays", ["for n in range(5000): display(n)"], range(5000), 3),
        ):
            run_cells = partial(_run_gateway_cells, socket, cells, expected_values)
            await time_operation(deployment, f"Gateway: {label}", run_cells, sample_count)


async def _time_kubectl(deployment, client, session_name):
    def run_one_execution():
        name = deployment.apply("Execution", make_unique_name(), session=session_name, code="1+1")
        deployment.kubectl("wait", "--for=jsonpath={.status.phase}=Completed", f"execution/{name}")

    def run_many_executions():
        manifests = [
            deployment.build_manifest(
                "Execution", make_unique_name(), session=session_name, code=f"indexes.add({index})"
            )
            for index in range(100)
        ]
        deployment.cluster.apply(*manifests)
        names = {manifest["metadata"]["name"] for manifest in manifests}
        output_format = 'jsonpath={.items[?(@.status.phase=="Completed")].metadata.name}'
        wait_until(lambda: names <= set(deployment.kubectl("get", "executions", "-o", output_format).split()), 120)

    await time_operation(deployment, "`kubectl apply` and `kubectl wait` of an Execution", run_one_execution, 5)
    await client.run(session_name, "indexes = set()")
    await time_operation(deployment, "`kubectl apply` of 100 Executions, until all are Completed", run_many_executions)
    assert (await client.run(session_name, "len(indexes)")).text == "100\n"


async def _time_dev_stack(deployment):
    command = (sys.executable, "-m", "kernelyard", "dev", "--dir", deployment.root / "dev", "--port", "0")
    for label in ("`kernelyard dev` in a new directory", "`kernelyard dev` in an existing directory"):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert "ready" in await time_operation(deployment, label, process.stdout.readline)
            finally:
                process.terminate()
                process.communicate()


async def time_commands(deployment, client):
    session_name = (await client.create_session()).name
    for label, arguments in (
        ("`kernelyard --help`", ["--help"]),
        ("`kernelyard run -c 1+1`", ["run", "-s", session_name, "-c", "1+1"]),
        ("`kernelyard sessions`", ["sessions"]),
    ):
        await time_operation(deployment, label, partial(deployment.run_cli, *arguments, check=True), 5)
    await _time_kubectl(deployment, client, session_name)
    await _time_dev_stack(deployment)
