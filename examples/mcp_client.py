"""Starts `kernelyard mcp` as an MCP host would, and calls its tools."""

import asyncio
import os
import sys

from mcp import Client, StdioServerParameters


async def main() -> None:
    server = StdioServerParameters(command=sys.executable, args=["-m", "kernelyard", "mcp"], env=dict(os.environ))
    async with Client(server) as host:
        print("Tools:", *sorted(tool.name for tool in (await host.list_tools()).tools))
        await host.call_tool("eval", {"code": "x = 21"})
        print((await host.call_tool("eval", {"code": "x * 2"})).content[0].text)


asyncio.run(main())
