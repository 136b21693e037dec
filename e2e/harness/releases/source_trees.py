"""A version of the project's source, and the Python that it runs on."""

import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[3]


class SourceTree(NamedTuple):
    root: Path
    python_version: str
    # An interpreter of `python_version` on this machine.
    python_executable: Path
    # Appended to image names, so that each tree's images are cached separately.
    image_name_suffix: str = ""

    def read_project(self, directory="."):
        return tomllib.loads((self.root / directory / "pyproject.toml").read_text())


WORK_TREE = SourceTree(REPOSITORY, (REPOSITORY / ".python-version").read_text().strip(), Path(sys.executable))
