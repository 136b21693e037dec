"""Checks the relative links in Markdown files."""

import re
from urllib.parse import unquote, urlsplit


def read_prose(page_path):
    """Returns the page's text without its fenced code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page_path.read_text(), flags=re.M | re.S)


def list_anchors(page_path):
    """Returns the anchors that GitHub generates. A repeated heading gets the suffix -1, -2 and so on."""
    headings = re.findall(r"^#+ (.*)", read_prose(page_path), re.M)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {
        f"{slug}-{slugs[:index].count(slug)}" if slug in slugs[:index] else slug for index, slug in enumerate(slugs)
    }


def list_relative_links(page_path):
    text = re.sub(r"`[^`\n]*`", "", read_prose(page_path))
    return [link for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", text) if not urlsplit(link).scheme]


def find_broken_links(page_path):
    def is_valid(link):
        path, _, anchor = unquote(link).partition("#")
        target_path = page_path.parent / path if path else page_path
        return target_path.exists() and (not anchor or anchor in list_anchors(target_path))

    return [link for link in list_relative_links(page_path) if not is_valid(link)]
