"""Records which execute_reply messages were sent, so that a client that reconnects gets each of them once.

Jupyter's protocol has no acknowledgement and no cursor. If the process died between a commit and the send, the reply
would be lost. If it died between the send and a commit, the reply would be repeated. So the statement and the reply are
written to their sockets in consecutive event loop iterations, and both take effect even if the process then dies.
"""

import asyncio
from contextlib import suppress
from uuid import UUID

from kernelyard_api.content.json_writer import JsonObject
from kernelyard_api.errors.boundary import convert_internal_errors
from kernelyard_api.gateway.messages import JupyterRequest, MessageSocket
from kernelyard_store.errors import DatabaseUnavailableError, RequestError
from kernelyard_store.gateway.clients import GatewayClient


class ReplyTracker:
    def __init__(self, client: GatewayClient, socket: MessageSocket) -> None:
        # The executions whose reply was sent and whose request row still exists, oldest first.
        self.sent_ids: list[UUID] = []
        self._client, self._socket = client, socket
        # The executions that are recorded as replied, but whose reply has not reached the socket.
        self._unsent_ids: set[UUID] = set()
        self._record_tasks: set[asyncio.Task[None]] = set()

    async def send_reply(self, execution_id: UUID, request: JupyterRequest, content: JsonObject) -> None:
        await self._socket.wait_until_writable()
        self._unsent_ids.add(execution_id)
        can_send = asyncio.Event()
        task = asyncio.create_task(self._mark_replied(execution_id, can_send), name="record reply", eager_start=True)
        self._record_tasks.add(task)
        task.add_done_callback(self._record_tasks.discard)
        # This resumes one iteration after the statement is written, and uvloop flushes writes after each iteration.
        await can_send.wait()
        await self._socket.send_reply(request, content)
        self._unsent_ids.remove(execution_id)
        self.sent_ids.append(execution_id)

    async def wait_until_recorded(self) -> None:
        if self._record_tasks:
            await asyncio.wait(self._record_tasks)

    async def reset_undelivered(self, *, is_connection_lost: bool) -> None:
        """Marks replies that may not have arrived for resending, because a client waits forever for a missing reply."""
        await self.wait_until_recorded()
        if execution_ids := [*self._unsent_ids, *(self.sent_ids if is_connection_lost else ())]:
            with suppress(RequestError, DatabaseUnavailableError), convert_internal_errors("gateway"):
                await self._client.mark_unreplied(execution_ids)

    async def _mark_replied(self, execution_id: UUID, can_send: asyncio.Event) -> None:
        """Records in the database that the reply was sent.

        An error must not block the reply. The next renewal of the connection deletes the request row anyway.
        """
        with suppress(RequestError, DatabaseUnavailableError), convert_internal_errors("gateway"):
            await self._client.mark_replied(execution_id, before_write=can_send.set)
        can_send.set()
