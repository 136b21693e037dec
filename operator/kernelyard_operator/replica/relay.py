"""Forwards messages between a WebSocket from the API and a WebSocket to a sidecar, without parsing them."""

import asyncio
from uuid import UUID

from aiohttp import WSMsgType, web
from websockets.asyncio.client import ClientConnection

from kernelyard_operator.sidecar_connector import CONNECTION_ERRORS, SidecarConnector
from kernelyard_sidecar.protocol import messages
from kernelyard_store.db.database import Database
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.sessions import tickets
from kernelyard_store.sessions.relay import MAX_RELAY_MESSAGE_BYTES, find_relay_sandbox
from kernelyard_store.util.internal_errors import report_internal_error


class Relay:
    def __init__(self, db: Database, connector: SidecarConnector, replica_id: UUID) -> None:
        self._db, self._connector, self._replica_id = db, connector, replica_id

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        try:
            sidecar = await self._connect_sidecar(request.headers.get("Authorization", "").removeprefix("Bearer "))
        except (DatabaseUnavailableError, *CONNECTION_ERRORS):
            raise web.HTTPServiceUnavailable(text="The database or the sandbox is unavailable.\n") from None
        except web.HTTPException:
            raise
        except Exception as error:
            report_internal_error("relay", error)
            raise web.HTTPInternalServerError(text="The operator had an internal error.\n") from None
        api_socket = web.WebSocketResponse(compress=False, max_msg_size=MAX_RELAY_MESSAGE_BYTES)
        tasks = []
        try:
            await api_socket.prepare(request)
            tasks = [
                asyncio.create_task(forward(api_socket, sidecar), name="relay")
                for forward in (_forward_to_sidecar, _forward_to_api)
            ]
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            sidecar.transport.abort()
            for task in tasks:
                task.cancel()
            for result in await asyncio.gather(*tasks, return_exceptions=True):
                if isinstance(result, Exception) and not isinstance(result, CONNECTION_ERRORS):
                    report_internal_error("relay", result)
        return api_socket

    async def _connect_sidecar(self, ticket: str) -> ClientConnection:
        if not (ticket_claims := await tickets.redeem_ticket(self._db, ticket, audience="relay")):
            raise web.HTTPUnauthorized(text="The ticket is unknown, used or expired.\n")
        target, operation = ticket_claims
        if not (sandbox := await find_relay_sandbox(self._db, target, self._replica_id)):
            raise web.HTTPConflict(text="The session's generation is not assigned to this replica.\n")
        # No ping timeout, because a slow reader also delays pongs. The API closes the connection when the generation
        # ends.
        sidecar = await self._connector.open_connection(
            sandbox.id, sandbox.address, messages.RELAY_PATH + operation, has_ping_timeout=False
        )
        if not sandbox.is_ready and not (sidecar.response and messages.EARLY_RELAY_HEADER in sidecar.response.headers):
            sidecar.transport.abort()
            raise web.HTTPServiceUnavailable(
                text="This sidecar rejects relay operations until its kernel has started.\n"
            )
        return sidecar


async def _forward_to_sidecar(api_socket: web.WebSocketResponse, sidecar: ClientConnection) -> None:
    async for message in api_socket:
        if message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
            await sidecar.send(message.data)


async def _forward_to_api(api_socket: web.WebSocketResponse, sidecar: ClientConnection) -> None:
    async for message in sidecar:
        await (api_socket.send_str(message) if isinstance(message, str) else api_socket.send_bytes(message))
