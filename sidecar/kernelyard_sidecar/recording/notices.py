"""Buffers the latest notice of each type until it is sent to the worker."""

import asyncio

from kernelyard_sidecar.protocol import messages


class NoticeQueue:
    def __init__(self) -> None:
        self._notices: dict[type, messages.Notice] = {}
        self._has_notices = asyncio.Event()

    def put_notice(self, notice: messages.Notice) -> None:
        self._notices[type(notice)] = notice
        self._has_notices.set()

    async def take_notices(self) -> list[messages.Notice]:
        await self._has_notices.wait()
        self._has_notices.clear()
        notices, self._notices = self._notices, {}
        return list(notices.values())
