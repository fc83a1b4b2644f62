"""The page in headless Chromium, worked as a user works it."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import Browser, ConsoleMessage, Locator, Page, sync_playwright

from harness import HOST, PATIENCE_SECS

FLAGS = ["--disable-gpu", "--disable-quic"]
LAPTOP_PIXELS = (1366, 700)
CELL_TEXTS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "install Debian's chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=FLAGS)
        yield browser
        browser.close()


class Tab:
    """Each action returns once the page has drawn its outcome."""

    def __init__(self, browser: Browser) -> None:
        width, height = LAPTOP_PIXELS
        self.page: Page = browser.new_page(viewport={"width": width, "height": height})
        self.page.set_default_timeout(1000 * PATIENCE_SECS)
        self.errors: list[str] = []
        self.page.on("console", self._hear)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("dialog", lambda dialog: self.errors.append(f"alert: {dialog.message}"))

    def _hear(self, message: ConsoleMessage) -> None:
        if message.type == "error":
            self.errors.append(message.text)

    def forgive(self, status: int) -> None:
        """The browser logs each refusal by the server as an error, also one that was asked for."""
        assert any(f"status of {status}" in error for error in self.errors), self.errors
        self.errors[:] = [error for error in self.errors if f"status of {status}" not in error]

    def open(self, port: int, **place: Any) -> None:
        self.page.goto("about:blank")
        self.page.goto(f"http://{HOST}:{port}/#{urlencode(place)}")
        self.settle()

    def settle(self) -> None:
        # A link, or Back, is followed a moment after the click.
        self.page.wait_for_timeout(30)
        self.page.wait_for_selector("main[aria-busy=false]")

    def click(self, name: str | re.Pattern[str], role: Any = "button") -> None:
        self.page.get_by_role(role, name=name, exact=True).click()
        self.settle()

    def choose(self, label: str, value: str) -> None:
        self.page.get_by_label(label, exact=True).select_option(value)
        self.settle()

    def type(self, label: str, text: str) -> None:
        self.page.get_by_label(label).fill(text)
        self.press("Enter")

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def figure(self, row: str, column: int) -> Locator:
        head = self.page.get_by_role("rowheader", name=row, exact=True)
        return self.page.locator("[aria-label=Pivot] tr").filter(has=head).locator("td").nth(column)

    def table(self, label: str = "Pivot") -> list[list[str]]:
        rows = self.page.locator(f'[aria-label="{label}"] tbody tr:not([aria-hidden])')
        texts: list[list[str]] = rows.evaluate_all(CELL_TEXTS)
        return texts

    def text(self, selector: str = "main") -> str:
        return self.page.locator(selector).inner_text()

    def download(self, kind: str) -> bytes:
        with self.page.expect_download() as saved:
            self.page.get_by_role("button", name=f"Export as {kind}").first.click()
        return saved.value.path().read_bytes()
