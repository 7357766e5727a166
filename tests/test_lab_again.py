"""The second action and the second person: what is saved, run and said is what is on screen."""

import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import tensorrt_rtx as trt
from bs4 import BeautifulSoup
from screen import Screen
from test_audit import NORM, ROWS
from test_models import MASKED, model

import trtlab
from trtlab.analysis.diff import caveats
from trtlab.examples import RECORDED_RUN
from trtlab.lab.state.keeping import default_file
from trtlab.present.maps.figure import draw
from trtlab.present.pages.values import channels_of
from trtlab.widgets import Explore

pytestmark = pytest.mark.usefixtures("here")


def softmax_over(axis_of):
    def mine(network, inputs, attrs):
        layer = network.add_softmax(inputs["x"])
        layer.axes = 1 << axis_of(attrs["axis"])
        return layer.get_output(0)

    return mine


def scan_softmax(axis_of, path):
    grid = {"axis": [0, 1, 2]}
    return trtlab.scan("softmax", grid, converter=softmax_over(axis_of), depth="convert", path=path, progress=False)


@pytest.fixture
def notebook(monkeypatch):
    return lambda name, value: monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)


@pytest.fixture
def fixed_since_the_baseline():
    scan_softmax(lambda axis: 0, "run.trtlab").save("baseline.trtlab")
    scan_softmax(lambda axis: axis, "run.trtlab")


@pytest.mark.parametrize(("shown", "other"), [("run", "baseline"), ("baseline", "run")])
def test_a_baseline_copy_is_the_old_run_from_either_side(fixed_since_the_baseline, shown, other):
    screen = Screen(trtlab.Lab(f"{shown}.trtlab")).tab("Compare").click(f"{other}.trtlab")
    assert "Old: baseline.trtlab" in screen.text(".trt-sides")
    assert "Fixed 2" in screen.text(".trt-causes")


def test_share_on_compare_writes_the_changes(fixed_since_the_baseline, monkeypatch):
    drawn = []
    monkeypatch.setattr("trtlab.lab.state.sharing.draw", lambda heatmap: drawn.append(heatmap) or draw(heatmap))
    screen = Screen(trtlab.Lab("run.trtlab")).tab("Compare").click("baseline.trtlab").click("Share")
    screen.click("Write the CSV").click("PNG").click("Write the report")
    assert sorted(pd.read_csv("baseline-to-run.csv").change) == ["fixed", "fixed", "unchanged"]
    assert drawn[0].title == "softmax: changes"
    assert "what changed" in Path("baseline-to-run.html").read_text()


def test_a_diff_warns_when_the_older_tensorrt_is_new(deconv_run):
    table = deconv_run.table
    earlier = replace(table.environments[0], version="1.5.0.114")
    older = replace(table, outcomes=[replace(outcome, environment=earlier) for outcome in table.outcomes])
    assert "older TensorRT-RTX" in caveats(table, older, [])[0]
    assert not any("older" in caveat for caveat in caveats(older, table, []))


def test_a_cause_that_spreads_is_among_the_causes_of_a_diff():
    old, new = scan_softmax(lambda axis: min(axis, 1), "old.trtlab"), scan_softmax(lambda axis: 0, "new.trtlab")
    assert list(old.diff(new).causes.change) == ["1 newly failing", "still failing"]
    screen = Screen(Explore(new)).tab("Compare").click("old.trtlab").click("1 newly failing")
    assert screen.text(".trt-heading") == "newly failing 1 of 1"


def test_resume_takes_the_converter_and_depth_of_now(notebook):
    notebook("mine", softmax_over(lambda axis: 0))
    screen = Screen(trtlab.Lab("softmax", depth="build", sample=None))
    screen.set("Other values of converter", "mine").click("Fix converter").click("mine", "[data-param=converter]")
    screen.click("Fix input_shape").set("Other values of input_shape", "[2,3,4]").set(
        "Other values of data_seed", "range(60)"
    )
    screen.click("Scan", ".trt-scan-bar").until(lambda: screen.widget.run)
    first = screen.click("Cancel").widget.wait(60)
    notebook("mine", softmax_over(lambda axis: axis % 3))
    resumed = screen.tab("Assemble").set("convert").scan("Resume the scan")
    assert (resumed.path, resumed.failures, resumed.history.depth.iloc[-1]) == (first.path, [], "convert")


