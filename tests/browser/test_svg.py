"""The SVG as a browser parses it, in light and in dark."""

from pathlib import Path

import pytest
from harness import CASES, HOSTILE, ONE_F_ONE_B, REPLAY, REPLICAS, RING, SKIPPED, UNSAFE, draw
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
    page.evaluate("document.body.replaceChildren()")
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


def texts(page: Page) -> list[str]:
    return page.locator("svg text").all_text_contents()


@pytest.mark.parametrize(("command", "finding", "op"), UNSAFE)
def test_an_unsafe_schedule_says_so_and_marks_its_ops(page: Page, tmp_path: Path, command: str, finding: str, op: str) -> None:
    show(page, command, tmp_path)
    assert texts(page)[1].startswith("unsafe")
    assert texts(page)[2].startswith(f"[1] {finding}")
    assert f"[1] {op}" in texts(page)
    assert ("limit 3 GiB" in texts(page)) == ("--memory-limit" in command)


def test_the_worker_that_skips_a_collective_is_blamed(page: Page, tmp_path: Path) -> None:
    show(page, SKIPPED, tmp_path)
    assert page.locator("text.strong.alarm").all_text_contents() == ["worker 2"]
    assert "never issues all_gather" in texts(page)


def test_a_part_is_not_shown_as_the_whole(page: Page, tmp_path: Path) -> None:
    show(page, f"{RING} --only-workers 0-1", tmp_path)
    assert "worker 2 (not shown)" in texts(page)
    assert page.locator("path.alarm").count() == 4
    show(page, f"{ONE_F_ONE_B} --show memory --window 34ms..", tmp_path)
    assert "4 GiB at 3 ms" in texts(page)


def test_replicas_share_a_labelled_row_unless_asked(page: Page, tmp_path: Path) -> None:
    show(page, REPLICAS, tmp_path)
    assert {"workers 4-7", "stage 1, 4 replicas"} <= set(texts(page))
    assert "worker 5" not in texts(page)
    show(page, f"{REPLICAS} --show replicas", tmp_path)
    assert {"worker 5", "stage 1, replica 1"} <= set(texts(page))


def test_a_replay_lists_its_largest_differences(page: Page, tmp_path: Path) -> None:
    show(page, REPLAY, tmp_path)
    assert page.evaluate(OUTSIDE) == []
    assert sum(", predicted " in text for text in texts(page)) == 5


def test_a_comparison_says_what_it_leaves_out(page: Page, tmp_path: Path) -> None:
    show(page, "compare --activation 1GiB", tmp_path)
    assert any("the best 8 of 15" in text for text in texts(page))
    assert sum("peak memory" in text for text in texts(page)) == 8
