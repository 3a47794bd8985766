"""Real Chromium, one for each worker. An error on a page's console, such as a breach of its policy, fails the test."""

import asyncio
import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.services import TOKEN

_OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="session")
def chromium():
    """Gives a context manager. Outside it, Playwright's event loop is set aside, or `asyncio.run` would refuse."""
    path = shutil.which("chromium")
    assert path, "these tests need `chromium` on the PATH"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        browser, loop = playwright.chromium.launch(executable_path=path, args=_OFFLINE), asyncio.get_running_loop()

        @contextmanager
        def in_use():
            asyncio._set_running_loop(loop)
            try:
                yield browser
            finally:
                asyncio._set_running_loop(None)

        asyncio._set_running_loop(None)
        yield in_use
        asyncio._set_running_loop(loop)


def sign_in(page, token=TOKEN):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    page.wait_for_url(lambda url: "/login" not in url)


@pytest.fixture
def visit(chromium):
    """`visit(service, path)` gives a page, signed in with `token` unless that is None.

    `refusals` lists the HTTP errors that the test means to cause. Other options go to Playwright's `new_context`.
    """
    complaints = []

    def open_page(service, path, token=TOKEN, refusals=(), **options):
        def on_console(message):
            if message.type == "error" and not any(f"status of {status}" in message.text for status in refusals):
                complaints.append(f"{message.text} at {message.location['url']}")

        context = stack.enter_context(browser.new_context(base_url=str(service.http.base_url), **options))
        page = context.new_page()
        page.on("console", on_console)
        page.on("pageerror", lambda error: complaints.append(error.stack or error.message))
        if token:
            opened = service.http.post("/api/v1/sessions", headers={"Authorization": f"Bearer {token}"})
            service.http.cookies.clear()
            name, _, value = opened.raise_for_status().headers["set-cookie"].partition(";")[0].partition("=")
            secure = name.startswith("__Host-")
            context.add_cookies([{"name": name, "value": value, "domain": "127.0.0.1", "path": "/", "secure": secure}])
        page.goto(path)
        return page

    with chromium() as browser, ExitStack() as stack:
        yield open_page
    assert not complaints
