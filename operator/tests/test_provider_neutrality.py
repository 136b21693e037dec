"""Only a provider's own package and the registry may depend on which provider it is."""

import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import kernelyard_operator
import kernelyard_store
from kernelyard_crds.profile import ProfileSpec

PROVIDER_NAMES = get_args(ProfileSpec.model_fields["provider"].annotation)
OPERATOR_DIRECTORY = Path(kernelyard_operator.__file__).parent
ROUTINES_DIRECTORY = Path(kernelyard_store.__file__).parent / "sql" / "routines"
# settings.py declares each provider's settings.
PROVIDER_SPECIFIC_PATHS = ("settings.py", "providers/registry.py", *(f"providers/{name}" for name in PROVIDER_NAMES))


def find_provider_references(source):
    """Returns the line numbers of provider imports, provider names as strings, and any mention of Daytona.

    "pod" and "local" are also ordinary words, so identifiers and comments may contain them.
    """
    line_numbers = {number for number, line in enumerate(source.splitlines(), 1) if "daytona" in line.lower()}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in PROVIDER_NAMES:
            line_numbers.add(node.lineno)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f".{getattr(node, 'module', '')}.{alias.name}." for alias in node.names]
            if any(f".providers.{name}." in path for path in paths for name in PROVIDER_NAMES):
                line_numbers.add(node.lineno)
    return sorted(line_numbers)


@pytest.mark.parametrize(
    "source",
    [
        "is_pod = name == 'pod'",
        "DAYTONA_PREFIX = ''",
        "from kernelyard_operator.providers import local",
        "from kernelyard_operator.providers.pod.egress import EgressRestrictedPodProvider",
        "import kernelyard_operator.providers.pod",
    ],
)
def test_provider_reference_is_detected(source):
    assert find_provider_references(source) == [1]


def test_shared_operator_modules_name_no_provider():
    shared_paths = [
        path
        for path in OPERATOR_DIRECTORY.rglob("*.py")
        if not any(path.is_relative_to(OPERATOR_DIRECTORY / exempt_path) for exempt_path in PROVIDER_SPECIFIC_PATHS)
    ]
    assert OPERATOR_DIRECTORY / "controllers" / "manager.py" in shared_paths
    assert [(path, line) for path in shared_paths for line in find_provider_references(path.read_text())] == []


def test_shared_sql_routines_name_no_provider():
    pattern = re.compile("|".join(["daytona", *(f"'{name}'" for name in PROVIDER_NAMES)]), re.IGNORECASE)
    shared_paths = [path for path in ROUTINES_DIRECTORY.rglob("*.sql") if path.stem not in PROVIDER_NAMES]
    assert shared_paths
    assert [path for path in shared_paths if pattern.search(path.read_text())] == []
