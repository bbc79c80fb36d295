"""The SVG as a browser parses it, in light and in dark."""

from pathlib import Path

import pytest
from harness import CASES, HOSTILE, draw
from playwright.sync_api import Page

OUTSIDE = """() => {
    const page = document.querySelector("svg").getBoundingClientRect();
    const isOutside = (box) => box.left < 0 || box.top < 0 || box.right > page.right || box.bottom > page.bottom;
    const parts = [...document.querySelectorAll("text, rect, path")];
    return parts.filter((part) => isOutside(part.getBoundingClientRect())).map((part) => part.outerHTML);
}"""

BRIGHTNESS = "(part) => getComputedStyle(part).fill.match(/\\d+/g).reduce((sum, value) => sum + value / 765, 0)"


def show(page: Page, command: str, folder: Path) -> None:
    """Parses the file as XML, as for an image, and puts it on the page."""
    file = folder / "timeline.svg"
    draw(command, file)
    parse = "(text) => document.body.append(new DOMParser().parseFromString(text, 'image/svg+xml').documentElement)"
    page.evaluate(parse, file.read_text(encoding="utf-8"))
    assert page.locator("parsererror").count() == 0


@pytest.mark.parametrize("case", CASES)
def test_it_fits_its_frame_and_reads_in_both_themes(page: Page, tmp_path: Path, case: str) -> None:
    show(page, CASES[case], tmp_path)
    assert page.evaluate(OUTSIDE) == []
    paper, ink = page.locator(".page"), page.locator(".title")
    assert paper.evaluate(BRIGHTNESS) - ink.evaluate(BRIGHTNESS) > 0.7
    page.emulate_media(color_scheme="dark")
    assert ink.evaluate(BRIGHTNESS) - paper.evaluate(BRIGHTNESS) > 0.7


def test_names_stay_text(page: Page, tmp_path: Path) -> None:
    show(page, f"{HOSTILE} --show streams", tmp_path)
    tags = page.evaluate("[...document.querySelectorAll('svg *')].map((part) => part.tagName)")
    assert set(tags) == {"desc", "style", "rect", "title", "text", "tspan", "path"}
    hovers = page.locator("svg title").all_text_contents()
    assert any(hover.startswith("</script><script>window.hacked=1</script> on worker 0") for hover in hovers)
