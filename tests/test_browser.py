"""The lab in a real JupyterLab, with a real kernel, in a window of 1280 by 800."""

import re
import shlex
import subprocess
import urllib.error
import urllib.request

import pandas as pd
import pytest
from jupyter import (
    button,
    chip,
    enter,
    in_menu,
    is_in_view,
    open_the_tour,
    press,
    run_first_cell,
    settle,
    tab,
    text,
)

import trtlab

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror='window.hacked=1'><b>bold</b>"


def test_from_an_empty_folder_to_a_failing_test_and_a_report(server, page, tmp_path):
    address, root = server
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/api/contents")
    open_the_tour(page, address)
    page.locator(".jp-OutputArea-output img").wait_for()
    page.locator(".jp-CodeCell .cm-content").first.fill('trtlab.Lab("MaxPool")')
    run_first_cell(page)
    assert is_in_view(button(page, "Scan 200 cases"))
    page.get_by_placeholder("type to search").fill("Trilu")
    press(page, "Fix k", exact=True)
    press(page, "Fix the folded axes")
    assert page.get_by_role("radio", name="run (needs a GPU)").is_disabled() or trtlab.check("Abs").depth == "run"
    field = page.get_by_label("Other values of input_shape")
    field.press_sequentially("[6, 6")
    field.press("Enter")
    page.get_by_text("can't read").wait_for()
    field.press_sequentially("]")
    field.press("Enter")
    chip(page, "input_shape", "[6,6]").wait_for()
    press(page, "Scan 15 cases")
    page.get_by_text("Done: 15 cases").wait_for()
    page.locator(".trt-cell[data-mark=mismatch]").first.dblclick()
    settle(page)
    for shown in (".trt-causes [aria-current]", ".trt-cell[aria-current]", ".trt-verdict", ".trt-draft"):
        assert is_in_view(page.locator(shown)), shown
    press(page, "Export this test")
    button(page, "Export 1 test", exact=True).dblclick()
    page.get_by_text("Wrote 1 test").wait_for()
    command = shlex.split(text(page, ".trt-said .trt-code"))
    press(page, "Close")
    press(page, "Share")
    press(page, "Write the report")
    assert "Wrote runs/Trilu.html" in text(page, ".trt-said")
    assert "Causes (1)" in (root / "runs/Trilu.html").read_text()
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "AssertionError: mismatch" in report


@pytest.mark.exhaustive
def test_running_the_cell_again_keeps_the_scan_in_view(show, page, folder):
    show('trtlab.Lab("conv2d", sample=900, depth="build")')
    press(page, "Scan 900 cases")
    page.locator(".trt-cell").first.wait_for()
    page.locator(".trt-surface").evaluate("lab => lab.classList.add('first')")
    run_first_cell(page, shows=".trt-surface:not(.first) .trt-cell")
    assert "conv2d" in text(page, ".trt-status")
    press(page, "Cancel")
    button(page, "Resume the scan").wait_for()
    assert "unfinished" in repr(trtlab.load(folder / "runs/conv2d.trtlab"))


