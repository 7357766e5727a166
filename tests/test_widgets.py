import gc
import sys
import time

import ipywidgets
import onnx
import pytest
from matplotlib.figure import Figure
from test_models import MASKED, model

import trtlab
from trtlab.frontends.onnx.operators import DECLARED
from trtlab.frontends.paddle.front_end import CATALOG
from trtlab.widgets import Assemble, Explore


def scanned(lab):
    lab.scanning.start(lab.assemble.request())
    run = lab.scanning.wait(120)
    assert lab.scanning.messages.html == lab.explore.maps.messages.html == ""
    return run


def test_every_op_gets_controls_from_its_declaration(monkeypatch):
    monkeypatch.setattr("trtlab.scans.preview._BUDGET_SECONDS", 0)
    panel = Assemble()
    for name in [*CATALOG, *DECLARED]:
        panel.picker.value = name
        assert panel.request().axes == trtlab.default_grid(name), name


def test_show_as_code_repeats_the_scan():
    lab = trtlab.Lab("scale", depth="convert")
    lab.assemble.controls["precision"].add("fp16")
    lab.assemble.controls["bias"].add("3, 4.5")
    lab.assemble.sample.value = "20"
    shown, repeated = scanned(lab), eval(lab.assemble.code(), {"trtlab": trtlab})
    assert set(shown.diff(repeated).counts) == {"unchanged"}
    assert (set(shown.frame.precision), 4.5 in set(shown.frame.bias)) == ({"fp16"}, True)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [("strides", "2, x(", "can't read"), ("precision", "fp61", "fp16"), ("groups", "1.5", "an integer")],
)
def test_bad_input_is_told_beside_its_control(name, text, words):
    panel = Assemble("conv2d")
    before = panel.controls[name].values
    panel.controls[name].add(text)
    assert words in panel.controls[name].error
    assert panel.controls[name].values == before
    with pytest.raises(trtlab.UsageError, match=name):
        panel.request()


def test_one_case_shows_its_shape_or_why_it_is_invalid():
    panel = Assemble()
    panel.select("pad", {})
    assert "[2, 3, 3, 5]" in panel._status.html
    panel.check()
    assert "SLICE" in panel._output.html
    panel.controls["paddings"].add("[1, 1]")
    assert "is invalid: paddings must be 8 numbers" in panel._status.html


def test_cancelling_keeps_what_is_done():
    lab = trtlab.Lab("conv2d", depth="build")
    lab.scanning.start(lab.assemble.request())
    deadline = time.monotonic() + 60
    while lab.run is None and time.monotonic() < deadline:
        time.sleep(0.02)
    lab.scanning.cancel()
    assert 0 < len(lab.scanning.wait(30)) <= 200
    assert "unfinished" in repr(lab.run)
    assert "convert" in set(lab.run.frame.depth)  # these come first, and builds follow


def test_a_notebook_converter_is_offered_and_looked_up_at_each_scan(monkeypatch):
    lab = trtlab.Lab("softmax", depth="convert")
    lab.assemble.select("softmax", {})
    for word in ("first", "second"):

        def mine(network, inputs, attrs, *, word=word):
            raise ValueError(word)

        monkeypatch.setattr(sys.modules["__main__"], "mine", mine, raising=False)
        lab.assemble.controls["converter"].add("mine")
        assert list(scanned(lab).frame.message) == [f"ValueError: {word}"]


def test_filters_ratio_and_tolerance_reshape_the_maps():
    panel = Explore(trtlab.scan("conv2d", {"precision": ["fp16", "bf16"], "groups": [1, 2, 4]}, depth="convert"))
    maps = panel.maps
    maps.tolerance.value = "0.0001"
    assert panel.table.counts == {"mismatch": 6}
    maps.tolerance.value = "lots"
    assert "must be a number" in maps.messages.html
    maps.tolerance.value, maps.filters["groups"].value, maps.ratio.value = "1", "2", "precision"
    assert maps.heatmaps[1].unit.endswith("bf16 over fp16")
    assert [len(cell.cases) for cell in maps.heatmaps[1].cells.values()] == [2]


