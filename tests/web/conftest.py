import shutil

import pytest

CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS.split())


@pytest.fixture
def open_tab(browser):
    """`open_tab(port, session=None)` signs in and gives a `Tab`. A script error in any tab fails the test."""
    from support.web_page import Tab

    context = browser.new_context(viewport={"width": 1400, "height": 900})
    context.set_default_timeout(60_000)
    errors = []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda message: message.text.startswith(("TypeError", "Ref")) and errors.append(message.text))
    yield lambda port, session=None: Tab(context.new_page(), port, session)
    context.close()
    assert not errors
