"""A browser that can reach nothing but `localhost`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, sync_playwright
from reader import Reader


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or None,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"],
        )


@pytest.fixture
def page(browser: Browser, request: pytest.FixtureRequest) -> Iterator[Page]:
    context = browser.new_context(viewport={"width": 1400, "height": 800}, service_workers="block")
    page = context.new_page()
    yield page
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, re.sub(r"\W+", "-", request.node.name)[:120] + ".png"), full_page=True)
    context.close()


@pytest.fixture
def reader(page: Page, tmp_path: Path) -> Iterator[Reader]:
    """Any error, and any request but for the file itself, fails the test."""
    reader = Reader(page, tmp_path)
    faults: list[str] = []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    own = reader.file.as_uri()
    page.on("request", lambda request: None if request.url.startswith(own) else faults.append(request.url))
    yield reader
    assert faults == []
