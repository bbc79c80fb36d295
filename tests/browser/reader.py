"""Using the HTML page as a reader does."""

import re
from pathlib import Path

from harness import draw
from playwright.sync_api import Page

# The page is asked only where to point. All input is real, and all answers are read off the page.
CENTRE = """([name, panel]) => {
    const box = boxOf([...panels[panel].ops.values()].find((op) => op.name === name));
    const origin = canvas.getBoundingClientRect();
    return [origin.x + box.x + box.width / 2, origin.y + box.y + box.height / 2];
}"""

PIXEL = """([x, y]) => {
    const canvas = document.querySelector("canvas"), origin = canvas.getBoundingClientRect();
    return [...canvas.getContext("2d").getImageData(x - origin.x, y - origin.y, 1, 1).data.slice(0, 3)];
}"""

# Every text that the next frame draws.
TEXTS = """() => {
    const [texts, fillText] = [[], context.fillText];
    context.fillText = (text, ...rest) => (texts.push(text), fillText.call(context, text, ...rest));
    draw();
    delete context.fillText;
    return texts;
}"""


class Reader:
    """Someone in front of the page."""

    def __init__(self, page: Page, folder: Path) -> None:
        self.page = page
        self.file = folder / "timeline.html"
        self.details = page.locator("#details")
        self.tooltip = page.locator("#tooltip")

    def open(self, command: str) -> None:
        self.result = draw(command, self.file)
        self.page.goto("about:blank")
        self.page.goto(self.file.as_uri())

    def settle(self) -> None:
        self.page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def centre(self, name: str, panel: int = 0) -> tuple[float, float]:
        self.settle()
        x, y = self.page.evaluate(CENTRE, [name, panel])
        return x, y

    def click(self, name: str, panel: int = 0) -> None:
        self.page.mouse.click(*self.centre(name, panel))

    def colour(self, name: str) -> list[int]:
        """The colour of an op's box, clear of its label."""
        x, y = self.centre(name)
        return list(self.page.evaluate(PIXEL, [x, y - 12]))

    def texts(self) -> list[str]:
        return list(self.page.evaluate(TEXTS))

    def shown(self) -> tuple[float, float]:
        self.settle()
        start, end = re.findall(r"[\d.]+", self.page.locator("#range").inner_text())
        return float(start), float(end)
