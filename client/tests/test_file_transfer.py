"""`kernelyard cp --recursive` with a fake session."""

from datetime import UTC, datetime
from pathlib import PurePosixPath

from kernelyard.cli.file_transfer import download_path
from kernelyard.models import FileEntry


class FakeFiles:
    def __init__(self, names):
        self._entries = [FileEntry(name, "file", 0, datetime.now(UTC)) for name in names]

    def list(self, session, path):
        return self._entries

    def download(self, session, path, target):
        target.touch()


def test_download_skips_entry_names_that_are_paths(tmp_path, capsys):
    files = FakeFiles(["../relative", str(tmp_path / "absolute"), "..", "valid"])

    download_path(files, "session", PurePosixPath("results"), tmp_path / "copy", True, False)

    assert sorted(tmp_path.rglob("*")) == [tmp_path / "copy", tmp_path / "copy" / "valid"]
    assert capsys.readouterr().err.count("Skipped") == 3
