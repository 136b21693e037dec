"""The limiter, the worker processes and the JSON writer that keep large requests within their budgets."""

import asyncio
import io
import json
import random
from functools import partial

import pytest

from kernelyard_api.capacity.jobs import create_spool_file
from kernelyard_api.capacity.limiter import FairLimiter
from kernelyard_api.capacity.processes import ProcessLimits, ResourceLimitError, run_in_process
from kernelyard_api.content.json_writer import JsonWriter, LazyObject, LazyString, iterate_text
from kernelyard_api.rendering import renderers


async def test_one_users_backlog_does_not_delay_another_user():
    limiter, admitted = FairLimiter(1, 1), []

    async def use_limiter(user):
        async with limiter.reserve_capacity(user):
            admitted.append(user)
            await asyncio.sleep(0)

    await asyncio.gather(*map(use_limiter, "aaaab"))
    assert "".join(admitted) == "abaaa"


async def test_cancelled_requests_release_their_capacity():
    limiter, rng = FairLimiter(5, 3), random.Random(0)

    async def use_limiter(user, weight):
        async with limiter.reserve_capacity(user, weight):
            await asyncio.sleep(0)

    tasks = [asyncio.create_task(use_limiter(rng.randrange(4), rng.randrange(1, 5))) for _ in range(300)]
    for _ in range(300):
        await asyncio.sleep(0)
        rng.choice(tasks).cancel()
    async with asyncio.timeout(30):
        await asyncio.wait(tasks)
        await limiter.acquire(0, 3)
        await limiter.acquire(1, 2)


@pytest.mark.parametrize(
    ("media_type", "content", "limits", "cause"),
    [
        ("text/markdown", b"- a\n" * 500_000, ProcessLimits(16 << 20), "16 MiB of memory"),
        ("text/html", b"<p>a" * 2_000_000, ProcessLimits(48 << 20), "48 MiB of memory"),
        ("text/markdown", b"- a\n" * 2_000_000, ProcessLimits(1 << 30, cpu_seconds=1), "1 seconds of CPU"),
    ],
    ids=["python memory", "native memory", "cpu"],
)
async def test_worker_error_names_the_exceeded_limit(media_type, content, limits, cause):
    with create_spool_file() as file, pytest.raises(ResourceLimitError, match=cause):
        file.write(content)
        await run_in_process(partial(renderers.render_file, media_type), file, limits)


async def test_lazy_strings_do_not_depend_on_chunk_boundaries():
    rng = random.Random(0)
    for _ in range(500):
        chunks = ["".join(rng.choices('a"\\\r\n\u2028é', k=rng.randrange(4))) for _ in range(rng.randrange(5))]
        file, text = io.BytesIO(), "".join(chunks)
        value = LazyObject(text=LazyString(iterate_text(chunks)), lines=LazyString(iterate_text(chunks), True))
        await JsonWriter(file, formatted=True).write_value(value)
        expected = {"lines": text.splitlines(keepends=True), "text": text}
        assert file.getvalue().decode() == json.dumps(expected, indent=1, ensure_ascii=False)
