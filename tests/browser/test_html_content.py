"""The HTML page never says less than the text does, or anything else."""

import json
import re

import pytest
from harness import ONE_F_ONE_B, REPLAY, REPLICAS, RING, ROOT, SKIPPED, UNSAFE
from playwright.sync_api import expect
from reader import Reader


@pytest.mark.parametrize(("command", "finding", "op"), UNSAFE)
def test_an_unsafe_schedule_says_so_and_marks_its_ops(reader: Reader, command: str, finding: str, op: str) -> None:
    reader.open(command)
    findings = reader.page.locator(".findings")
    expect(findings.locator("h2")).to_have_text("unsafe")
    expect(findings).to_be_in_viewport()
    expect(findings).to_contain_text(finding)
    assert findings.locator("li").count() == len(reader.result["findings"])
    assert f"[1] {op}" in reader.texts()
    assert ("limit 3 GiB" in reader.texts()) == ("--memory-limit" in command)
    reader.click(op)
    expect(reader.details).to_contain_text(finding)


def test_a_safe_schedule_has_no_findings(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    assert reader.page.locator(".findings").count() == 0
    assert "unsafe" not in reader.texts()


def test_the_worker_that_skips_a_collective_is_blamed(reader: Reader) -> None:
    reader.open(SKIPPED)
    assert reader.details.get_by_role("button").all_inner_texts() == ["worker 2 never issues all_gather"]


def test_a_cycle_through_a_hidden_worker_is_not_closed(reader: Reader) -> None:
    reader.open(f"{RING} --only-workers 0-1")
    expect(reader.page.locator("header")).to_contain_text("Of 3 workers, this draws workers 0 and 1")
    reader.click("recv from 2")
    for name in ["send to 1", "recv from 0", "send to 2", "worker 2 (not shown)"]:
        reader.details.get_by_role("button", name=name).click()
    assert reader.details.get_by_role("button").count() == 0


def test_memory_gives_the_peak_of_the_step_and_its_time_whatever_the_window(reader: Reader) -> None:
    for window in ["", "--window 34ms.."]:
        reader.open(f"{ONE_F_ONE_B} --show memory {window}")
        assert "peak 4 GiB at 3 ms" in reader.texts()


def test_a_comparison_lists_every_schedule_with_its_time_and_memory_to_scale(reader: Reader) -> None:
    reader.open("compare --activation 1GiB")
    schedules = reader.result["schedules"]
    expect(reader.page.locator("header")).to_contain_text(f"the best 8 of {len(schedules)}")
    for column, field in [(3, "step_time_ns"), (5, "peak_memory_bytes")]:
        bars = reader.page.locator(f"#alternatives td:nth-child({column}) span")
        widths = bars.evaluate_all("(bars) => bars.map((bar) => bar.getBoundingClientRect().width)")
        scale = widths[0] / schedules[0][field]
        assert widths == pytest.approx([scale * schedule[field] for schedule in schedules], abs=0.5)
    assert any("peak memory" in text for text in reader.texts())


def test_a_replay_leads_from_its_largest_difference_to_the_prediction(reader: Reader) -> None:
    timelines = json.loads((ROOT / REPLAY.split()[1]).read_text(encoding="utf-8"))["timelines"]
    ops = [op for worker in timelines["program"]["workers"] for op in worker]
    differences = [
        abs((measured["end_ns"] - measured["start_ns"]) - (predicted["end_ns"] - predicted["start_ns"]))
        for op, measured, predicted in zip(ops, timelines["measured"], timelines["predicted"], strict=True)
        if op["op"] in ("compute", "send")
    ]
    reader.open(REPLAY)
    largest = reader.details.get_by_role("button").first
    amount = re.search(r": ([\d.]+) us \(", largest.inner_text())
    assert amount and float(amount[1]) == pytest.approx(max(differences) / 1000, rel=0.001)
    name = largest.inner_text().split(":")[0]
    largest.click()
    expect(reader.details).to_contain_text(re.compile(r"Predicted: .*Here it takes .* (longer|shorter)"))
    reader.details.get_by_role("button", name="Go to it in Predicted").click()
    expect(reader.details).to_contain_text(re.compile(f"{name}.*Measured on"))


def test_replicas_share_a_labelled_row_that_opens(reader: Reader) -> None:
    reader.open(REPLICAS)
    assert {"▸ workers 4-7", "stage 1, 4 replicas"} <= set(reader.texts())
    assert "worker 5" not in reader.texts()
    reader.page.mouse.click(40, reader.centre("1F0")[1])
    assert {"worker 5", "stage 1, replica 1", "▸ workers 8-11"} <= set(reader.texts())
    reader.page.reload()
    assert "worker 5" in reader.texts()
    reader.page.get_by_label("every replica").check()
    assert "worker 15" in reader.texts()
