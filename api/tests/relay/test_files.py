"""A session's files, through the API and the command line."""

import asyncio
import os
import random

import httpx
import pytest

from harness.deployments.deployment import make_unique_name
from harness.polling import wait_until
from kernelyard import ApiError, KernelyardError


@pytest.fixture(scope="module")
def session_name(deployment):
    session_name = deployment.client.create_session(make_unique_name("s")).name
    yield session_name
    deployment.client.delete_session(session_name)


def get_status_and_reason(action, *arguments, **options):
    with pytest.raises(ApiError) as caught:
        action(*arguments, **options)
    return caught.value.status, caught.value.reason


@pytest.mark.parametrize("path", ["a.txt", "deep/er/näme %2F #?.txt", ".hidden", 'quote"d\tname'])
def test_the_kernel_and_the_api_see_the_same_file(deployment, session_name, path):
    assert deployment.client.files.write(session_name, path, "héllo").size == 6
    assert (
        deployment.client.run(
            session_name, f"print(open({path!r}, 'r+').read()); _ = open({path!r}, 'w').write('x')"
        ).text
        == "héllo\n"
    )
    assert deployment.client.files.read(session_name, path) == b"x"
    deployment.client.files.delete(session_name, path)
    assert get_status_and_reason(deployment.client.files.read, session_name, path) == (404, "FileNotFound")


@pytest.mark.parametrize("size", [0, 20_000_001])
def test_content_arrives_unchanged(deployment, session_name, tmp_path, size):
    (tmp_path / "up").write_bytes(content := random.Random(size).randbytes(size))
    deployment.client.files.upload(session_name, tmp_path / "up")
    deployment.client.files.download(session_name, "up", tmp_path / "down")
    assert (tmp_path / "down").read_bytes() == content


def test_download_is_sent_as_an_attachment(deployment, session_name):
    deployment.client.files.write(session_name, "page.html", "<p>hi</p>")
    headers = deployment.http.get(f"/sessions/{session_name}/files/page.html").headers
    assert headers["content-type"] == "application/octet-stream"
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''page.html"


def test_listing_is_paginated_by_name(deployment, session_name):
    deployment.client.run(
        session_name, "import os; os.makedirs('many/sub'); [open(f'many/{n:04}', 'w').close() for n in range(1200)]"
    )
    entries = deployment.client.files.list(session_name, "many")
    assert [entry.name for entry in entries] == [f"{n:04}" for n in range(1200)] + ["sub"]
    assert (entries[0].kind, entries[0].size, entries[-1].kind) == ("file", 0, "directory")
    assert ".kernelyard" not in [entry.name for entry in deployment.client.files.list(session_name)]
    assert get_status_and_reason(deployment.client.files.delete, session_name, "many") == (409, "DirectoryNotEmpty")
    deployment.client.files.delete(session_name, "many", recursive=True)
    assert get_status_and_reason(deployment.client.files.list, session_name, "many") == (404, "FileNotFound")


def test_paths_outside_the_session_directory_are_rejected(deployment, session_name, tmp_path):
    files = deployment.client.files
    (tmp_path / "kept").write_text("outside")
    files.write(session_name, "real/inside", "inside")
    deployment.client.run(session_name, f"import os; os.symlink({str(tmp_path)!r}, 'out'); os.symlink('real', 'alias')")
    for action, *arguments in ([files.read], [files.delete], [files.list], [files.write, "changed"]):
        assert get_status_and_reason(action, session_name, "out/kept", *arguments) == (403, "OutsideFolder")
        for path in ("../kept", str(tmp_path / "kept"), "a\0b"):
            assert get_status_and_reason(action, session_name, path, *arguments) == (422, "InvalidRequest")
    assert files.read(session_name, "alias/inside") == b"inside"
    files.delete(session_name, "out", recursive=True)
    assert (tmp_path / "kept").read_text() == "outside"


def test_paths_that_are_not_regular_files_are_rejected(deployment, session_name):
    files = deployment.client.files
    files.write(session_name, "odd/file", "x")
    deployment.client.run(session_name, "import os; os.mkfifo('odd/pipe')")
    for path in ("odd", "odd/pipe", "."):
        assert (
            get_status_and_reason(files.read, session_name, path)
            == get_status_and_reason(files.write, session_name, path, "x")
            == (409, "NotAFile")
        )
    assert get_status_and_reason(files.write, session_name, "odd/file/below", "x") == (409, "NotADirectory")
    assert get_status_and_reason(files.write, session_name, "n" * 300, "x") == (422, "InvalidPath")
    assert get_status_and_reason(files.delete, session_name, ".", recursive=True) == (422, "InvalidPath")


