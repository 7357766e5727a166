import urllib.error
import urllib.request

import pytest
from jupyter import chip, chromium_page, open_the_tour, trtlab_lab

pytestmark = pytest.mark.browser
MARKUP = "</script></template><img src=x onerror='window.hacked=1'><b>bold</b>"


def test_from_opening_the_lab_to_a_failing_test(tmp_path, python):
    with trtlab_lab(tmp_path / "notebooks") as address, chromium_page() as page:
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{address}/api/contents")
        open_the_tour(page, address)
        page.get_by_placeholder("type to search").fill("Trilu")
        chip(page, "k", "unset").click(modifiers=["Shift"])
        chip(page, "input_dtype", "float32").click(modifiers=["Shift"])
        field = page.locator('[data-param="input_shape"] input')
        field.press_sequentially("[6, 6")
        field.press("Enter")
        page.locator('[data-param="input_shape"]').get_by_text("can't read").wait_for()
        field.press_sequentially("]")
        field.press("Enter")
        page.get_by_text("60 cases").wait_for()
        page.get_by_role("button", name="Scan", exact=True).click()
        page.get_by_text("Done: 60 cases").wait_for()
        page.locator(".trt-cell[data-mark=mismatch]").first.click()
        page.get_by_text("Where the error sits").wait_for()
        page.get_by_role("button", name="Preview").click()
        page.get_by_text("def test_onnx_trilu_mismatch").wait_for()
        page.get_by_role("button", name="Export tests").click()
        page.get_by_text("Wrote regressions").wait_for()
    report = python("-m", "pytest", "-q", "notebooks/regressions").stdout
    assert "AssertionError: mismatch" in report
    assert "passed" not in report.splitlines()[-1]


def test_the_report_works_offline_and_keeps_markup_as_text(deconv_run, tmp_path):
    run = deconv_run.save(tmp_path / "run.trtlab")
    case = int(run.frame.index[run.frame.status == "mismatch"][0])
    run.note(case, MARKUP, mark="bug", author="<i>reviewer</i>")
    address, events = run.report(tmp_path / "report.html").as_uri(), []
    with chromium_page(offline=True) as page:
        page.on("request", lambda request: events.append(request.url))
        page.on("pageerror", lambda error: events.append(str(error)))
        page.goto(address)
        page.locator(".trt-cell[data-mark=build_failed]").first.click()
        assert "Strided & Dilated" in page.locator("#detail").inner_text()
        assert page.locator("#all a").count() == len(run)
        page.goto(f"{address}#case-{case}")
        page.locator("#detail").get_by_text(MARKUP).wait_for()
        assert page.locator("#detail .trt-error-map").evaluate("image => image.naturalWidth") == 8
        assert page.evaluate("window.hacked") is None
    assert [each for each in events if not each.startswith((address, "data:"))] == []