def test_resume_is_not_offered_for_a_grid_that_is_no_longer_on_screen():
    screen = Screen(trtlab.Lab("conv2d", depth="build", sample=300)).click("Scan 300 cases")
    screen.until(lambda: screen.widget.run)
    screen.click("Cancel").widget.wait(60)
    assert "Resume" in screen.text("header")
    assert "Resume" not in screen.tab("Assemble").set("Op", "Abs").text("header")


def test_standalone_tests_can_expect_their_failures(deconv_run, python):
    screen = Screen(Explore(deconv_run)).click("Export 12 tests").set("Standalone").set("Expect the failures")
    screen.click("Export", "[role=dialog]")
    ran = python("-m", "pytest", "-q", "regressions")
    assert (ran.returncode, "xfailed" in ran.stdout) == (0, True), ran.stdout
    (refused,) = Path("regressions").glob("*build_failed*")
    refused.write_text(refused.read_text().replace("assert plan is not None", "assert True"))  # as if it were fixed
    assert "XPASS(strict)" in python("-m", "pytest", "-q", refused).stdout


def test_replace_leaves_no_test_of_the_earlier_export_and_all_others():
    grid = {"output_shape": [None, [8, 8]], "dilations": [None, [2, 2]]}
    wide = trtlab.scan("ConvTranspose", grid, strides=[2, 2], depth="build", progress=False)
    narrow = trtlab.scan("ConvTranspose", {"output_shape": [[8, 8]]}, strides=[2, 2], depth="build", progress=False)
    earlier = wide.export_pytest("regressions")
    (other_op,) = trtlab.scan("Trilu", {"k": [0]}, progress=False).export_pytest("regressions")
    Path("regressions/test_onnx_convtranspose_rejected.py").write_text("def test_mine(): pass")
    screen = Screen(Explore(narrow)).click("Export 1 test…").click("Export", "[role=dialog]")
    assert "test_onnx_convtranspose_build_failed.py" in screen.text(".trt-said")
    assert all(path.exists() for path in earlier)
    said = screen.click("Replace").text(".trt-said")
    assert sum(path.exists() for path in earlier) == 1
    assert other_op.exists()
    assert "also holds 2 other test files" in said
    ran = subprocess.run(shlex.split(screen.text(".trt-said .trt-code")), capture_output=True, text=True)
    assert "collected 1 item" in ran.stdout


def test_enter_in_the_model_tab_audits_and_another_model_drops_against():
    for name in ("one", "two"):
        onnx.save(model(MASKED), f"{name}.onnx")
    screen = Screen(trtlab.Lab(depth="convert")).click("A model").click("one.onnx").set("Against", "two.onnx")
    assert screen.click("two.onnx").control("Against")["value"] == ""
    assert screen.enter("Model file").widget.wait(60).audit.status == "failed"
    assert "Write a fixed copy" in screen.text(".trt-advice")
    assert "trtlab fix" not in screen.text()


def test_a_tf32_error_map_says_why_it_is_that_of_fp32():
    run = trtlab.scan("conv2d", {"precision": ["fp32", "tf32"]}, depth="convert")
    assert "has the error of fp32" in Screen(Explore(run)).click("Error").text(".trt-remarks")


@pytest.mark.parametrize("typed", ["torch.m", "torch.matmul", "F.", "f()", "\0"])
@pytest.mark.parametrize("shows_a_run", [False, True])
def test_no_op_name_takes_the_tab_with_it(deconv_run, typed, shows_a_run):
    screen = Screen(trtlab.Lab(deconv_run if shows_a_run else "Abs")).tab("Assemble").set("Op", typed)
    assert "Scan" in screen.tab("Start").tab("Assemble").set("Op", "Relu").text(".trt-scan-bar button:not([disabled])")


def test_typed_numbers_and_paths_mean_what_they_say():
    screen = Screen(trtlab.Lab("Conv", depth="convert"))
    assert "one whole number" in screen.set("Sample", "10,20").text(".error")
    assert "Scan 1,200 cases" in screen.set("Sample", "1,200").text(".trt-scan-bar")
    assert screen.set("Sample", "2").set("Save to", ' "my runs/a" ').scan().path == Path("my runs/a.trtlab").absolute()


def test_a_refused_value_keeps_its_message_for_as_long_as_its_text():
    screen = Screen(trtlab.Lab("AveragePool")).set("Other values of ceil_mode", "7")
    screen.click("Fix ceil_mode").click("Vary ceil_mode").tab("Start").tab("Assemble")
    assert "must be 0 or 1" in screen.text("[data-param=ceil_mode]")
    assert not screen.set("Other values of ceil_mode", "").text(".error")


