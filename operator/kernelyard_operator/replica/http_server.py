"""The replica's HTTP server, for health checks, metrics and the relay."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler

from kernelyard_operator.settings import OperatorSettings
from kernelyard_operator.text import format_host_port


@asynccontextmanager
async def open_http_server(
    settings: OperatorSettings, is_ready: Callable[[], bool], relay_handler: Handler
) -> AsyncIterator[str]:
    """Yields the server's address as HOST:PORT."""

    async def check_health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def check_readiness(request: web.Request) -> web.Response:
        return (
            web.Response(text="ok\n") if is_ready() else web.Response(status=503, text="This replica has no lease.\n")
        )

    app = web.Application()
    app.add_routes(
        [web.get("/healthz", check_health), web.get("/readyz", check_readiness), web.get("/relay", relay_handler)]
    )
    app.add_routes([web.get("/metrics", make_aiohttp_handler())])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, settings.operator_host, settings.operator_port).start()
        host, port = runner.addresses[0][:2]
        yield format_host_port(host, port)
    finally:
        await runner.cleanup()
