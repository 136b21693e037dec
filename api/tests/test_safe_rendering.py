"""Opens rendered outputs in Chromium, with a local server that records every connection to it."""

import socketserver
import threading

import pytest

from harness.browser import browser  # noqa: F401
from harness.builders.notebooks import build_code_cell, build_ipynb
from harness.polling import wait_until

MARKER_SCRIPT = "document.documentElement.setAttribute('ran', 'yes')"
HTML = f"""<p id="shown">shown</p><script>{MARKER_SCRIPT}</script><img src="URL/img" onerror="{MARKER_SCRIPT}">
<link rel="preconnect" href="URL"><link rel="stylesheet" href="URL/css"><iframe src="URL/frame"></iframe>
<style>@import "URL/import"; p {{ background: url(URL/background) }}</style><video poster="URL/poster"></video>"""
SVG = f"""<svg xmlns="http://www.w3.org/2000/svg" onload="{MARKER_SCRIPT}"><text id="shown" y="20">shown</text>
<script>{MARKER_SCRIPT}</script><image href="URL/image" width="9" height="9"/><style>@import "URL/import";</style>
<foreignObject><img xmlns="http://www.w3.org/1999/xhtml" src="URL/img"/></foreignObject></svg>"""
CONTENT_BY_TYPE = {"text/html": HTML, "text/markdown": f"![](URL/markdown)\n\n{HTML}", "image/svg+xml": SVG}
VEGA_LITE = "application/vnd.vegalite.v5+json"


@pytest.fixture(scope="module")
def display_bundle(deployment, shared_session):
    return lambda bundle: deployment.client.run(shared_session, f"display({bundle}, raw=True)")


@pytest.fixture
def listener():
    with socketserver.TCPServer(("127.0.0.1", 0), lambda *_: server.connections.append(1)) as server:
        server.connections, server.url = [], f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("padding", [0, 1 << 20], ids=["inline", "artifact"])
@pytest.mark.parametrize("media_type", CONTENT_BY_TYPE)
def test_rendered_output_runs_no_script_and_fetches_no_url(
    deployment,
    display_bundle,
    browser,  # noqa: F811
    listener,
    media_type,
    padding,
):
    original = CONTENT_BY_TYPE[media_type].replace("URL", listener.url)
    execution = display_bundle(f"{{{media_type!r}: {original!r} + ' ' * {padding}}}")
    reply = deployment.http.get(f"/executions/{execution.id}/outputs/0/rendered")
    assert reply.headers["content-security-policy"].startswith("sandbox; default-src 'none'")

    with browser.new_context(extra_http_headers={"Authorization": f"Bearer {deployment.token}"}) as context:
        served_page, embedded_page = context.new_page(), context.new_page()
        served_page.goto(str(reply.url))
        assert served_page.evaluate("origin") == "null"
        # Embedding drops the API's response headers, as it does in a web client's iframe.
        embedded_page.set_content(reply.text)
        for page in (served_page, embedded_page):
            assert "shown" in page.evaluate("document.documentElement.textContent")
            assert page.evaluate("document.documentElement.getAttribute('ran')") is None
    assert listener.connections == []

    (output,) = deployment.client.get_execution(execution.id).outputs
    link = output["metadata"].get("kernelyard", {}).get("artifacts", {}).get(media_type)
    assert (
        deployment.client.artifact(link["id"]).decode() if padding else output["data"][media_type]
    ).strip() == original


def test_unsanitized_markup_runs_its_script_and_fetches_its_urls(browser, listener):  # noqa: F811
    with browser.new_context() as context:
        page = context.new_page()
        page.goto("data:text/html," + HTML.replace("URL", listener.url))
        assert page.evaluate("document.documentElement.getAttribute('ran')") == "yes"
        wait_until(lambda: listener.connections)


@pytest.mark.parametrize(
    ("bundle", "status"),
    [
        ({VEGA_LITE: {"mark": "bar", "data": {"values": [{"url": "only a column"}]}}}, 200),
        ({VEGA_LITE: {"layer": [{"data": {"url": "https://example.com/data.csv"}}]}}, 422),
        ({VEGA_LITE: {"mark": "image", "encoding": {"url": {"field": "a"}}}}, 422),
        ({VEGA_LITE: []}, 422),
        ({"application/javascript": "1"}, 422),
        ({"image/svg+xml": "<svg"}, 422),
        ({"image/png": "x"}, 422),
    ],
)
def test_content_that_cannot_be_sanitized_is_rejected(deployment, display_bundle, bundle, status):
    assert deployment.http.get(f"/executions/{display_bundle(bundle).id}/outputs/0/rendered").status_code == status


def test_output_is_served_as_its_richest_type_or_the_requested_type(deployment, display_bundle):
    bundle = {"text/plain": "<b>", "image/png": "cG5n", "text/markdown": "**bold**", "application/javascript": "1"}
    path = f"/executions/{display_bundle(bundle).id}/outputs/0/rendered"

    def get_rendered(**query):
        reply = deployment.http.get(path, params=query)
        return reply.headers["content-type"].partition(";")[0], reply.text.strip()

    assert get_rendered() == ("text/html", "<p><strong>bold</strong></p>")
    assert (get_rendered(type="image/png"), get_rendered(type="text/plain")) == (
        ("image/png", "png"),
        ("text/plain", "<b>"),
    )
    assert "has only these types" in get_rendered(type="text/html")[1]


def test_imported_output_is_sanitized(deployment):
    output = {"output_type": "display_data", "metadata": {}, "data": {"text/html": HTML.splitlines(True)}}
    notebook = deployment.client.notebooks.import_ipynb(build_ipynb(build_code_cell("", id="a", outputs=[output]))).id
    reply = deployment.http.get(f"/notebooks/{notebook}/blocks/a/outputs/0/rendered")

    assert '<p id="shown">' in reply.text and MARKER_SCRIPT not in reply.text
    assert reply.headers["content-security-policy"].startswith("sandbox;")
    for missing_path in ("a/outputs/1", "b/outputs/0"):
        assert deployment.http.get(f"/notebooks/{notebook}/blocks/{missing_path}/rendered").status_code == 404
