import os
import shutil
from pathlib import Path

import pytest

from pytest_agentopt.report.views.registry import write_reports
from tests.report.simulation import run_of

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def tab():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on the PATH: apt-get install chromium")
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        page = browser.new_page(offline=True, permissions=["clipboard-read", "clipboard-write"])
        page.set_default_timeout(10_000)
        yield page
        browser.close()


@pytest.fixture
def show(tab, tmp_path, request):
    """Opens a report. Any error, breach of the CSP or request fails the test.

    To see how each test leaves the page, name a folder in SCREENSHOTS.
    """
    path, troubles = tmp_path / "report.html", []
    here = path.as_uri()
    watchers = {
        "console": lambda message: troubles.append(message.text),
        "pageerror": lambda error: troubles.append(error),
        "request": lambda sent: sent.url.startswith(here) or troubles.append(sent.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)

    def open_(*reports, width=1200, scheme="light", **fields):
        write_reports(run_of(*reports, **fields), {"html": path})
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(here)
        assert tab.get_attribute("body", "data-ready"), troubles
        return tab

    yield open_
    if folder := os.environ.get("SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{request.node.name}.png"))
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert troubles == []