@pytest.mark.exhaustive
def test_what_is_on_screen_is_what_is_exported(show, page, folder):
    trtlab.scan("TopK", {"k": [4000]}, input_shape=(2, 5000), depth="build", path=folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')

    def exported(name):
        press(page, "Export this test")
        page.get_by_role("dialog").get_by_label("Folder").fill(name)
        press(page, "Export 1 test", exact=True)
        press(page, "Close")
        return next((folder / name).glob("*.py")).read_text()

    in_menu(page, "More")
    page.get_by_label("from", exact=True).fill("3830")
    enter(page, "to", "3850")
    assert "k=3841" in text(page, ".trt-config")
    assert '"k": 3841' in exported("above")
    press(page, "k=3840")
    assert "passed" in text(page, ".trt-verdict")
    assert '"k": 3840' in exported("below")
    press(page, "k=3841")
    press(page, "Shrink")
    shape = re.search(r"input_shape=(\S+)", text(page, ".trt-config"))[1]
    assert shape != "[2,5000]"
    assert shape.replace(",", ", ") in exported("shrunk")
    in_menu(page, "More")
    press(page, "Save its ONNX")
    (inputs,) = folder.glob("case-*-shrunk/*.npy")
    assert inputs.stat().st_size < 2 * 5000 * 4


@pytest.mark.exhaustive
def test_an_export_says_how_many_tests_it_writes(show, page, folder, deconv_run):
    deconv_run.save(folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    in_menu(page, "Filter")
    page.locator(".trt-menu").get_by_label("bias").select_option("True")
    page.keyboard.press("Escape")
    press(page, "Export 6 tests")
    assert "bias = True (6)" in text(page, "[role=dialog]")
    page.get_by_label("All failures of the run (12)").check()
    press(page, "Export 12 tests")
    assert sum(path.read_text().count("pytest.param(") for path in folder.glob("regressions/*.py")) == 12
    causes = len(deconv_run.causes)
    page.get_by_label("Standalone").check()
    press(page, f"Export {causes} tests")
    assert f"Only {causes} of these 12 cases" in text(page, "[role=dialog]")
    assert len(list(folder.glob("regressions/*standalone*.py"))) == causes


@pytest.mark.exhaustive
def test_another_tolerance_reaches_every_panel(show, page, folder):
    run = trtlab.scan("conv2d", {"groups": [1, 2]}, precision="fp16", depth="convert", path=folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    assert "No case fails" in text(page, ".trt-causes").capitalize()
    in_menu(page, "Filter")
    for factor in (0.01, 0.001):
        enter(page, "Tolerance \N{MULTIPLICATION SIGN}", str(factor))
        case = int(re.search(r"\d+", text(page, ".trt-heading h4"))[0])
        assert f"({run.frame.error[case] / factor:.3g} times the tolerance)" in text(page, ".trt-verdict")
    assert "1 mismatch" in page.locator(".trt-cell").first.get_attribute("title")
    assert "CONVOLUTION" in text(page, ".trt-opened")
    assert page.locator(".trt-error-map").count() == 1
    press(page, "Share")
    press(page, "Write the CSV")
    assert set(pd.read_csv(folder / "run.csv").tolerance) == {0.001}


@pytest.mark.exhaustive
def test_nothing_outlives_its_run_or_case(show, page, folder, deconv_run):
    for name in ("mine", "theirs"):
        deconv_run.save(folder / f"{name}.trtlab")
    show('trtlab.Lab("mine.trtlab")')
    note = page.get_by_label("Note", exact=True)
    note.fill(f"{MARKUP}\nsecond line")
    press(page, "Next case")
    assert note.input_value() == ""
    press(page, "Previous case")
    page.get_by_label("Your name").fill("Ada")
    note.press("Control+Enter")
    page.locator(".trt-note").get_by_text(MARKUP).wait_for()
    assert page.locator(".trt-noted").count() == 1
    press(page, "Export this test")
    press(page, "Preview")
    press(page, "Close")
    tab(page, "Compare")
    press(page, "theirs.trtlab")
    tab(page, "Saved runs")
    enter(page, "File", "missing.trtlab")
    assert "no run file" in text(page, ".error")
    enter(page, "File", "theirs.trtlab")
    assert "theirs.trtlab, saved" in text(page, ".trt-lab > header")
    assert page.locator(".trt-note, .trt-noted, .trt-surface .error").count() == 0
    press(page, "Export this test")
    assert page.locator("[role=dialog] .trt-code").count() == 0
    press(page, "Close")
    press(page, "Share")
    assert page.get_by_label("Name", exact=True).input_value() == "theirs"
    press(page, "Close")
    tab(page, "Compare")
    assert page.locator(".trt-sides").count() == 0
    page.locator(".trt-surface").evaluate("lab => lab.classList.add('first')")
    run_first_cell(page, shows=".trt-surface:not(.first) .trt-cell")
    tab(page, "Notes")
    assert page.get_by_label("Your name").input_value() == "Ada"
    assert page.evaluate("window.hacked") is None


@pytest.mark.exhaustive
def test_scan_and_its_code_do_what_the_form_shows(show, page, folder, deconv_run):
    deconv_run.save(folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    tab(page, "Assemble")
    op = page.get_by_placeholder("type to search")
    assert op.input_value() == "ConvTranspose"
    page.get_by_role("radio", name="convert").check()
    page.get_by_label("Save to").fill("shallow")
    press(page, "Show as code")
    repeated = eval(page.locator(".trt-code").inner_text(), {"trtlab": trtlab})
    press(page, "Scan 16 cases")
    page.get_by_text("Done: 16 cases").wait_for()
    assert set(trtlab.load(folder / "shallow.trtlab").diff(repeated).counts) == {"unchanged", "still failing"}
    assert set(repeated.frame.depth) == {"convert"}
    tab(page, "Assemble")
    op.fill("AvgPool")
    button(page, "AveragePool", exact=True).wait_for()
    assert button(page, "Scan", exact=True).is_disabled()
    press(page, "AveragePool", exact=True)
    page.get_by_text("More parameters").click()
    enter(page, "Other values of ceil_mode", "7")
    assert "must be 0 or 1" in text(page, "[data-param=ceil_mode]")
    assert button(page, "Scan", exact=True).is_disabled()
    tab(page, "Model")
    enter(page, "Model file", "missing.onnx")
    page.get_by_text("There is no file missing.onnx").wait_for()
    assert not (folder / "runs").exists()


@pytest.mark.exhaustive
def test_a_slow_start_leaves_the_lab_in_working_order(show, page):
    """On a busy machine, anywidget's limit of two seconds is over before a widget's script has loaded."""
    page.add_init_script("""
        const timeout = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = (ms) => {
            if (ms !== 2000) return timeout(ms);
            const controller = new AbortController();
            queueMicrotask(() => (window.late = true, controller.abort()));
            return controller.signal;
        };""")
    show('trtlab.Lab("Abs", depth="convert", sample=5)')
    assert page.evaluate("window.late")
    page.get_by_label("Save to").fill("newdir/")
    page.get_by_text("newdir/ is a folder").wait_for()
    page.get_by_label("Save to").fill("")
    press(page, "Scan 5 cases")
    page.get_by_text("Done: 5 cases").wait_for()


@pytest.mark.exhaustive
def test_the_keyboard_is_enough_and_stays_in_the_lab(show, page, folder, deconv_run):
    deconv_run.save(folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')

    def keys(*names):
        for name in names:
            page.keyboard.press(name)
            settle(page)

    def tab_to(selector, key="Tab"):
        for _ in range(25):
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return
            keys(key)
        raise AssertionError(f"{selector} is too far")

    tab(page, "Explore")
    tab_to("[data-key=filter] > summary")
    keys("Enter", "Tab", "Tab", "m", "d", "d", "ArrowDown", "Escape")
    assert "output_shape = unset" in text(page, ".trt-in-force")
    tab_to(".trt-active")
    keys("Enter", "m")
    assert page.locator(".jp-CodeCell .trt-lab").count() == 1
    tab_to(".trt-cell")
    before = text(page, ".trt-heading")
    keys("End", "ArrowUp", "Enter")
    assert text(page, ".trt-heading") != before
    assert page.evaluate("document.activeElement.matches('.trt-cell[aria-current]')")
    tab_to("[data-key=export]")
    keys("Enter", "Enter")
    assert "Wrote 1 test" in text(page, ".trt-said")
    keys("Escape")
    assert page.evaluate("document.activeElement.matches('[data-key=export]')")
    tab_to("textarea")
    page.keyboard.type("made by\nkeys", delay=120)
    keys("Control+Enter")
    page.keyboard.type("Ada")
    keys("Enter")
    assert list(trtlab.load(folder / "run.trtlab").notes.text) == ["made by\nkeys"]
    with page.expect_response(lambda response: response.request.method == "PUT" and "lab.ipynb" in response.url):
        keys("Control+s")


@pytest.mark.exhaustive
def test_a_long_map_keeps_its_headers_and_a_narrow_pane_stacks(show, page, folder):
    grid = {"k": range(-20, 20), "data_seed": range(24)}
    trtlab.scan("Trilu", grid, input_shape=(3, 3), depth="convert", path=folder / "run.trtlab")
    show('trtlab.Lab("run.trtlab")')
    in_menu(page, "Axes")
    page.get_by_label("Across").select_option("data_seed")
    page.get_by_label("Down", exact=True).select_option("k")
    page.keyboard.press("Escape")
    settle(page)
    page.locator(".trt-cell").last.click()
    assert page.locator(".trt-facets").evaluate("map => map.scrollTop > 0 && map.scrollLeft > 0")
    assert is_in_view(page.locator("th[scope=col]").last)
    assert is_in_view(page.locator("th[scope=row]").last)
    page.set_viewport_size({"width": 800, "height": 800})
    page.wait_for_function("new Set([...document.querySelectorAll('.trt-three > *')].map(x => x.offsetLeft)).size == 1")
    page.locator(".trt-cell").first.click()
    settle(page)
    assert is_in_view(page.locator(".trt-verdict"))
    assert page.locator(".trt-lab").evaluate("lab => lab.scrollWidth <= lab.offsetWidth")
