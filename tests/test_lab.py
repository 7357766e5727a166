"""What the lab shows. `test_lab_keeps` has what it saves, and `test_browser` what takes a browser."""

import gc

import ipywidgets
import onnx
import pandas as pd
import pytest
from matplotlib.figure import Figure
from screen import Screen
from test_models import MASKED, model

import trtlab
from trtlab.widgets import Explore

pytestmark = pytest.mark.usefixtures("here")


def marks(screen):
    return {cell["data-mark"] for cell in screen.page.select(".trt-cell")}


def test_a_run_opens_on_its_first_cause(deconv_run):
    screen = Screen(Explore(deconv_run))
    assert f"Case {deconv_run.causes.example['A']} " in screen.text(".trt-heading")
    assert len(screen.page.select(".trt-cell[aria-current]")) == 1
    assert "built, not run (no GPU)" in screen.text("header")
    assert "never estimated" in screen.click("Latency").text(".trt-map")


def test_filters_ratio_and_tolerance_reshape_the_map_and_stay_in_view():
    run = trtlab.scan("conv2d", {"precision": ["fp16", "bf16"], "groups": [1, 2, 4]}, depth="convert")
    screen = Screen(Explore(run)).set("Tolerance", "0.0001")
    assert marks(screen) == {"mismatch"}
    assert "must be a number" in screen.set("Tolerance", "lots").text(".error")
    screen.set("groups", "2").click("Error").set("Ratio along", "precision")
    in_force = screen.text(".trt-in-force")
    assert all(words in in_force for words in ("groups = 2", "0.0001", "bf16 over fp16"))
    assert marks(screen.click("tolerance")) == {"passed"}


def test_a_colour_scale_names_its_unit(deconv_run):
    screen = Screen(Explore(deconv_run))
    assert "build time (ms)" in screen.click("Build time").text(".trt-scale")
    assert "error / tolerance" in screen.click("Error").text(".trt-scale")


def test_a_filtered_or_rejudged_run_opens_with_that_in_view(deconv_run):
    screen = Screen(Explore(deconv_run.where(bias=True).rejudge(2)))
    assert "bias = True" in screen.text(".trt-in-force")
    assert "Export 12 tests" in screen.click("bias = True").text()


def test_a_cause_is_mapped_alone_or_hidden_and_a_new_run_forgets_it(deconv_run):
    screen = Screen(Explore(deconv_run))
    assert marks(screen.click("Map it alone")) == {"mismatch", "passed"}
    screen.click("cause A alone").click("Map only the silent faults")
    assert marks(screen) == {"mismatch", "wrong_shape", "passed"}
    screen.set("Across", "auto_pad").set("and within it", "output_shape")
    assert screen.text(".trt-corner").replace("_ ", "_") == "auto_pad output_shape"
    screen.widget.show(trtlab.scan("Abs", sample=4, depth="convert"))
    assert (marks(screen), screen.text(".trt-in-force, .error")) == ({"passed"}, "")


def test_the_cases_of_a_cell_are_stepped_through(deconv_run):
    screen = Screen(Explore(deconv_run)).click_cell("build_failed")
    count = int(screen.text(".trt-heading").split(" of ")[1].split()[0])
    assert len({screen.click("Next case").text(".trt-heading h4") for _ in range(count + 1)}) == count > 1


@pytest.mark.exhaustive
def test_the_lab_scans_more_of_the_shown_run():
    screen = Screen(trtlab.Lab(trtlab.scan("AveragePool", sample=30, depth="convert")))
    assert [len(screen.scan("Scan 100 more")) for _ in range(2)] == [130, 230]
    assert set(screen.widget.run.frame.depth) == {"convert"}


def test_a_model_is_picked_and_leads_to_the_grid_around_a_node(here):
    onnx.save(model(MASKED), "model.onnx")
    screen = Screen(trtlab.Lab(depth="convert")).tab("Model").click("model.onnx").set("Sizes", "batch=0")
    screen.click("Scan the nodes of model.onnx").widget.wait(60)
    assert "every input is empty" in screen.text(".error")
    screen.set("Sizes", "batch=2").scan()
    frame = screen.click("Assemble a grid around this node").scan().frame
    assert set(zip(frame.upper, frame.status, strict=True)) >= {(None, "mismatch"), (1, "passed")}


def test_an_atlas_of_chosen_ops_drills_down_to_a_grid():
    screen = Screen(trtlab.Lab(depth="convert")).tab("Atlas")
    assert "Did you mean 'Trilu'" in screen.set("Ops", "Abs, Trillu").text(".trt-scan-bar")
    run = screen.set("Ops", "Abs, Trilu").scan("Scan up to 40 cases of 2 ops")
    assert "upper" in screen.click("Map Trilu").text(".trt-heatmap")
    assert "atlas, Trilu: causes" in run.report("atlas.html").read_text()


