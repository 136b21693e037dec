"""Describes how to run each code block of a released version's README and manual on a local stack."""

import textwrap
from typing import NamedTuple

from harness.docs.examples import read_code_blocks


class Program(NamedTuple):
    """The blocks in `language` on `page`, in order, between `setup` and `epilogue`."""

    page: str
    language: str
    expected_outputs: tuple[str, ...]
    setup: str = ""
    epilogue: str = ""
    # (placeholder, value) pairs.
    substitutions: tuple[tuple[str, str], ...] = ()
    # Whether later blocks continue the `with` statement that ends the first.
    continues_with_statement: bool = False

    def __str__(self):
        return f"{self.page.removeprefix('docs/')}-{self.language}"

    def build_source(self, tree):
        first_block, *later_blocks = [
            block.code for block in read_code_blocks(tree.root / self.page) if block.language == self.language
        ]
        if self.continues_with_statement:
            later_blocks = [textwrap.indent(code, "    ") for code in later_blocks]
        source = "\n".join([first_block, *later_blocks])
        if self.language == "console":
            source = "\n".join(line.removeprefix("$ ") for line in source.splitlines() if line.startswith("$ "))
        for placeholder, value in self.substitutions:
            source = source.replace(placeholder, value)
        return "\n".join([self.setup, source, self.epilogue])


# These use only the HTTP API and kubectl, so they run with the released client too.
CLIENT_PROGRAMS = [
    Program("README.md", "console", ("42\n", "first ")),
    Program("docs/api.md", "python", ("42\n", "0\\n")),
    Program(
        "docs/api.md", "sh", ('"text/plain":"42"', "42\n", "from-shell"), substitutions=(("Key: first", "Key: '$$'"),)
    ),
    Program(
        "docs/agents.md",
        "python",
        ("| region | units |\n", "1.1\n"),
        substitutions=(('kernel.eval("tool(', 'result = kernel.eval("tool('),),
        epilogue="print(result.text.strip())",
        continues_with_statement=True,
    ),
    Program(
        "docs/files.md",
        "sh",
        ("sales.csv", "polars"),
        setup="kernelyard run --session demo -c pass",
        epilogue="kernelyard sessions delete demo",
    ),
    Program(
        "docs/notebooks.md",
        "python",
        ("'48'", "tax 20.0\n"),
        setup="import kernelyard; client = kernelyard.Client(); session = client.create_session().name",
        epilogue="print('tax', client.variables.get('tax').current.value); client.delete_session(session)",
    ),
    Program("docs/notebooks.md", "sh", ('"42"',), epilogue="cat out.ipynb"),
]
# These use the database or the Kubernetes API, so they run only with the server's version of the client.
ADMIN_PROGRAMS = [
    Program("docs/kubectl.md", "sh", ("Completed 42\n",)),
    Program(
        "docs/access.md",
        "sh",
        ("ky_", "Ask the platform team."),
        substitutions=(("revoke ID", "revoke \"$(kernelyard token list | awk '/ ci /{print $1}')\""),),
    ),
]
# Shell blocks that need a cluster, a registry, a browser or a Daytona account. README.md runs `make`.
CLUSTER_PAGES = ["docs/playbooks.md", "docs/install.md", "docs/monitoring.md", "docs/jupyterlab.md", "docs/daytona.md"]
