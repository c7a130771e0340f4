import contextlib

import pytest

from tests.web.browser.chromium import DESKTOP, chromium


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright's event loop runs, no async test can."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser):
    """Open a tab in a browser profile of its own. No script may fail or break the CSP."""
    faults = []

    def note(message):
        if "Content Security Policy" in message.text and "frame-ancestors" not in message.text:
            faults.append(message.text)

    with contextlib.ExitStack() as profiles:

        def open_tab(gateway, **options):
            options = {"base_url": gateway.url, "viewport": DESKTOP, **options}
            tab = profiles.enter_context(browser.new_context(**options)).new_page()
            tab.on("pageerror", faults.append)
            tab.on("console", note)
            return tab

        yield open_tab
    assert faults == []


@pytest.fixture
def tab(open_tab, gateway):
    return open_tab(gateway)
