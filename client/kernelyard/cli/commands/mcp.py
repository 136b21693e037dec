"""`kernelyard mcp`."""

from contextlib import suppress
from typing import Annotated
lazy import asyncio

import typer

lazy from kernelyard.mcp_server import serve_stdio

commands = typer.Typer()


@commands.command("mcp")
def serve_mcp(
    session: Annotated[
        str | None, typer.Option("--session", "-s", help="Use this session, and keep it. Default: a scratch session.")
    ] = None,
    profile: Annotated[str | None, typer.Option(help="The profile of a new session. Default: default.")] = None,
) -> None:
    """Serve a kernel to an agent over MCP. The transport is standard input and output."""
    with suppress(KeyboardInterrupt):
        asyncio.run(serve_stdio(session, profile))
