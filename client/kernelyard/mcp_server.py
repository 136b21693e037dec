"""Serves one kernel over the Model Context Protocol. Tool docstrings are the descriptions that the model reads."""

import base64
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import CallToolResult, ImageContent, TextContent, ToolAnnotations

from kernelyard.agents.images import MAX_IMAGE_BYTES, Image, detect_image
from kernelyard.agents.results import DEFAULT_MAX_CHARACTERS, truncate_text
from kernelyard.agents.scratch import DEFAULT_LEASE_SECONDS, AsyncKernel
from kernelyard.async_client import AsyncClient
from kernelyard.errors import ApiError, KernelyardError
from kernelyard.version import VERSION

log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "A persistent Jupyter kernel with its own working directory. Variables and imports persist between eval calls, "
    "so load data once and then query it in later calls."
)
_SESSION_RECREATED_MESSAGE = (
    "The session was deleted, with its variables and files, so this call had no effect. "
    "A new, empty session has been created. Load your data again."
)
_INTERNAL_ERROR_MESSAGE = (
    "InternalError: the Kernelyard MCP server failed, and the call may have taken effect. "
    "The arguments are not the cause. The server's standard error has the traceback."
)
_READ_ONLY = ToolAnnotations(read_only_hint=True)


def _build_reply(text: str, images: list[Image], is_error: bool = False) -> CallToolResult:
    image_contents = [
        ImageContent(data=base64.b64encode(image).decode(), mime_type=image.media_type) for image in images
    ]
    return CallToolResult(content=[TextContent(text=text or "[No output.]"), *image_contents], is_error=is_error)


async def _is_session_deleted(client: AsyncClient, name: str) -> bool:
    try:
        await client.get_session(name)
    except ApiError as error:
        return error.status == 404
    return False


def build_server(
    client: AsyncClient, kernel: AsyncKernel, recreate_session: Callable[[], Awaitable[object]]
) -> MCPServer:
    """`recreate_session` is called if the session was deleted, as happens when its lease expires on a sleeping host."""
    server = MCPServer("kernelyard", instructions=_INSTRUCTIONS, version=VERSION, log_level="WARNING")

    @asynccontextmanager
    async def convert_to_tool_errors() -> AsyncIterator[None]:
        try:
            try:
                yield
            except ApiError as error:
                if error.status != 404 or not await _is_session_deleted(client, kernel.name):
                    raise
                await recreate_session()
                raise ToolError(_SESSION_RECREATED_MESSAGE) from error
        except KernelyardError as error:
            raise ToolError(str(error)) from error
        except ToolError:
            raise
        except Exception as error:
            log.exception("internal error in the MCP server")
            raise ToolError(_INTERNAL_ERROR_MESSAGE) from error

    @server.tool(name="eval", structured_output=False)
    async def evaluate_code(code: str, reset: bool = False, timeout: float = 120) -> CallToolResult:
        """Run code as a notebook cell, and get its output and plots. `reset` first clears all variables."""
        async with convert_to_tool_errors():
            result = await kernel.eval(code, reset, timeout)
        return _build_reply(result.text, result.images, is_error=not result.ok)

    @server.tool(name="reset", structured_output=False)
    async def reset_kernel() -> str:
        """Start a new kernel. Variables and imports are lost, and files are kept."""
        async with convert_to_tool_errors():
            await kernel.reset()
        return "The kernel was restarted. Its files are unchanged."

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def list_files(path: str = "") -> str:
        """List a directory. `path` is relative to the kernel's working directory."""
        async with convert_to_tool_errors():
            entries = await kernel.files(path)
        lines = (
            f"{entry.name}/" if entry.size is None else f"{entry.name} ({entry.size:,} bytes)" for entry in entries
        )
        return truncate_text("\n".join(lines), DEFAULT_MAX_CHARACTERS) or "The directory is empty."

    @server.tool(annotations=_READ_ONLY, structured_output=False)
    async def read_file(path: str) -> CallToolResult:
        """Read a text file or an image in the kernel's working directory. Long text is truncated in the middle."""
        async with convert_to_tool_errors():
            content = await client.files.read(kernel.name, path, limit=MAX_IMAGE_BYTES)
        if image := detect_image(content):
            return _build_reply(path, [image])
        try:
            return _build_reply(truncate_text(content.decode("utf-8-sig"), DEFAULT_MAX_CHARACTERS), [])
        except UnicodeDecodeError:
            raise ToolError(f"{path} is not UTF-8 text. Read it with eval.") from None

    @server.tool(structured_output=False)
    async def write_file(path: str, text: str) -> str:
        """Create or replace a text file in the kernel's working directory."""
        async with convert_to_tool_errors():
            return f"Wrote {(await kernel.write(path, text)).size:,} bytes to {path}."

    return server


async def serve_stdio(session: str | None, profile: str | None) -> None:
    """Serves the named session, or a scratch session if `session` is None, until standard input closes."""
    async with AsyncClient() as client, AsyncExitStack() as exit_stack:
        if session is None:
            kernel = await exit_stack.enter_async_context(client.scratch(profile=profile))
            create_session = partial(
                client.create_session, kernel.name, profile, lease=DEFAULT_LEASE_SECONDS, scratch=True
            )
        else:
            create_session = partial(client.create_session, session, profile)
            kernel = AsyncKernel(client.http, (await create_session()).name)
        await build_server(client, kernel, create_session).run_stdio_async()
