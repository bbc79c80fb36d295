"""Getting about the HTML page: its address, a small screen, and the keyboard."""

import pytest
from harness import CASES, ONE_F_ONE_B
from playwright.sync_api import expect
from reader import Reader


def test_a_reload_shows_the_same_view(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    reader.page.get_by_label("memory").check()
    reader.page.get_by_label("follow microbatch").fill("2")
    reader.click("2B2")
    # Playwright's own `url` may lag behind the page's.
    address = reader.page.evaluate("location.href")
    reader.page.keyboard.press("+")
    reader.page.wait_for_function("address => location.href !== address", arg=address)
    before = reader.shown(), reader.texts(), reader.details.inner_text()
    reader.page.reload()
    assert (reader.shown(), reader.texts(), reader.details.inner_text()) == before
    expect(reader.page.get_by_label("memory")).to_be_checked()
    expect(reader.page.get_by_label("follow microbatch")).to_have_value("2")


def test_back_undoes_a_choice_and_the_boxes_agree(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    memory, plain = reader.page.get_by_label("memory"), reader.texts()
    memory.check()
    with_memory = reader.texts()
    reader.page.goto("about:blank")
    reader.page.go_back()
    expect(memory).to_be_checked()
    assert reader.texts() == with_memory != plain
    reader.page.go_back()
    expect(memory).not_to_be_checked()
    assert reader.texts() == plain


def test_an_address_from_another_picture_shows_the_whole_step(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    whole = reader.shown()
    reader.page.goto(f"{reader.file.as_uri()}#time=9-x&op=7.1&gap=0.9_1&open=3.3&plan=4&follow=-1&show=gone")
    assert reader.shown() == whole


@pytest.mark.parametrize("case", ["1f1b", "replicas"])
def test_a_phone_shows_the_plot_and_the_details(reader: Reader, case: str) -> None:
    reader.page.set_viewport_size({"width": 400, "height": 700})
    reader.open(CASES[case])
    assert reader.centre("0B7")[0] - reader.centre("0F0")[0] > 250
    reader.click("2B3")
    expect(reader.details.get_by_role("heading", name="2B3")).to_be_in_viewport(ratio=1)
    tooltip = reader.tooltip.bounding_box()
    assert tooltip and 0 <= tooltip["x"] <= 400 - tooltip["width"]
    assert reader.page.evaluate("document.documentElement.scrollWidth") == 400


def test_plus_zooms_about_the_selection_and_a_cause_zooms_out(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    reader.click("2F0")
    for _ in range(7):
        reader.page.keyboard.press("+")
    start, end = reader.shown()
    assert 2.4 < start < 2.9 < end < 3.4
    reader.details.get_by_role("button", name="1SEND_F0").click()
    start, end = reader.shown()
    assert start <= 2.2 and end >= 3.4


def test_a_thin_gap_can_be_clicked(reader: Reader) -> None:
    reader.open("simulate gpipe -p 2 -m 8 --transfer-time 30us --forward 1,1 --transfers blocking")
    (left, y), (right, _) = reader.centre("0F2"), reader.centre("0F3")
    reader.page.mouse.click((left + right) / 2 + 2.5, y)
    expect(reader.details).to_contain_text("idle for 30 us")


def test_the_keyboard_keeps_its_place(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    for _ in range(5):
        reader.page.keyboard.press("n")
    expect(reader.details.locator("h2").first).to_have_text("0B0 on worker 0")
    reader.details.get_by_role("button").first.focus()
    for name in ["1SEND_B0", "1B0", "2SEND_B0"]:
        reader.page.keyboard.press("Enter")
        expect(reader.details.locator("h2").first).to_contain_text(name)


def test_what_is_typed_stays(reader: Reader) -> None:
    reader.open(ONE_F_ONE_B)
    field = reader.page.get_by_label("follow microbatch")
    for text in ["03", "1.", "-1", "1e2"]:
        field.clear()
        field.press_sequentially(text)
        expect(field).to_have_value(text)
        assert ("Microbatch 3" in reader.details.inner_text()) == (text == "03")