def test_the_picker_lists_runs_and_passes_over_other_files(deconv_run, here):
    deconv_run.save("deep/er/mine.trtlab")
    (here / "broken.trtlab").write_text("no run")
    screen = Screen(trtlab.Lab()).tab("Saved runs")
    assert "16 cases · 12 failures · 0 notes" in screen.text(".trt-list")
    assert "no trtlab run" in screen.set("File", "broken.trtlab").click("Open", "form").text(".error")
    assert "deep/er/mine.trtlab, saved" in screen.click("mine.trtlab").text("header")
    assert not screen.text(".error")


def test_every_way_to_share_writes_its_file(deconv_run, here):
    screen = Screen(Explore(deconv_run.save("run.trtlab"))).set("Tolerance", "2").click("Share")
    assert "with tolerance" in screen.text("[role=dialog] .warning")
    for button in ("Write the report", "Write the CSV", "PNG", "SVG", "Save a copy"):
        assert "Wrote run" in screen.click(button).text(".trt-said")
    assert {each.suffix for each in here.iterdir()} == {".trtlab", ".html", ".csv", ".png", ".svg"}
    assert set(pd.read_csv("run.csv").tolerance) == {2}
    assert "[[issue]]" in screen.click("Causes as known issues").text(".trt-said")


def test_a_standalone_test_takes_the_shown_tolerance(here):
    screen = Screen(Explore(trtlab.scan("conv2d", {"precision": ["fp16"]}, depth="convert")))

    def tolerance():
        screen.click("Export this test").set("Standalone").click("Preview")
        found = float(screen.text(".trt-said").split("TOLERANCE = ")[1].split()[0])
        screen.click("Close")
        return found

    usual = tolerance()
    screen.set("Tolerance", "0.01")
    assert tolerance() == pytest.approx(usual / 100)


def test_a_comparison_names_its_runs_and_opens_their_cases(deconv_run):
    trtlab.scan("Abs", sample=2, depth="convert", path="abs.trtlab")
    screen = Screen(Explore(deconv_run.rejudge(1).save("new.trtlab"))).tab("Compare")
    assert "that is the run that is shown" in screen.set("File", "new.trtlab").click("Compare", "form").text(".error")
    screen.set("File", "abs.trtlab").click("Compare", "form")
    assert "The subjects differ" in screen.text(".warning")
    assert "Old: new.trtlab" in screen.text(".trt-sides")
    assert "Old: abs.trtlab" in screen.click("Swap").text(".trt-sides")
    screen.click("Only in old").click("Open it in the old run")
    assert "abs.trtlab, saved" in screen.text("header")
    assert "Old: abs.trtlab" in screen.tab("Compare").text(".trt-sides")


@pytest.mark.exhaustive
def test_redraws_leak_no_figure_or_widget(deconv_run):
    def census():
        gc.collect()
        return sum(issubclass(type(each), ipywidgets.Widget | Figure) for each in gc.get_objects())

    screen = Screen(Explore(deconv_run))
    before = census()
    for turn in range(15):
        screen.set("Across", ("bias", "dilations", "auto_pad")[turn % 3])
    assert census() <= before


def test_every_case_means_every_case_also_for_standalone_tests(deconv_run, here):
    screen = Screen(Explore(deconv_run.where(bias=True))).click("Export 6 tests").set("Standalone")
    said = screen.set("For each cause", "all").click("Export 6 tests").text(".trt-said")
    assert "Wrote 6 tests" in said
    assert "compares values only on a GPU" in said


@pytest.mark.parametrize("opened_again", [False, True])
def test_a_file_that_is_replaced_shows_its_new_results(deconv_run, here, opened_again):
    trtlab.scan("Abs", sample=30, depth="convert", path="run.trtlab")
    screen = Screen(trtlab.Lab("run.trtlab"))
    (here / "run.trtlab").write_bytes(deconv_run.path.read_bytes())
    screen.tab("Saved runs").click("run.trtlab") if opened_again else screen.tab("Explore")
    assert screen.widget.run.frame.equals(deconv_run.frame)


def test_an_edit_of_a_converter_is_compared_with_what_it_replaced():
    def scan(axis):
        def mine(network, inputs, attrs):
            layer = network.add_softmax(inputs["x"])
            layer.axes = 1 << axis
            return layer.get_output(0)

        return trtlab.scan("softmax", {"axis": [0, 1, 2]}, converter=mine, depth="convert", path="run.trtlab")

    assert "last scan replaced" not in Screen(Explore(scan(0))).tab("Compare").text()
    screen = Screen(Explore(scan(1))).tab("Compare").click("last scan replaced")
    assert "Old: run.trtlab@1" in screen.text(".trt-sides")
    assert all(words in screen.text(".trt-causes") for words in ("Newly failing 1", "Fixed 1"))
