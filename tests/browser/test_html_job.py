"""The pages of `predict` and `plan`."""

import re

import pytest
from playwright.sync_api import Locator, expect
from reader import Reader

JOB = "--model llama3-8b --gpus 8 --global-batch 16 --tokens 4096"
PREDICT = f"predict {JOB} --tensor-parallel 2 -p 2"
UNITS = {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9, "GiB": 2**30}


def amounts(cells: Locator) -> list[float]:
    """The first time or size in each cell, in nanoseconds or bytes."""
    parts = [text.split()[:2] for text in cells.all_inner_texts()]
    return [float(number) * UNITS[unit] for number, unit in parts]


def test_a_prediction_gives_the_answer_then_time_then_memory_then_the_timeline(reader: Reader) -> None:
    reader.open(PREDICT)
    page, result = reader.page, reader.result
    boxes = [page.locator(part).bounding_box() for part in [".answer", "#time", "#memory-parts", "#timeline"]]
    tops = [box["y"] for box in boxes if box]
    assert len(tops) == 4 and tops == sorted(tops)
    assert amounts(page.locator(".answer dd").first) == pytest.approx([result["step_time_ns"]], rel=0.001)
    assert sum(amounts(page.locator("#time td:nth-child(2)"))) == pytest.approx(result["step_time_ns"], rel=0.001)
    peaks = amounts(page.locator("#memory-parts > .list td:nth-child(2)"))
    assert peaks == pytest.approx([worker["peak_memory_bytes"] for worker in result["workers"]], rel=0.001)
    assert page.locator(".findings").count() == 0


def test_a_layer_opens_from_the_timeline_into_its_operators_and_collectives(reader: Reader) -> None:
    reader.open(PREDICT)
    reader.page.locator("canvas").scroll_into_view_if_needed()
    reader.click("1F1")
    layer = reader.details.locator("details", has_text="16 × ")
    expect(layer.locator("table")).to_be_hidden()
    layer.locator("summary").click()
    kernels = layer.locator("tr:has([title=compute]) td:nth-child(2)")
    # The result gives the kernels alone, and the page gives them as they run within the job.
    assert sum(amounts(kernels)) == pytest.approx(reader.result["layer"]["forward_ns"], rel=0.1)
    expect(layer.locator("tr:has([title=collective])").first).to_be_visible()


def test_a_job_that_does_not_fit_says_so_on_a_phone(reader: Reader) -> None:
    reader.page.set_viewport_size({"width": 400, "height": 700})
    reader.open(f"{PREDICT} --memory-limit 10GiB")
    expect(reader.page.locator(".findings")).to_contain_text(re.compile("unsafe.*10 GiB"))
    expect(reader.page.locator(".findings")).to_be_in_viewport()
    assert reader.page.evaluate("document.documentElement.scrollWidth") == 400


def test_choosing_a_plan_shows_its_flags_ready_to_copy(reader: Reader) -> None:
    reader.open(f"plan {JOB} -v 1 --context-parallel 1 --recompute none")
    page, plans = reader.page, reader.result["plans"]
    flags = page.locator("#plan pre").first
    expect(flags).to_contain_text(plans[0]["launch"])
    page.locator(".point[value='1']").press("Enter")
    expect(flags).to_contain_text(plans[1]["launch"])
    page.reload()
    expect(flags).to_contain_text(plans[1]["launch"])
    page.get_by_role("button", name="Copy").first.click()
    page.get_by_label("follow microbatch").press("Control+v")
    expect(page.get_by_label("follow microbatch")).to_have_value(re.compile(re.escape(plans[1]["launch"])))
