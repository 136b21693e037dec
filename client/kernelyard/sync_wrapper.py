"""Runs the async SDK for synchronous callers. Its event loop has its own thread, so it also works in a notebook.

anyio's BlockingPortal is not used, because Ctrl-C in its `call` leaves the task running.
"""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, Concatenate

from kernelyard.errors import KernelyardError

type Cleanup = Callable[[], Coroutine[Any, Any, None]]

_MAX_PREFETCHED_ITEMS = 256


def _run_loop(loop: asyncio.AbstractEventLoop, stop_event: asyncio.Event, cleanup: Cleanup) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(stop_event.wait())
        runner.run(cleanup())


def _stop_loop(loop: asyncio.AbstractEventLoop, stop_event: asyncio.Event, thread: threading.Thread) -> None:
    loop.call_soon_threadsafe(stop_event.set)
    if threading.current_thread() is not thread:
        thread.join()


class EventLoopThread:
    """Stops on `close()`, at interpreter exit, or when garbage-collected. The thread holds no reference to it."""

    def __init__(self, cleanup: Cleanup) -> None:
        self._loop, stop_event = asyncio.new_event_loop(), asyncio.Event()
        self._process_id = os.getpid()
        arguments = (self._loop, stop_event, cleanup)
        thread = threading.Thread(target=_run_loop, args=arguments, name="kernelyard", daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _stop_loop, self._loop, stop_event, thread)

    def _check_usable(self) -> None:
        if not self.close.alive:
            raise KernelyardError("This client is closed. Create a new Client.")
        # A forked process does not inherit the thread, so the call would block forever.
        if os.getpid() != self._process_id:
            raise KernelyardError("This client was created before a fork. Create a new Client in the child process.")

    def run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Blocks until `coroutine` returns. An exception in the calling thread, such as Ctrl-C, cancels it."""
        try:
            self._check_usable()
        except KernelyardError:
            coroutine.close()
            raise
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def iterate_generator[Item](self, generator: AsyncGenerator[Item]) -> Iterator[Item]:
        """Runs `generator` in one task, which prefetches items so that they cross threads in batches."""
        queue: asyncio.Queue[Item] = asyncio.Queue(_MAX_PREFETCHED_ITEMS)

        async def fill_queue() -> None:
            async with contextlib.aclosing(generator):
                async for item in generator:
                    await queue.put(item)

        async def start_producer() -> asyncio.Task[None]:
            return asyncio.create_task(fill_queue())

        async def take_batch() -> list[Item]:
            """Returns [] once the producer has finished and the queue is empty."""
            first_item = asyncio.ensure_future(queue.get())
            try:
                await asyncio.wait([first_item, producer], return_when=asyncio.FIRST_COMPLETED)
                batch = [first_item.result()] if first_item.done() else []
            finally:
                first_item.cancel()
            return batch + [queue.get_nowait() for _ in range(queue.qsize())]

        producer = self.run_coroutine(start_producer())
        try:
            while batch := self.run_coroutine(take_batch()):
                yield from batch
            producer.result()
        finally:
            if self.close.alive:
                self._loop.call_soon_threadsafe(producer.cancel)


class SyncWrapper[Wrapped]:
    """The synchronous form of an async object. A subclass declares its methods with the functions below."""

    def __init__(self, wrapped: Wrapped, loop_thread: EventLoopThread) -> None:
        self._wrapped, self._loop_thread = wrapped, loop_thread


def wrap_coroutine[Wrapped, **Parameters, Result](
    method: Callable[Concatenate[Wrapped, Parameters], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[SyncWrapper[Wrapped], Parameters], Result]:
    def call_method(self: SyncWrapper[Wrapped], /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self._loop_thread.run_coroutine(method(self._wrapped, *args, **kwargs))

    functools.update_wrapper(call_method, method)
    return call_method


def wrap_generator[Wrapped, **Parameters, Item](
    method: Callable[Concatenate[Wrapped, Parameters], AsyncGenerator[Item]],
) -> Callable[Concatenate[SyncWrapper[Wrapped], Parameters], Iterator[Item]]:
    def iterate_method(
        self: SyncWrapper[Wrapped], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Iterator[Item]:
        yield from self._loop_thread.iterate_generator(method(self._wrapped, *args, **kwargs))

    functools.update_wrapper(iterate_method, method)
    return iterate_method
