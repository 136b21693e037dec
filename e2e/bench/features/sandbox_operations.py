"""Scenarios for operations that reach the sandbox: files, the terminal, packages, interrupts and restarts."""

import os
from contextlib import aclosing
from functools import partial

from bench.features.timing import time_operation
from bench.stack import wait_for_warm_pools
from harness.builders.wheels import build_wheel


async def time_files(deployment, client):
    session_name = (await client.create_session()).name
    files = client.files
    time_step = partial(time_operation, deployment)
    code = "import os; os.mkdir('many'); [open(f'many/{n}', 'w').close() for n in range(10_000)];"
    await client.run(session_name, code)
    await time_step("File of 1 KB: write", lambda: files.write(session_name, "small", bytes(1000)), 20)
    await time_step("File of 1 KB: read", lambda: files.read(session_name, "small"), 20)
    assert len(await time_step("List 10,000 files", lambda: files.list(session_name, "many"), 3)) == 10_000

    large_path = deployment.root / "large"
    with large_path.open("wb") as file:
        file.writelines([os.urandom(1 << 20)] * 1024)
    await time_step("File of 1 GiB: upload", lambda: files.upload(session_name, large_path))
    await time_step("File of 1 GiB: download", lambda: files.download(session_name, "large", large_path))
    copy_file = partial(deployment.run_cli, "cp", large_path, f"{session_name}:large", check=True)
    await time_step("File of 1 GiB: upload with `kernelyard cp`", copy_file)
    assert large_path.stat().st_size == 1 << 30
    large_path.unlink()

    await time_step("Complete a name", lambda: client.complete(session_name, "os.pa"), 10)
    await time_step("List packages", lambda: client.packages.list(session_name), 3)
    await client.delete_session(session_name)


async def time_terminal(deployment, client):
    session_name = (await client.create_session()).name
    await client.run(session_name, "0")

    async def run_in_terminal(command_prefix=b""):
        async with client.terminal(session_name) as terminal:
            # "=42" appears only in the command's output, and not in the terminal's echo of the input.
            await terminal.write(command_prefix + b"echo =$((6*7))\n")
            output = bytearray()
            while chunk := await terminal.read():
                output += chunk
                if b"=42" in output[-len(chunk) - 2 :]:
                    return output
        raise AssertionError(f"The terminal closed before it printed =42. Its output ended with {output[-200:]}")

    await time_operation(deployment, "Terminal: open, first `echo`, close", run_in_terminal, 5)
    print_lines = partial(run_in_terminal, b"yes $(printf %099d 0) | head -100000; ")
    output = await time_operation(deployment, "Terminal: 10 MB of output", print_lines, 3)
    assert output.count(b"0" * 99 + b"\r\n") == 100_000


async def time_packages(deployment, client):
    session_name = (await client.create_session()).name
    for module_name in ("first", "second"):
        file_name = (await client.files.write(session_name, *build_wheel(module_name, 7))).name
        label = f"Install a small local wheel, {module_name} install in a session"
        await time_operation(deployment, label, partial(client.packages.install, session_name, file_name))
        assert (await client.run(session_name, f"import {module_name}; {module_name}.version")).text == "7\n"


async def time_lifecycle(deployment, client):
    session_name, executions = (await client.create_session()).name, []

    async def start_sleeping_cell():
        executions.append(await client.submit(session_name, "import time; print(flush=True); time.sleep(60)"))
        async with aclosing(client.stream(executions[-1])) as events:
            await anext(event async for event in events if event.kind == "output")

    async def interrupt_cell():
        await client.interrupt(session_name)
        assert (await client.wait(executions[-1].id)).phase == "Cancelled"

    async def define_variable():
        await client.run(session_name, "previous_kernel = True")
        await wait_for_warm_pools(deployment, 1)

    async def run_cell_after(*session_actions):
        for action in session_actions:
            await action(session_name)
        assert (await client.run(session_name, "'previous_kernel' in dir()")).text == "False\n"

    await time_operation(deployment, "Interrupt a running cell, until it ends", interrupt_cell, 5, start_sleeping_cell)
    restart, resume = partial(run_cell_after, client.restart), partial(run_cell_after, client.pause, client.resume)
    await time_operation(deployment, "Restart, to the first result", restart, 3, define_variable)
    await time_operation(deployment, "Pause and resume, to the first result", resume, 3, define_variable)
