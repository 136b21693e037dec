"""Provides the `browser` fixture, a real Chromium. Test modules import the fixture by name."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

# Without these options, Chromium contacts Google's servers on every start.
_OFFLINE_OPTIONS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_LOOPBACK_ONLY_OPTION = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"


@pytest.fixture(scope="module")
def browser():
    """The scope is one module, because no async test can run while Playwright's event loop is running."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=executable, args=[*_OFFLINE_OPTIONS, _LOOPBACK_ONLY_OPTION]
        )
        yield chromium
        chromium.close()
