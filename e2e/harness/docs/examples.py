"""Extracts the manual's fenced code blocks, so that tests can run them."""

import re
from pathlib import Path
from typing import NamedTuple

DOCS_DIRECTORY = Path(__file__).parents[3] / "docs"


class CodeBlock(NamedTuple):
    heading: str
    language: str
    code: str


def read_code_blocks(page_path):
    """Returns the fenced blocks of a Markdown file, each with the nearest heading above it."""
    blocks, heading = [], ""
    for match in re.finditer(r"^#+ ([^\n]*)|^ *```(\w*)\n(.*?)^ *```", page_path.read_text(), re.M | re.S):
        heading = match[1] or heading
        if match[2]:
            blocks.append(CodeBlock(heading, match[2], match[3]))
    return blocks


def read_examples(page, language):
    """Returns (heading, code) for each block in `language` on a page of the current manual."""
    blocks = read_code_blocks(DOCS_DIRECTORY / page)
    return [(block.heading, block.code) for block in blocks if block.language == language]