def test_save_to_and_builder_settings_are_checked_before_the_scan(deconv_run):
    deconv_run.save("taken.trtlab")
    Path("notes.txt").write_text("mine")
    screen = Screen(trtlab.Lab("Abs"))
    for typed, words in {"taken": "holds a scan of", "notes.txt": "no trtlab run", "notes.txt/a": "be written"}.items():
        assert words in screen.set("Save to", typed).text(".trt-obstacle")
    screen.set("Save to", "").set("Other values of builder", '{"flags": ["NO_SUCH"]}')
    screen.until(lambda: "nknown builder flag" in screen.text(".trt-obstacle"))
    assert screen.page.select(".trt-scan-bar [type=submit][disabled]")


def test_a_message_goes_with_its_case_and_a_failure_with_the_next_error(deconv_run):
    screen = Screen(trtlab.Lab(deconv_run.save("run.trtlab"))).click("Shrink")
    assert "simplest case" in screen.set("Note", "typing leaves it").text()
    assert "simplest case" not in screen.click("Next case").click("Previous case").text()
    Path("broken.onnx").write_text("no model")
    screen.tab("Model").click("broken.onnx").click("Audit the model").widget.wait(60)
    assert "It stopped" in screen.tab("Saved runs").text(".error")
    assert screen.set("File", "gone.trtlab").enter("File").text(".error") == "there is no run file gone.trtlab"


def test_two_browsers_on_one_lab_keep_their_own_drafts_and_places(deconv_run):
    lab = trtlab.Lab(deconv_run.save("run.trtlab"))
    ada, ben = Screen(lab, "Ada", "one"), Screen(lab, "Ben", "two")
    ada.set("Note", "hers")
    assert ben.control("Note").text.strip() == ""
    ben.note("his")
    assert "his" in ada.text(".trt-case-notes")
    ben.click("Next case").tab("Notes")
    ada.click("Add note")
    notes = lab.run.notes
    assert (list(notes.author), list(notes.text), notes.case.nunique()) == (["Ben", "Ada"], ["his", "hers"], 1)


def test_a_colleagues_note_is_deleted_only_after_a_question_and_leaves_a_trace(deconv_run):
    ada = Screen(trtlab.Lab(deconv_run.save("run.trtlab")), "Ada").note("secret")
    copy = ada.widget.run.save("copy.trtlab")
    ben = Screen(trtlab.Lab("run.trtlab"), "Ben", "two").click("Delete").click("Keep it").click("Delete")
    assert len(ben.widget.run.notes) == 1
    ben.click("Delete it")
    copy.merge_notes("run.trtlab")
    for screen in (ada, Screen(Explore(copy))):
        assert "Ben deleted a note that Ada wrote" in screen.tab("Notes").text()
        assert "secret" not in screen.text()
    assert "deleted a note" not in ben.click("Undo").text()


def test_the_csv_keeps_each_author_beside_their_note(deconv_run):
    run = deconv_run.save("run.trtlab")
    run.note(1, mark="bug", author="Cy")
    run.note(1, "two\nlines", author="Ada")
    run.note(1, "first", author="Ben")
    run.edit_note(run.notes.index[-1], "second", author="Di")
    row = pd.read_csv(run.to_csv("run.csv"), index_col="case").loc[1]
    lines = list(zip(row.notes.split("\n"), row.authors.split("\n"), strict=True))
    assert (lines, row.marked_by) == ([("two", "Ada"), ("lines", ""), ("second", "Ben (edited by Di)")], "Cy")


def test_a_new_scan_takes_over_notes_of_a_run_that_is_not_on_screen():
    first = Screen(trtlab.Lab("Trilu", depth="convert", sample=None)).click("Fix the folded axes")
    first.scan()
    first.note("mine")
    second = Screen(trtlab.Lab("Trilu", depth="convert", sample=None)).click("Fix the folded axes")
    run = second.set("Other values of k", "2").scan()
    assert (run.path.name, list(run.notes.text)) == ("Trilu-2.trtlab", ["mine"])


def test_a_case_keeps_one_number():
    screen = Screen(trtlab.Lab("Trilu", depth="build", sample=5))
    first = screen.scan().frame
    assert list(first.index) == [1, 2, 3, 4, 5]
    again = trtlab.scan("Trilu", sample=5, depth="build", rtol=0.1, path="runs/Trilu.trtlab")
    for run in (again, again.as_of(1)):
        assert run.frame[["k", "upper", "input_shape"]].equals(first[["k", "upper", "input_shape"]])
    with pytest.raises(trtlab.UsageError, match="no case 6"):
        again.result(6)


