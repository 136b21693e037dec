"""Fake sidecars, which implement the real protocol and run no code, so that thousands fit on one machine.

`python -m bench.fake_sidecars serve PORT` serves all of them. `python -m bench.fake_sidecars operator ADDRESS` runs
the real operator, except that sandboxes of the profile FAKE_PROFILE are the fake sidecars at ADDRESS.
"""

import asyncio
import sys
from contextlib import suppress
from uuid import uuid4

import uvloop
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

from kernelyard_sidecar.protocol import messages

FAKE_PROFILE = "fake-sidecar"


async def _serve_fake_sidecars(port):
    # Each sandbox has its own token, and its Hello message holds its state between connections.
    hello_by_token = {}

    async def serve_worker(connection):
        initial_hello = messages.Hello(versions=[1], boot_id=uuid4().hex, epoch=0, acknowledged=0, last_record=0)
        hello = hello_by_token.setdefault(connection.request.headers["Authorization"], initial_hello)
        with suppress(ConnectionClosed):
            await connection.send(messages.encode_messages([hello]), text=True)
            while True:
                for command in messages.decode_commands(await connection.recv(decode=False)):
                    if isinstance(command, messages.Attach):
                        hello.epoch, generation = command.epoch, command.generation
                    elif isinstance(command, messages.Execute):
                        fields = {
                            "generation": generation,
                            "execution": command.execution,
                            "source_hash": command.source_hash,
                        }
                        hello.last_record += 2
                        started = messages.Started(seq=hello.last_record - 1, **fields)
                        ended = messages.Ended(seq=hello.last_record, phase="Completed", **fields)
                        await connection.send(messages.encode_messages([started, ended]), text=True)

    async with serve(serve_worker, "127.0.0.1", port, ping_interval=None, compression=None, backlog=4096):
        await asyncio.Future()


def _run_operator(fake_sidecar_address):
    from kernelyard_operator import app
    from kernelyard_operator.providers import registry
    from kernelyard_operator.providers.interface import Observation
    from kernelyard_operator.providers.local.provider import LocalProvider

    class FakeSidecarProvider(LocalProvider):
        async def start_sandbox(self, sandbox):
            if sandbox.profile != FAKE_PROFILE:
                await super().start_sandbox(sandbox)

        async def observe_sandbox(self, sandbox):
            if sandbox.profile == FAKE_PROFILE:
                return Observation(fake_sidecar_address)
            return await super().observe_sandbox(sandbox)

    assert registry.LocalProvider is LocalProvider
    registry.LocalProvider = FakeSidecarProvider
    app.main()


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        uvloop.run(_serve_fake_sidecars(int(sys.argv[2])))
    else:
        _run_operator(sys.argv[2])
