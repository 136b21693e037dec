"""A TCP proxy between two loopback ports, which simulates network outages and half-open connections."""

import asyncio
import threading
from contextlib import suppress

from kernelyard_dev.process import find_free_port


async def copy_stream(reader, writer, should_forward=lambda: True):
    """Copies until the end of the stream or an error, then closes `writer`."""
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            if should_forward():
                writer.write(data)
                await writer.drain()
    writer.close()


class TcpProxy:
    """Listens on `port`. Assigning `target_port` redirects new connections."""

    def __init__(self, target_port):
        self.port, self.target_port = find_free_port(), target_port
        # A connection is the pair (writer to the client, writer to the server).
        self._connections, self._stalled_connections = set(), set()
        self._is_blocked = False
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True).start()
        self._server = self._run_on_loop(asyncio.start_server(self._serve_client, "127.0.0.1", self.port))

    def _run_on_loop(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _serve_client(self, client_reader, client_writer):
        with suppress(OSError):
            server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
            connection = (client_writer, server_writer)

            def should_forward():
                return connection not in self._stalled_connections

            if not self._is_blocked:
                self._connections.add(connection)
                await asyncio.gather(
                    copy_stream(client_reader, server_writer, should_forward),
                    copy_stream(server_reader, client_writer, should_forward),
                )
                self._connections.discard(connection)
                self._stalled_connections.discard(connection)
            server_writer.close()
        client_writer.close()

    async def _abort_connections(self, connections):
        for connection in connections:
            for writer in connection:
                writer.transport.abort()

    def block_connections(self):
        """Aborts every open connection, and closes each new one until `unblock_connections` is called."""
        self._is_blocked = True
        self._run_on_loop(self._abort_connections(self._connections))

    def unblock_connections(self):
        self._is_blocked = False

    def stall_connections(self):
        """Keeps the open connections open, but discards all their traffic. New connections work normally."""

        async def mark_stalled():
            self._stalled_connections.update(self._connections)

        self._run_on_loop(mark_stalled())

    def abort_stalled_connections(self):
        self._run_on_loop(self._abort_connections(self._stalled_connections))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.block_connections()
        self._loop.call_soon_threadsafe(self._server.close)
