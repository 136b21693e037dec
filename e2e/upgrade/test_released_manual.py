"""The programs in each released version's README, manual and examples, run against the current code."""

import os
import shutil

import nbformat
import pytest
import yaml

from harness import helm
from harness.docs.examples import read_code_blocks
from harness.releases.source_trees import WORK_TREE
from upgrade.manual_programs import ADMIN_PROGRAMS, CLIENT_PROGRAMS, CLUSTER_PAGES

# The first run on a machine installs the release.
pytestmark = pytest.mark.timeout(900)
EXAMPLE_OUTPUTS = {
    "agent.py": ("| region | units |\n| --- | --- |\n| north |", "1 image, image/png\nPublished "),
    "tool_bridge.py": ("GBP 1.3\nXYZ PermissionError: This currency is not approved.",),
    "mcp_client.py": ("eval", "list_files", "read_file", "reset", "write_file", "\n42\n"),
}


@pytest.fixture(params=["current-client", "released-client"])
def client_tree(request, released_tree):
    return WORK_TREE if request.param == "current-client" else released_tree


def list_pages(tree):
    return [str(path.relative_to(tree.root)) for path in (tree.root / "README.md", *tree.root.glob("docs/*.md"))]


def read_yaml_documents(tree):
    blocks = (block for page in list_pages(tree) for block in read_code_blocks(tree.root / page))
    sources = [block.code for block in blocks if block.language == "yaml"]
    sources += [path.read_text() for path in tree.root.glob("examples/*.yaml")]
    return [yaml.safe_load(source.replace("DIGEST", "a" * 64)) for source in sources]


def check_program(program, upgrade, client_tree, directory):
    shutil.copy(upgrade.released_tree.root / "examples/sales.csv", directory)
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("6 * 7")]), directory / "report.ipynb")
    kubectl_directory = os.path.dirname(upgrade.stack.environment["KUBECTL"])
    search_path = os.pathsep.join([str(client_tree.python_executable.parent), kubectl_directory, os.environ["PATH"]])
    interpreter = ("python", "-c") if program.language == "python" else ("bash", "-ec")
    source = program.build_source(upgrade.released_tree)

    output = upgrade.stack.run_command(*interpreter, source, cwd=directory, PATH=search_path)

    assert [expected for expected in program.expected_outputs if expected not in output] == [], output


@pytest.mark.parametrize("program", CLIENT_PROGRAMS, ids=str)
def test_client_program_runs(upgrade, client_tree, program, tmp_path):
    check_program(program, upgrade, client_tree, tmp_path)


@pytest.mark.parametrize("program", ADMIN_PROGRAMS, ids=str)
def test_admin_program_runs(upgrade, program, tmp_path):
    check_program(program, upgrade, WORK_TREE, tmp_path)


@pytest.mark.parametrize("file_name", EXAMPLE_OUTPUTS)
def test_example_runs(upgrade, client_tree, file_name):
    example_path = upgrade.released_tree.root / "examples" / file_name
    output = upgrade.stack.run_command(client_tree.python_executable, example_path)
    assert [expected for expected in EXAMPLE_OUTPUTS[file_name] if expected not in output] == [], output


def test_demo_runs(upgrade, tmp_path):
    """This is the README's `make demo`. It starts a separate stack."""
    demo_path = upgrade.released_tree.root / "examples/demo.py"
    output = upgrade.stack.run_command(WORK_TREE.python_executable, demo_path, cwd=tmp_path)
    assert "runtimesession.kernelyard.dev/demo" in output
    assert (tmp_path / "build/demo.png").read_bytes().startswith(b"\x89PNG")


def test_manifests_are_accepted(upgrade):
    manifests = [document for document in read_yaml_documents(upgrade.released_tree) if "kind" in document]
    for index, manifest in enumerate(manifests):
        manifest["metadata"] = {"name": f"manifest-{index}"}
    options = ("--dry-run=server", "--validate=strict", "--output=name", "--filename=-")
    output = upgrade.stack.run_kubectl("create", *options, stdin=yaml.safe_dump_all(manifests))
    assert len(output.split()) == len(manifests) > 0


def test_chart_values_are_accepted(released_tree):
    value_sets = [document for document in read_yaml_documents(released_tree) if "kind" not in document]
    assert value_sets
    for values in value_sets:
        assert helm.render_manifests(**{"workspaces": {"research": {}}} | values)


@pytest.mark.parametrize("page", CLUSTER_PAGES)
def test_cluster_commands_remain_in_the_current_manual(released_tree, page):
    """These cannot run on a local stack. test_helm_install.py runs those in the current playbooks."""

    def read_command_lines(tree):
        blocks = read_code_blocks(tree.root / page)
        return {line for block in blocks if block.language == "sh" for line in block.code.splitlines()}

    assert read_command_lines(released_tree) - read_command_lines(WORK_TREE) == set()


def test_every_released_program_is_covered(released_tree):
    covered = {(program.page, program.language) for program in CLIENT_PROGRAMS + ADMIN_PROGRAMS}
    covered |= {(page, "sh") for page in ("README.md", *CLUSTER_PAGES)}
    programs = {
        (page, block.language)
        for page in list_pages(released_tree)
        for block in read_code_blocks(released_tree.root / page)
        if block.language in ("sh", "console", "python")
    }
    assert programs <= covered
    assert {path.name for path in released_tree.root.glob("examples/*.py")} <= {"demo.py", *EXAMPLE_OUTPUTS}