def test_oversized_upload_is_rejected_before_its_body_is_sent(deployment, session_name, tmp_path):
    (tmp_path / "huge").touch()
    os.truncate(tmp_path / "huge", (1 << 30) + 1)
    assert get_status_and_reason(deployment.client.files.upload, session_name, tmp_path / "huge") == (
        413,
        "FileTooLarge",
    )


def test_interrupted_upload_keeps_the_old_file(deployment, session_name):
    deployment.client.files.write(session_name, "cut/file", "old")

    def count_files():
        return deployment.client.run(session_name, "import os; len(os.listdir('cut'))").text

    def generate_content():
        yield b"new" * 100_000
        wait_until(lambda: count_files() == "2\n")
        raise InterruptedError

    with pytest.raises((InterruptedError, httpx.HTTPError)):
        deployment.create_http_client().put(f"/sessions/{session_name}/files/cut/file", content=generate_content())
    wait_until(lambda: count_files() == "1\n")
    assert deployment.client.files.read(session_name, "cut/file") == b"old"


async def test_files_are_served_while_a_cell_runs(deployment, session_name):
    async with deployment.create_async_client() as client:
        wait_code = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.02)"
        execution = await client.submit(session_name, wait_code)
        await asyncio.gather(*(client.files.write(session_name, f"busy/{n}", str(n)) for n in range(8)))
        await client.files.write(session_name, "go", "")
        assert (await client.wait(execution.id)).phase == "Completed"


def test_file_request_starts_a_stopped_session_but_not_a_paused_one(deployment, session):
    deployment.client.files.write(session, "kept", "yes")
    assert deployment.client.run(session, "import os; os._exit(1)").phase == "Lost"
    viewer = deployment.create_client(deployment.create_token("admin", "viewer"))
    assert get_status_and_reason(viewer.files.read, session, "kept") == (409, "SessionStopped")
    assert deployment.client.files.read(session, "kept") == viewer.files.read(session, "kept") == b"yes"
    assert get_status_and_reason(viewer.files.write, session, "kept", "no")[0] == 403
    assert deployment.client.pause(session).generation == 2
    assert get_status_and_reason(deployment.client.files.list, session) == (409, "SessionPaused")


def test_download_fails_without_a_partial_file_when_its_generation_ends(deployment, session, tmp_path):
    deployment.client.run(session, "open('large', 'w').truncate(1 << 30)")
    with (
        pytest.raises(httpx.HTTPError),
        deployment.create_http_client().stream("GET", f"/sessions/{session}/files/large") as response,
    ):
        deployment.client.pause(session)
        for _ in response.iter_raw():
            pass
    with pytest.raises(KernelyardError):
        deployment.client.files.download(session, "large", tmp_path / "large")
    assert not list(tmp_path.iterdir())


def test_other_members_cannot_access_the_files(deployment, session_name):
    other_client = deployment.create_client(deployment.create_token("stranger"))
    assert (
        get_status_and_reason(other_client.files.list, session_name)
        == get_status_and_reason(other_client.files.write, session_name, "a", "")
        == (404, "SessionNotFound")
    )


def test_operator_relay_requires_a_ticket(deployment):
    [replica] = deployment.run_sql("select address from replicas")
    for headers in ({}, {"Authorization": f"Bearer {deployment.token}"}):
        assert httpx.get(f"http://{replica['address']}/relay", headers=headers).status_code == 401


def test_cp_copies_directories_both_ways(deployment, session_name, tmp_path):
    (tmp_path / "tree/sub").mkdir(parents=True)
    (tmp_path / "tree/sub/leaf").write_text("leaf")
    assert "--recursive" in deployment.run_cli("cp", tmp_path / "tree", f"{session_name}:").stderr
    assert deployment.run_cli("cp", "-r", tmp_path / "tree", f"{session_name}:").returncode == 0
    assert deployment.run_cli("cp", "-r", f"{session_name}:tree", tmp_path / "back").returncode == 0
    assert deployment.run_cli("cp", f"{session_name}:tree/sub/leaf", tmp_path).returncode == 0
    assert (tmp_path / "back/sub/leaf").read_text() == (tmp_path / "leaf").read_text() == "leaf"
    assert "leaf" in deployment.run_cli("ls", f"{session_name}:tree/sub").stdout
    assert deployment.run_cli("rm", "-r", f"{session_name}:tree").returncode == 0
    assert get_status_and_reason(deployment.client.files.list, session_name, "tree") == (404, "FileNotFound")
