import textwrap

import numpy as np
import pytest
from bs4 import BeautifulSoup
from jupyter import chromium_page
from test_models import MASKED, model

import trtlab

pytestmark = pytest.mark.usefixtures("here")
MARKUP = "</script></template><img src=x onerror='window.hacked=1'><b>bold</b>"
CONVERTER = """
AXIS = 1

def bit(axis):
    return 1 << axis

def my_softmax(network, inputs, attrs):
    layer = network.add_softmax(inputs["x"])
    layer.axes = bit(AXIS)
    return layer.get_output(0)
"""


def repros(path):
    page = BeautifulSoup(path.read_text(), "html.parser")
    return list(dict.fromkeys("".join(each.find_all(string=True)) for each in page.select(".trt-repro")))


def of_a_model(here, python):
    return trtlab.scan_model(model(MASKED), depth="convert")


def of_given_tensors(here, python):
    return trtlab.scan("Trilu", {"upper": [None, 1]}, tensors={"x": np.arange(100.0).reshape(10, 10)}, depth="convert")


def of_a_script(here, python):
    scan = 'trtlab.scan("softmax", {"axis": [0]}, converter=my_softmax, depth="convert", path="run.trtlab")'
    (here / "mine.py").write_text(f"import trtlab\n{CONVERTER}\n{scan}")
    python("mine.py")
    (here / "mine.py").unlink()
    return trtlab.load("run.trtlab")


def of_a_module(here, python):
    (here / "mine.py").write_text(CONVERTER)
    script = """
        import mine, trtlab
        def reference(inputs, attrs):
            return inputs["x"]
        trtlab.define_op("same", {"gain": [1]}, reference=reference)
        trtlab.scan("same", {}, converter=mine.my_softmax, depth="convert", path="run.trtlab")"""
    (here / "script.py").write_text(textwrap.dedent(script))
    python("script.py")
    (here / "mine.py").unlink()
    return trtlab.load("run.trtlab")


@pytest.mark.parametrize("scanned", [of_a_model, of_given_tensors, of_a_script, of_a_module])
@pytest.mark.exhaustive
def test_a_repro_runs_as_pasted_where_nothing_else_is(here, python, scanned):
    run = scanned(here, python)
    for with_data in (True,) if scanned in (of_a_script, of_a_module) else (False, True):  # source is data too
        (code,) = repros(run.report("report.html", with_data=with_data))
        done = python("-c", code)
        assert "mismatch" in done.stdout, done.stderr
    assert done.stdout.strip() == repr(run.result(run.failures[0]))


def test_data_too_large_for_a_page_give_no_broken_repro():
    report = trtlab.scan("Trilu", {}, tensors={"x": np.ones((400, 400), np.float32)}, depth="convert").report("r.html")
    assert not repros(report)
    assert "Export it as a test" in report.read_text()
    assert report.stat().st_size < 200_000


def test_a_case_that_fails_at_another_tolerance_has_its_layers_and_values():
    run = trtlab.scan("conv2d", {"precision": ["fp16"]}, depth="convert").rejudge(0.001)
    assert run.result(run.failures[0]).layers
    assert all(words in run.report("r.html").read_text() for words in ("It became", "trt-error-map", "tolerance=0.001"))


@pytest.mark.browser
def test_the_report_works_offline_and_keeps_markup_as_text(deconv_run):
    run = deconv_run.save("run.trtlab")
    case = int(run.frame.index[run.frame.status == "mismatch"][0])
    run.note(case, MARKUP, mark="bug", author="<i>reviewer</i>")
    address, events = run.report("report.html").absolute().as_uri(), []
    with chromium_page(offline=True) as page:
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.goto(address)
        assert page.locator("h2").all_inner_texts()[:2] == ["Causes", "Notes"]
        assert page.locator(".trt-noted").count()
        page.locator(".trt-cell[data-mark=build_failed]:visible").first.click()
        assert "Strided & Dilated" in page.locator("#detail").inner_text()
        assert page.locator("#all a").count() == len(run)
        page.goto(f"{address}#case-{case}")
        page.locator("#detail").get_by_text(MARKUP).wait_for()
        assert page.locator("#detail .trt-error-map").evaluate("image => image.naturalWidth") == 8
        page.goto(f"{address}#case-999")
        page.get_by_text("This report has no case 999").wait_for()
        assert "mismatch" not in page.locator("#panel").inner_text()
        assert page.evaluate("window.hacked") is None
    assert [each for each in events if not each.startswith((address, "data:"))] == []


@pytest.mark.browser
def test_both_reports_fit_a_phone(deconv_run):
    reports = [deconv_run.report("run.html"), deconv_run.diff(deconv_run.rejudge(10**9)).report("diff.html")]
    with chromium_page() as page:
        page.set_viewport_size({"width": 375, "height": 700})
        for report in reports:
            page.goto(report.absolute().as_uri())
            page.get_by_role("link", name="Heatmap").click()
            assert page.evaluate("document.documentElement.scrollWidth") == 375
            page.locator(".trt-cell:visible").first.click()
            assert page.locator("#panel").evaluate("panel => [panel.offsetWidth, panel.scrollWidth <= 375]") == [
                375,
                True,
            ]
        assert "Old: case" in page.locator("#detail").inner_text()
