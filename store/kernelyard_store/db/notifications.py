"""Receives Postgres notifications on one direct connection for each process.

A notification only reduces latency. It can be lost, so every subscriber also polls.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from uuid import UUID

import asyncpg

from kernelyard_store.db.database import PRIMARY_SERVER
from kernelyard_store.db.error_translation import DRIVER_ERRORS, translate_error
from kernelyard_store.errors import DatabaseUnavailableError
from kernelyard_store.settings import StoreSettings
from kernelyard_store.util.internal_errors import report_internal_error
from kernelyard_store.util.tasks import wait_for_event

log = logging.getLogger(__name__)

# The payload is the id of the object that each comment names first.
SESSION_CHANNEL = "ky_session"  # A session has new events.
EXECUTION_ENDED_CHANNEL = "ky_ended"  # An execution ended.
RESOURCE_EXECUTION_CHANNEL = "ky_resource"  # An execution that was created with kubectl started or ended.
SANDBOX_CHANNEL = "ky_sandbox"  # A sandbox must be created or deleted.
SANDBOX_CLAIMED_CHANNEL = "ky_claim"  # A warm sandbox was claimed by a session.
VOLUME_CHANNEL = "ky_volume"  # A volume may have become deletable.
REPLICA_CHANNEL = "ky_replica"  # An operator replica deregistered.
# A token, a suspension or the sharing of a session changed. The payload is empty.
ACCESS_CHANNEL = "ky_access"
# Not a Postgres channel: the listener has connected, so it may have missed earlier notifications.
CONNECTED_CHANNEL = "connected"

_RECONNECT_DELAY_SECONDS = 0.5


def get_worker_channel(replica_id: UUID) -> str:
    """Returns the channel that carries the ids of this replica's sessions whose workers must read the database."""
    return f"ky_work_{replica_id.hex}"


class NotificationListener:
    def __init__(self, settings: StoreSettings, *channels: str) -> None:
        self._settings = settings
        self._channels = channels
        self._callbacks: defaultdict[str, list[Callable[[str], None]]] = defaultdict(list)
        self._events: dict[tuple[str, str], set[asyncio.Event]] = {}

    @contextmanager
    def subscribe_callback(self, channel: str, callback: Callable[[str], None]) -> Iterator[None]:
        """Passes the payload of every notification on `channel` to `callback`."""
        self._callbacks[channel].append(callback)
        try:
            yield
        finally:
            self._callbacks[channel].remove(callback)

    @contextmanager
    def subscribe_event(self, channel: str, key: object) -> Iterator[asyncio.Event]:
        """Yields an event that is set by each notification on `channel` whose payload is `str(key)`."""
        event, subscription = asyncio.Event(), (channel, str(key))
        self._events.setdefault(subscription, set()).add(event)
        try:
            yield event
        finally:
            self._events[subscription].remove(event)
            if not self._events[subscription]:
                del self._events[subscription]

    async def run_listen_loop(self) -> None:
        """Runs until it is cancelled, and reconnects after every error."""
        while True:
            try:
                await self._listen_until_disconnected()
            except Exception as error:
                if isinstance(error, DRIVER_ERRORS) and isinstance(translate_error(error), DatabaseUnavailableError):
                    log.warning("cannot listen for database notifications: %r", error)
                else:
                    report_internal_error("notifications", error)
            await asyncio.sleep(_RECONNECT_DELAY_SECONDS)

    async def _listen_until_disconnected(self) -> None:
        timeout = self._settings.database_timeout
        connection = await asyncpg.connect(
            self._settings.direct_url, timeout=timeout, command_timeout=timeout, target_session_attrs=PRIMARY_SERVER
        )
        closed_event = asyncio.Event()
        try:
            connection.add_termination_listener(lambda _: closed_event.set())
            for channel in self._channels:
                await connection.add_listener(channel, self._deliver_notification)
            self._deliver_notification(connection, 0, CONNECTED_CHANNEL, "")
            # The empty query times out if the server has become unresponsive without closing the connection.
            while not await wait_for_event(closed_event, timeout / 2):
                await connection.execute("select")
        finally:
            connection.terminate()

    def _deliver_notification(self, connection: object, pid: int, channel: str, payload: object) -> None:
        key = str(payload)
        for event in self._events.get((channel, key), ()):
            event.set()
        for callback in self._callbacks[channel]:
            try:
                callback(key)
            except Exception as error:
                report_internal_error("notifications", error, channel=channel)
