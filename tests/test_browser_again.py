"""Focus, scrolling, restarts and two people, in a real JupyterLab."""

import pytest
from jupyter import TOKEN, button, enter, in_menu, is_in_view, press, run_first_cell, settle, tab, text
from test_blockers import DIMS, repeated

import trtlab

pytestmark = pytest.mark.browser


def add_a_cell(page, code):
    page.locator(".jp-Notebook-footer").click()
    page.locator(".jp-CodeCell .cm-content").last.fill(code)
    page.keyboard.press("Control+Enter")


def test_arrows_step_through_the_axes_and_messages_come_into_view(show, page, folder, deconv_run):
    run = deconv_run.save(folder / "run.trtlab")
    for number in range(12):
        run.note(1, f"note {number}", author="Ada")
    show('trtlab.Lab("run.trtlab")')
    in_menu(page, "Axes")
    down, across = page.get_by_label("Down", exact=True), page.get_by_label("Across")
    down.select_option("dilations")
    settle(page)
    across.focus()
    seen = []
    for _ in range(3):
        page.keyboard.press("ArrowDown")
        settle(page)
        assert across.evaluate("select => select === document.activeElement")
        seen.append(across.input_value())
    assert (seen, down.input_value()) == (["output_shape", "auto_pad", "bias"], "dilations")

    tab(page, "Notes")
    page.get_by_label("Your name").fill("Ada")
    enter(page, "File", "mistyped.trtlab")
    assert is_in_view(page.locator(".trt-surface .error"))
    button(page, "Delete", exact=True).last.click()
    settle(page)
    assert is_in_view(button(page, "Undo"))


@pytest.mark.exhaustive
def test_a_second_browser_has_a_draft_and_a_place_of_its_own(show, page, folder, deconv_run):
    deconv_run.save(folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    with page.expect_response(lambda response: response.request.method == "PUT" and "lab.ipynb" in response.url):
        page.keyboard.press("Control+s")
    other = page.context.browser.new_context(viewport={"width": 1280, "height": 800}).new_page()
    other.goto(f"{page.url.partition('/lab/')[0]}/lab/workspaces/other/tree/{folder.name}/lab.ipynb?token={TOKEN}")
    for browser, name in ((page, "Ada"), (other, "Ben")):
        browser.get_by_label("Note", exact=True).press_sequentially(f"by {name}")
        browser.get_by_label("Your name").fill(name)
    press(other, "Add note")
    press(other, "Next case")
    page.locator(".trt-note").get_by_text("by Ben").wait_for()
    assert page.get_by_label("Note", exact=True).input_value() == "by Ada"
    press(page, "Add note")
    notes = trtlab.load(folder / "run.trtlab").notes
    assert list(zip(notes.author, notes.text, strict=True)) == [("Ben", "by Ben"), ("Ada", "by Ada")]
    press(page, "Delete")
    press(page, "Delete it")
    tab(other, "Notes")
    assert "Ada deleted a note that Ben wrote" in text(other, ".trt-page")


@pytest.mark.exhaustive
def test_cancel_works_while_a_cell_runs_and_a_restart_is_told(show, page):
    show('trtlab.Lab("conv2d", sample=1500, depth="build")')
    press(page, "1,500 cases")
    page.locator(".trt-cell").first.wait_for()
    add_a_cell(page, "import time; time.sleep(600)")
    page.get_by_text("| Busy").wait_for()
    press(page, "Cancel")
    button(page, "Resume the scan").wait_for()
    assert "[*]" in text(page, ".jp-InputPrompt")
    page.get_by_title("Restart the kernel", exact=False).first.click()
    page.locator(".jp-Dialog").locator(".jp-mod-accept").click()
    page.get_by_text("run the lab's cell again").wait_for()
    page.get_by_text("| Idle").wait_for()
    run_first_cell(page, shows=".trt-surface:not([inert]) button")
    assert not page.get_by_text("run the lab's cell again").is_visible()


@pytest.mark.exhaustive
def test_the_usual_map_fits_a_small_window_and_no_controls_overlap(show, page, folder):
    trtlab.scan("ConvTranspose", sample=200, depth="convert", path=folder / "run.trtlab")
    page.set_viewport_size({"width": 1280, "height": 720})
    show('trtlab.Lab("run.trtlab")')
    fits = "[...document.querySelectorAll('.trt-facets')].every(map => "
    fits += "map.scrollHeight <= map.clientHeight + 3 && map.scrollWidth <= map.clientWidth + 3)"
    page.wait_for_function(fits)
    for width in (1100, 1000, 820):
        page.set_viewport_size({"width": width, "height": 720})
        for name in ("Explore", "Assemble", "Model", "Notes"):
            tab(page, name)
            assert page.locator(".trt-lab").evaluate(OVERLAPPING) == [], (width, name)


OVERLAPPING = """lab => {
    const controls = [...lab.querySelectorAll("button:not(.trt-cell), summary, select, textarea, input")];
    const seen = (control) => {  // the part of it that no scrolling pane hides
        let { left, top, right, bottom } = control.getBoundingClientRect();
        for (let pane = control.parentElement; pane !== lab; pane = pane.parentElement) {
            if (getComputedStyle(pane).overflowY === "visible") continue;
            const frame = pane.getBoundingClientRect();
            [top, bottom] = [Math.max(top, frame.top), Math.min(bottom, frame.bottom)];
        }
        return { left, top, right, bottom, words: control.textContent.trim() || control.outerHTML };
    };
    const boxes = controls.filter((control) => control.checkVisibility()).map(seen);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
    return boxes.flatMap((a, at) => boxes.slice(at + 1).filter((b) => meet(a, b)).map((b) => [a.words, b.words]));
}"""


@pytest.mark.exhaustive
def test_a_share_of_an_atlas_bar_opens_its_cause(show, page, folder):
    trtlab.atlas(["ConvTranspose", "Abs"], sample=40, depth="convert", path=folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    share = page.locator(".trt-cell [data-opens-case]").last
    case = share.get_attribute("data-opens-case")
    share.click()
    settle(page)
    assert text(page, ".trt-heading h4").split()[1] == case
    assert trtlab.load(folder / "run.trtlab").frame.cause[int(case)] != "A"


@pytest.mark.exhaustive
def test_the_picture_of_a_model_leads_to_a_blockers_neighbours(show, page, folder):
    trtlab.audit(repeated(), dims=DIMS, path=folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    page.locator("trt-neighbours [role=button]", has_text="conv_p").click()
    page.locator(".trt-opened > .trt-of", has_text="conv_p").wait_for()
    page.locator("trt-modules .cell[title*=add_r]").last.click()
    page.locator("trt-neighbours svg", has_text="zeros_r").wait_for()


def test_the_way_in_for_a_converter_leads_to_its_scan(show, page):
    show('def mine(network, inputs, attrs): raise ValueError("mine")\ntrtlab.Lab(depth="convert", sample=3)')
    press(page, "A converter")
    press(page, "Test mine")
    press(page, "Scan 3 cases")
    page.locator(".trt-listing").wait_for()
