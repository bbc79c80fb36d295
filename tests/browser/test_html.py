"""The HTML page, used as a reader would use it."""

import statistics

import pytest
from harness import CASES, DEADLOCK, HOSTILE, ONE_F_ONE_B
from playwright.sync_api import expect
from reader import PIXEL, Reader

FORWARD = [0x8F, 0xCA, 0xF7]


@pytest.mark.parametrize("case", CASES)
def test_every_layer_changes_the_picture(reader: Reader, case: str) -> None:
    reader.open(CASES[case])
    canvas = reader.page.locator("canvas")
    plain = canvas.screenshot()
    for box in reader.page.locator("input[type=checkbox]:enabled:visible").all():
        box.click()
        # Causes are written only in gaps that are wide enough.
        if box.get_attribute("id") != "idle" or case == "1f1b":
            assert canvas.screenshot() != plain, box.get_attribute("id")
        box.click()
    assert canvas.screenshot() == plain


def test_hovering_describes_an_op_and_a_gap(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    x, y = reader.centre("2F0")
    reader.page.mouse.move(x, y)
    expect(reader.tooltip).to_contain_text("forward of microbatch 0 on stage 2 1 ms, from 2.4 to 3.4 ms")
    reader.page.mouse.move(x - 50, y)
    expect(reader.tooltip).to_contain_text("2 ms: filling and draining the pipeline 400 us: transfers in flight")


def test_clicks_lead_back_through_what_each_op_waited_for(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    reader.click("1B0")
    expect(reader.details.get_by_role("button", name="1F2 on worker 1, which ended")).to_be_visible()
    reader.details.get_by_role("button", name="2SEND_B0 on worker 2, which ended just as it started").click()
    reader.details.get_by_role("button", name="2B0 on worker 2, which ended just as it started").click()
    expect(reader.details).to_contain_text("backward of microbatch 0 on stage 2")


def test_the_wheel_zooms_about_the_pointer_and_a_drag_pans(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    whole = reader.shown()
    x, y = reader.centre("2B3")
    reader.page.mouse.move(x, y)
    reader.page.mouse.wheel(0, -700)
    start, end = reader.shown()
    assert end - start < whole[1] / 3
    assert reader.centre("2B3")[0] == pytest.approx(x, abs=5)

    reader.page.mouse.down()
    reader.page.mouse.move(x - 200, y, steps=5)
    reader.page.mouse.up()
    assert reader.centre("2B3")[0] == pytest.approx(x - 200, abs=6)
    expect(reader.details).not_to_contain_text("2B3")

    reader.page.get_by_role("button", name="fit").click()
    assert reader.shown() == whole
    reader.page.keyboard.press("+")
    assert reader.shown() == pytest.approx((whole[1] / 4, 3 * whole[1] / 4))


def test_a_microbatch_is_followed_through_the_stages(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    assert reader.colour("2F6") == FORWARD
    reader.page.get_by_label("follow microbatch").press_sequentially("5")
    journey = [text.split()[0] for text in reader.details.get_by_role("button").all_inner_texts()]
    assert journey == ["0F5", "1F5", "2F5", "3F5", "3B5", "2B5", "1B5", "0B5"]
    assert reader.shown()[0] > 10
    assert reader.colour("2F5") == FORWARD != reader.colour("2F6")
    reader.details.get_by_role("button", name="3B5").click()
    expect(reader.details).to_contain_text("backward of microbatch 5 on stage 3")


def test_clicks_go_round_a_deadlock(reader: Reader) -> None:
    reader.open(DEADLOCK)
    reader.click("send activation to 1")
    for name in ["recv activation from 0", "send gradient to 0", "recv gradient from 1", "send activation to 1"]:
        expect(reader.details).to_contain_text("never ends")
        reader.details.get_by_role("button", name=name).click()


def test_a_comparison_shares_one_axis(reader: Reader) -> None:
    reader.open("compare -p 4 -m 8 -v 1")
    reader.page.locator("canvas").scroll_into_view_if_needed()
    (left, top), (also_left, lower) = reader.centre("1F0", panel=0), reader.centre("1F0", panel=1)
    assert left == also_left
    assert lower > top
    reader.click("1F0", panel=1)
    expect(reader.details).to_contain_text("0F0 on worker 0, which ended just as it started")


def test_names_stay_text(reader: Reader) -> None:
    reader.open(f"{HOSTILE} --show streams")
    names = ["</script><script>window.hacked=1</script>", "<b a=\"1\" b='2'>&amp; ]]> <!--"]
    for name in [*names, "<img src=x onerror=window.hacked=1>"]:
        reader.click(name)
        expect(reader.tooltip).to_contain_text(name)
        expect(reader.details.locator("h2").first).to_contain_text(name)
    assert reader.page.evaluate("window.hacked") is None
    assert reader.page.locator("img, b, svg").count() == 0


def test_dark_mode_is_followed(reader: Reader) -> None:
    reader.open(f"{ONE_F_ONE_B} --memory-limit 3.5GiB --show critical-path,idle")
    corner = [4, reader.centre("0F0")[1]]
    assert min(reader.page.evaluate(PIXEL, corner)) == 255
    reader.page.emulate_media(color_scheme="dark")
    reader.settle()
    assert max(reader.page.evaluate(PIXEL, corner)) < 32


def test_frames_are_quick_with_100_000_boxes(reader: Reader) -> None:
    reader.open("simulate 1f1b -p 32 -m 800 --transfer-time 100us")
    count = reader.page.evaluate("panels[0].workers.flatMap((worker) => worker.byKind).flatMap((t) => t.ops).length")
    assert count > 100_000
    # Reading a pixel back makes the browser finish painting. The best of five ignores a busy machine.
    frame = "() => { const start = performance.now(); draw(); context.getImageData(0, 0, 1, 1); return performance.now() - start }"
    frames = []
    reader.page.mouse.move(600, 400)
    for _ in range(12):
        reader.settle()
        frames.append(min(reader.page.evaluate(frame) for _ in range(5)))
        reader.page.mouse.wheel(0, -250)
    print(f"frames from the whole step to single ops: median {statistics.median(frames):.0f} ms, worst {max(frames):.0f} ms")
    assert max(frames) < 100
