"""Pagination of large directories."""

import sys

import pytest

from kernelyard_sidecar.relay import listing
from kernelyard_sidecar.relay.directory import SessionDirectory


@pytest.fixture(scope="module")
def scandir_calls():
    calls = []
    sys.addaudithook(lambda event, arguments: event == "os.scandir" and calls.append(arguments))
    return calls


def list_all_names(directory, page_size):
    names = []
    while page := SessionDirectory(directory).list_entries("", names[-1] if names else "", page_size):
        names += [entry["name"] for entry in page]
    return names


@pytest.mark.parametrize(("batch_size", "max_scans"), [(100_000, 1), (1000, 5)])
def test_a_large_directory_is_scanned_once_for_each_batch(tmp_path, monkeypatch, scandir_calls, batch_size, max_scans):
    monkeypatch.setattr(listing, "_MAX_BATCH_NAMES", batch_size)
    expected = sorted(f"{index}-é" for index in range(3000))
    for name in expected:
        (tmp_path / name).touch()
    scandir_calls.clear()

    assert list_all_names(tmp_path, 100) == expected
    assert 1 <= len(scandir_calls) <= max_scans


def test_page_is_full_after_deletions_and_first_page_bypasses_the_cache(tmp_path):
    names = [f"{index:04}" for index in range(2000)]
    for name in names:
        (tmp_path / name).touch()
    directory = SessionDirectory(tmp_path)
    directory.list_entries("", "", 10)
    for name in names[10:15]:
        (tmp_path / name).unlink()
    (tmp_path / "0").touch()

    assert [entry["name"] for entry in directory.list_entries("", names[9], 10)] == names[15:25]
    assert directory.list_entries("", "", 1)[0]["name"] == "0"