def test_tensors_of_two_shapes_are_drawn_at_one_scale():
    result = trtlab.check("ConvTranspose", strides=[2, 2], auto_pad="VALID", output_padding=[1, 1])
    (channel,) = channels_of(result.evidence, 1, 104)
    assert len({len(picture.rows) for picture in channel.pictures}) == 2
    assert len({picture.zoom for picture in channel.pictures}) == 1


def test_a_badge_has_no_colour_of_a_cause(deconv_run):
    badge = Screen(Explore(deconv_run)).page.select_one(".trt-verdict .trt-badge")
    assert (badge.get("style"), badge["data-tone"]) == (None, "bad")


def test_an_atlas_reads_the_same_everywhere():
    run = trtlab.atlas(["ConvTranspose", "Abs", "Trilu"], sample=30, depth="convert", progress=False)
    screen = Screen(Explore(run))
    passed = run.table.counts["passed"]
    assert f"passed {passed}" in screen.text(".trt-legend")
    assert f"Passed {passed}" in screen.text(".trt-causes")
    for share in screen.page.select("[data-opens-case]"):
        cell = share.find_parent("button")
        screen._send(
            cell.find_parent(attrs={"data-act": True})["data-act"], cell["data-value"], int(share["data-opens-case"])
        )
        place = cell.select("span").index(share)
        letter = cell["title"].splitlines()[2 + place].split(": ")[1][0]
        assert screen.text(".trt-opened .trt-of").startswith(f"{letter}. ")
    page = BeautifulSoup(run.report("atlas.html").read_text(), "html.parser")
    assert [heading["id"] for heading in page.select("h2")][:2] == ["overview", "causes"]


def test_an_overview_keeps_thin_evidence_with_its_rule():
    run = trtlab.atlas(["Trilu", "Abs"], sample=6, depth="convert", progress=False)
    assert run.causes.doubt["A"]
    assert "(thin evidence)" in Screen(Explore(run)).text(".trt-overview")


def test_a_node_has_one_verdict_and_no_precision_but_its_types():
    audit = trtlab.audit(model(NORM), tensors={"x": ROWS * 300}, depth="convert", progress=False)
    screen = Screen(trtlab.Lab(audit)).click_cell("node")
    assert screen.text(".trt-opened > .trt-of") == "affected mean"
    assert "comes from earlier nodes" in screen.text(".trt-opened")
    assert "precision=" not in screen.text(".trt-config")


@pytest.mark.parametrize(("title", "name"), [("shift()", "shift"), ("net v2.onnx", "net-v2"), ("<lambda>()", "lambda")])
def test_a_file_is_named_in_plain_words(title, name):
    assert default_file(title).stem == name


def test_the_recorded_run_opens_on_its_latency_map_and_stays_as_it_is():
    before = RECORDED_RUN.read_bytes()
    screen = Screen(trtlab.Lab()).click("A saved run").click("Open the recorded run").note("fast")
    assert screen.text(".trt-tools [aria-pressed=true]") == "Latency"
    assert "(known)" in screen.text(".trt-causes")
    assert (RECORDED_RUN.read_bytes(), screen.widget.run.failures) == (before, [])


def test_from_the_start_to_a_scan_of_ones_own_converter(notebook):
    screen = Screen(trtlab.Lab(depth="convert", sample=10)).click("A converter").set("Op", "Relu")
    namespace = {}
    exec(screen.page.select_one(".trt-code").text, namespace)
    notebook("my_relu", namespace["my_relu"])
    run = screen.click("Look again").click("Test my_relu").scan()
    assert (set(run.frame.converter), "mismatch" in set(run.frame.status)) == ({"my_relu"}, True)

    def my_relu(network, inputs, attrs):
        return network.add_activation(inputs["X"], trt.ActivationType.RELU).get_output(0)

    notebook("my_relu", my_relu)
    screen.scan("Scan again")
    assert "Fixed" in screen.click("See what changed").text(".trt-causes")


def test_a_fix_says_when_it_changes_nothing_and_offers_the_cast_that_helps():
    onnx.save(model(NORM), "norm.onnx")
    np.savez("norm.npz", x=ROWS * 300)
    screen = Screen(trtlab.Lab(depth="convert")).click("A model").click("norm.onnx").click("Use norm.npz")
    screen.scan("Write a fixed copy")
    assert "No cure applies" in screen.text(".trt-status")
    screen.tab("Model").scan("Audit the model")
    assert screen.click("Fix or cast").scan("Write a fixed copy").audit.status == "passed"
