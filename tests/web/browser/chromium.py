"""Starting the system's Chromium. Playwright only drives it, and downloads no browser."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

from tests.waiting import PATIENCE

DESKTOP = {"width": 1440, "height": 900}
SMALL_LAPTOP = {"width": 1024, "height": 720}
PHONE = {"width": 375, "height": 740}


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "install Chromium, as with `apt-get install chromium`"
    expect.set_options(timeout=1000 * PATIENCE)
    # These names stand for other sites. The browser resolves no other name but localhost.
    rules = "MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        arguments = [f"--host-resolver-rules={rules}", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=arguments)
