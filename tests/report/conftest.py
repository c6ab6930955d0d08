import shutil
from dataclasses import dataclass, field

import pytest

from benchmarks.views import CHROMIUM_FLAGS


@dataclass
class Tab:
    page: object
    errors: list = field(default_factory=list)
    requests: list = field(default_factory=list)


@pytest.fixture(scope="module")
def browser():
    """For one module only, since playwright's event loop would be in the way of other tests."""
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    tab = Tab(browser.new_page(viewport={"width": 1280, "height": 1000}, permissions=["clipboard-read"]))
    tab.page.on("pageerror", lambda error: tab.errors.append(str(error)))
    tab.page.on("console", lambda message: message.type == "error" and tab.errors.append(message.text))
    tab.page.on("request", lambda request: tab.requests.append(request.url))
    return tab


@pytest.fixture
def show(tab, tmp_path):
    """Opens a result's HTML report, which must raise no error and fetch nothing."""

    def show(result, width=1280, anchor=""):
        tab.page.set_viewport_size({"width": width, "height": 900})
        tab.page.goto(result.report(tmp_path / "trace.html").as_uri() + anchor)
        tab.page.wait_for_selector("body[data-ready]")
        return tab.page

    del tab.errors[:], tab.requests[:]
    yield show
    assert tab.errors == []
    assert [url for url in tab.requests if not url.startswith("data:")] == [(tmp_path / "trace.html").as_uri()]
