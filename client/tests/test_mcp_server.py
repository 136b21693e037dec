"""`kernelyard mcp`."""

import sys

import mcp

from harness.polling import wait_until
from kernelyard import mcp_server

PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
DISPLAY_IMAGE_CODE = f"display({{'image/png': '{PNG_BASE64}', 'text/plain': 'dot'}}, raw=True)"


async def test_mcp_server_reports_its_own_exception_as_an_internal_error(deployment, monkeypatch, caplog):
    async with deployment.create_async_client() as client, client.scratch() as kernel:
        monkeypatch.setattr(kernel, "files", lambda path: 1 / 0)
        async with mcp.Client(mcp_server.build_server(client, kernel, client.create_session)) as host:
            reply = await host.call_tool("list_files", {})

    assert (reply.is_error, "InternalError" in reply.content[0].text) == (True, True)
    assert "ZeroDivisionError" in caplog.text


async def test_mcp_server_serves_eval_files_and_reset(deployment):
    earlier_names = {session.name for session in deployment.client.list_sessions()}
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "kernelyard", "mcp"], env=deployment.environment
    )
    async with mcp.Client(server) as host:

        async def call_tool(name, **arguments):
            reply = await host.call_tool(name, arguments)
            return reply.is_error, *(getattr(content, "text", None) or content for content in reply.content)

        await call_tool("write_file", path="in/n.txt", text="21")
        assert await call_tool("eval", code="x = int(open('in/n.txt').read()); x * 2") == (False, "42")
        _, _, image = await call_tool("eval", code=DISPLAY_IMAGE_CODE)
        assert (image.type, image.mime_type, image.data) == ("image", "image/png", PNG_BASE64)
        assert await call_tool("list_files", path="in") == (False, "n.txt (2 bytes)")
        await call_tool("reset")
        is_error, text = await call_tool("eval", code="x")
        assert (is_error, "NameError" in text) == (True, True)
        assert await call_tool("read_file", path="in/n.txt") == (False, "21")
        is_error, text = await call_tool("read_file", path="absent")
        assert (is_error, "such file" in text.lower()) == (True, True)

        [name] = {session.name for session in deployment.client.list_sessions() if session.scratch} - earlier_names
        deployment.client.delete_session(name)
        is_error, text = await call_tool("eval", code="1")
        assert (is_error, "The session was deleted" in text) == (True, True)
        assert await call_tool("eval", code="import os; os.path.exists('in')") == (False, "False")

    wait_until(lambda: {session.name for session in deployment.client.list_sessions()} <= earlier_names, 60)
