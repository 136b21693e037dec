"""The clients of a chaos run. One batch of cells is enqueued with each fault, so every fault hits running cells."""

import asyncio
import random
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AsyncExitStack, suppress

from chaos.checker import build_cell_code
from kernelyard import ApiError
from kernelyard.errors import Unreachable

_CELL_TIMEOUT_SECONDS = 120
# More than one, so that cells also wait in their session's queue.
_CLIENTS_PER_SESSION = 2


class LoadGenerator:
    def __init__(self, deployment, session_names, seed):
        self._deployment, self._seed = deployment, seed
        self._session_name_per_client = session_names * _CLIENTS_PER_SESSION
        # None tells a client to exit.
        self._cell_indexes = asyncio.Queue(1)
        # By cell name: the (phase, text) that the client received, or None if it timed out.
        self.client_results = {}

    def run_with_faults(self, execution_count, inject_fault, fault_count):
        """Returns how often each fault was injected.

        The clients run in another thread and the faults in this one, because a restarted ManagedProcess is
        signalled when the thread that started it exits.
        """
        fault_counts, loop = Counter(), asyncio.new_event_loop()
        with ThreadPoolExecutor(1) as executor:
            clients_task = loop.create_task(self._run_clients())
            clients_future = executor.submit(loop.run_until_complete, clients_task)

            def enqueue_batch(cell_indexes):
                return asyncio.run_coroutine_threadsafe(self._enqueue_cells(cell_indexes), loop)

            try:
                for fault_index in range(fault_count):
                    batch_future = enqueue_batch(range(fault_index, execution_count, fault_count))
                    fault_name = inject_fault()
                    fault_counts[fault_name] += 1
                    print(f"Fault {fault_index + 1} of {fault_count}: {fault_name}", file=sys.stderr)
                    # The clients end before the batch is consumed only if one of them has raised an exception.
                    if next(as_completed((batch_future, clients_future))) is clients_future:
                        break
                enqueue_batch([None] * len(self._session_name_per_client))
                clients_future.result()
            finally:
                loop.call_soon_threadsafe(clients_task.cancel)
        loop.close()
        return fault_counts

    async def _enqueue_cells(self, cell_indexes):
        for cell_index in cell_indexes:
            await self._cell_indexes.put(cell_index)

    async def _run_clients(self):
        async with AsyncExitStack() as exit_stack:
            api_clients = [
                await exit_stack.enter_async_context(self._deployment.create_async_client(url=api.url))
                for api in self._deployment.apis
            ]
            task_group = await exit_stack.enter_async_context(asyncio.TaskGroup())
            for session_name in self._session_name_per_client:
                task_group.create_task(self._run_client(session_name, api_clients))

    async def _run_client(self, session_name, api_clients):
        while (cell_index := await self._cell_indexes.get()) is not None:
            cell_name, generator = f"c{cell_index}", random.Random(f"{self._seed} {cell_index}")
            line_count, delay_seconds = generator.randint(1, 10), generator.choice((0, 0.02, 0.1))
            code = build_cell_code(self._deployment, cell_name, line_count, delay_seconds)
            run_cell = generator.choice((_run_and_wait, _run_and_wait, _run_and_stream))
            self.client_results[cell_name] = None
            # The checker reports a cell that did not end.
            with suppress(TimeoutError):
                async with asyncio.timeout(_CELL_TIMEOUT_SECONDS):
                    while not self.client_results[cell_name]:
                        attempt = run_cell(generator.choice(api_clients), session_name, code, cell_name)
                        self.client_results[cell_name] = await _ignore_unavailability(attempt)


async def _run_and_wait(client, session_name, code, idempotency_key):
    execution = await client.run(session_name, code, key=idempotency_key)
    return execution.phase, execution.text


async def _run_and_stream(client, session_name, code, idempotency_key):
    events = [event async for event in client.stream(await client.submit(session_name, code, key=idempotency_key))]
    return events[-1].data["phase"], "".join(event.data["text"] for event in events if event.kind == "output")


async def _ignore_unavailability(coroutine):
    """Returns None if the API is unreachable or replies 503."""
    try:
        return await coroutine
    except (Unreachable, ApiError) as error:
        if isinstance(error, ApiError) and error.status != 503:
            raise
        return None