def test_a_cause_is_shown_alone_or_hidden_and_a_new_run_forgets_it(deconv_run):
    panel = Explore(deconv_run)
    maps = panel.maps

    def statuses():
        return {case.status for cell in maps.heatmaps[0].cells.values() for case in cell.cases}

    maps.cause.value = "only A"
    assert statuses() == {"mismatch", "passed"}
    maps.cause.value = "silent"
    assert statuses() == {"mismatch", "wrong_shape", "passed"}
    maps.x.value = "auto_pad"
    maps.x.value = "auto_pad / output_shape"
    assert maps.heatmaps[0].x.axes == ("auto_pad", "output_shape")
    panel.show(trtlab.scan("Abs", sample=4, depth="convert"))
    assert (statuses(), maps.messages.html) == ({"passed"}, "")


def test_the_lab_refines_the_shown_run():
    lab = trtlab.Lab(trtlab.scan("AveragePool", sample=30, depth="convert"))
    for size in (130, 230):
        lab.refine()
        assert len(lab.scanning.wait(60)) == len(lab.run) == size


def test_notes_explanations_and_files(deconv_run, tmp_path):
    panel = Explore(deconv_run.save(tmp_path / "run.trtlab"))
    panel.explain()
    panel._cause_picked(0)
    assert "Where the error sits" in panel.case.view.html
    panel.case.text.value, panel.case.mark.value = "<b>mine</b>", "bug"
    panel.case.add_note()
    panel.case.shrink()
    assert "It passes with" in panel.case.messages.html
    for each in panel.share.children[0].children[2:6]:
        each.click()
        assert "Wrote" in panel.share.messages.html
    assert {each.suffix for each in tmp_path.iterdir()} == {".trtlab", ".html", ".csv", ".png", ".svg"}
    assert "&lt;b&gt;mine" in trtlab.load(tmp_path / "run.trtlab").report(tmp_path / "again.html").read_text()
    panel.compare(deconv_run)
    assert set(panel.table.counts) == {"still failing", "unchanged"}
    assert panel.maps.messages.html == ""


def test_a_model_opens_and_leads_to_the_grid_around_a_node(tmp_path):
    onnx.save(model(MASKED), tmp_path / "model.onnx")
    lab = trtlab.Lab(depth="convert")
    lab.file.value, lab.dims.value = str(tmp_path / "model.onnx"), "batch=2"
    lab.open_file()
    lab.explore.open_case(lab.scanning.wait(60).failures[0])
    lab.explore.case._around.click()
    assert set(zip((frame := scanned(lab).frame).upper, frame.status, strict=True)) >= {
        (None, "mismatch"),
        (1, "passed"),
    }


def test_an_atlas_drills_down_to_an_ops_grid(tmp_path):
    run = trtlab.atlas(["Trilu", "Abs"], sample=30, depth="convert")
    maps = Explore(run).maps
    assert maps.heatmaps[0].y.keys == [("Trilu",)]
    maps.filters["op"].value = "Trilu"
    assert "upper" in maps.heatmaps[0].axes
    assert "atlas, Trilu: causes" in run.report(tmp_path / "atlas.html").read_text()


def test_redraws_leak_no_figure_or_widget(deconv_run):
    def census():
        gc.collect()
        return sum(issubclass(type(each), ipywidgets.Widget | Figure) for each in gc.get_objects())

    maps = Explore(deconv_run).maps
    before = census()
    for turn in range(100):
        maps.x.value = ("bias", "dilations", "auto_pad")[turn % 3]
    assert census() <= before


def test_bisecting_and_replaying_in_the_lab():
    run = trtlab.scan("TopK", {"k": [4000]}, input_shape=(1, 5000), depth="build")
    lab = trtlab.Lab(run, depth="build")
    lab.explore.open_case(run.failures[0])
    case = lab.explore.case
    case.limit_of.value, case.low.value, case.high.value = "k", "3800", "3900"
    case.bisect()
    assert "k = 3840: passed" in case.messages.html
    lab.replay()
    assert run.diff(lab.scanning.wait(60)).counts == {"still failing": 1}
