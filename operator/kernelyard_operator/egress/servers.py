"""The egress servers of every replica: the canary port, its control port, and the proxy's configuration.

Before it starts a kernel, a sidecar checks that it can connect to the control port and not to the canary port.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from aiohttp import web
from aiohttp.typedefs import Handler

from kernelyard_operator.egress import squid
from kernelyard_operator.egress.addresses import AddressResolver
from kernelyard_operator.egress.discovery import AddressDiscovery
from kernelyard_operator.error_handling import REPLICA, is_internal_error
from kernelyard_operator.settings import OperatorSettings
from kernelyard_store.compute import egress_rules
from kernelyard_store.db.database import Database
from kernelyard_store.util.internal_errors import report_internal_error


class _CloseImmediatelyProtocol(asyncio.Protocol):
    """Closes each connection without reading from it. The probe only tests whether the TCP handshake succeeds."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


@web.middleware
async def _translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPException:
        raise
    except Exception as error:
        if not is_internal_error(error):
            raise web.HTTPServiceUnavailable from error
        report_internal_error(REPLICA, error, path=request.path)
        raise web.HTTPInternalServerError from error


def _build_proxy_rules_app(settings: OperatorSettings, db: Database, discovery: AddressDiscovery) -> web.Application:
    address_resolver = AddressResolver(settings)

    async def get_squid_configuration(request: web.Request) -> web.Response:
        addresses = replace(await address_resolver.resolve_addresses(), cluster=discovery.get_addresses())
        return web.Response(text=squid.build_configuration(addresses.blocked_networks))

    async def get_proxy_table(request: web.Request) -> web.Response:
        return web.json_response(text=await egress_rules.build_proxy_table(db))

    app = web.Application(middlewares=[_translate_errors])
    app.add_routes([web.get("/squid.conf", get_squid_configuration), web.get("/table", get_proxy_table)])
    return app


@asynccontextmanager
async def open_egress_servers(
    settings: OperatorSettings, db: Database, discovery: AddressDiscovery
) -> AsyncIterator[OperatorSettings]:
    """Yields a copy of `settings` with the canary ports that were bound."""
    async with AsyncExitStack() as stack:
        bound_ports = {}
        for name in ("canary_port", "canary_control_port"):
            port = getattr(settings, name)
            server = await asyncio.get_running_loop().create_server(
                _CloseImmediatelyProtocol, settings.operator_host, port, backlog=4096
            )
            stack.callback(server.close)
            bound_ports[name] = server.sockets[0].getsockname()[1]
        if settings.proxy_host:
            runner = web.AppRunner(
                _build_proxy_rules_app(settings, db, discovery), access_log=None, shutdown_timeout=0.1
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, settings.operator_host, settings.proxy_rules_port).start()
        yield settings.model_copy(update=bound_ports)
