"""No click loses work."""

import sqlite3
from contextlib import closing
from pathlib import Path

import onnx
import pytest
from screen import Screen
from test_models import MASKED, model

import trtlab
from trtlab.widgets import Explore

pytestmark = pytest.mark.usefixtures("here")


def rows(path, depth, screened=False):
    query = "SELECT count(*) FROM cases WHERE depth = ? AND (figures LIKE '%screened%') = ?"
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query, (depth, screened)).fetchone()[0]


@pytest.mark.exhaustive
def test_a_note_outlives_scanning_again_another_grid_and_another_run(deconv_run):
    screen = Screen(trtlab.Lab("Trilu", depth="convert", sample=None))
    screen.click("Fix the folded axes").scan()
    screen.note("mine")
    again = screen.tab("Assemble").scan()
    assert (again.path.name, list(again.notes.text)) == ("Trilu.trtlab", ["mine"])
    assert f"{len(again)} of them reused" in screen.text(".trt-status")
    wider = screen.tab("Assemble").set("Other values of k", "2").scan()
    assert (wider.path.name, list(wider.notes.text)) == ("Trilu-2.trtlab", ["mine"])
    screen.tab("Assemble").click("fp16", "[data-param=precision]").scan()
    assert "runs/Trilu-2.trtlab keeps 1 note on other cases" in screen.text(".trt-status")
    screen.tab("Saved runs").set("File", str(deconv_run.path)).click("Open", "form")
    assert "mine" in screen.tab("Saved runs").click("runs/Trilu.trtlab").tab("Notes").text()


@pytest.mark.parametrize("step", ["note", "leave"])
def test_a_run_with_no_file_gets_one_before_anything_can_be_lost(deconv_run, step):
    run = trtlab.scan("Abs", sample=2, depth="convert")
    screen = Screen(trtlab.Lab(run))
    assert "Not saved" in screen.text("header")
    if step == "note":
        assert "runs/Abs.trtlab, saved" in screen.note("mine").text("header")
        assert list(run.notes.text) == ["mine"]
    else:
        screen.tab("Saved runs").set("File", str(deconv_run.path)).click("Open", "form")
    assert len(trtlab.load("runs/Abs.trtlab")) == 2


def test_a_shallower_scan_keeps_the_builds_and_they_are_not_made_again():
    screen = Screen(trtlab.Lab("ConvTranspose", depth="build", sample=20))
    built = screen.scan()
    assert "build_failed" in set(built.frame.status)
    for depth in ("convert", "build"):
        assert screen.tab("Assemble").set(depth).scan().frame.equals(built.frame)
    assert rows(built.path, "build") == 20


def test_a_models_notes_outlive_other_sizes():
    onnx.save(model(MASKED), "model.onnx")
    screen = Screen(trtlab.Lab("model.onnx", depth="convert"))
    screen.widget.wait(60)
    run = screen.note("mine").tab("Model").set("Sizes", "batch=3").scan()
    assert [run.frame.node[case] for case in run.notes.case] == ["mask"]
    assert "[3, 4, 4]" in run.frame.inputs[run.failures[0]][0]


def test_a_replay_and_its_report_leave_the_run_and_its_report_alone(deconv_run):
    run = deconv_run.save("run.trtlab")
    screen = Screen(trtlab.Lab(run, path="run.trtlab")).note("mine").click("Share").click("Write the report")
    before = {name: Path(name).read_bytes() for name in ("run.trtlab", "run.html")}
    replayed = screen.click("Close").tab("Compare").scan("Replay 16 cases")
    assert (replayed.path.name, list(replayed.notes.text)) == ("run-replay.trtlab", ["mine"])
    assert "Wrote run-to-run-replay.html" in screen.click("Write a report").text()
    assert before == {name: Path(name).read_bytes() for name in before}


def test_a_file_in_the_way_is_a_question(deconv_run):
    Path("run.html").write_text("mine")
    screen = Screen(Explore(deconv_run.save("run.trtlab"))).click("Share").click("Write the report")
    assert "run.html exists already" in screen.text(".trt-said")
    assert "Wrote run-2.html" in screen.click("Keep both").text(".trt-said")
    screen.click("Write the report").click("Cancel")
    assert Path("run.html").read_text() == "mine"
    screen.click("Write the report").click("Replace")
    assert Path("run.html").read_text() == Path("run-2.html").read_text()


def test_two_exports_of_one_name_are_both_kept(deconv_run, python):
    screen = Screen(Explore(deconv_run)).click("Export this test").click("Export 1 test").click("Export 1 test")
    assert "Wrote 1 test in 1 file" in screen.text(".trt-said")
    screen.click("Close").click("Next case").click("Export this test").click("Export 1 test").click("Keep both")
    assert "2 failed" in python("-m", "pytest", "-q", "regressions").stdout


@pytest.mark.exhaustive
def test_a_copy_waits_for_the_scan_and_keeps_the_known_issues():
    Path("known.toml").write_text('[[issue]]\nreason = "TensorRT limit"\nstatus = "build_failed"\n')
    screen = Screen(trtlab.Lab("ConvTranspose", depth="build", sample=60)).click("Scan 60 cases")
    screen.until(lambda: screen.widget.run)
    screen.click("Share").set("File", "known.toml").click("Apply")
    assert "Save a copy" in screen.text("button[disabled]")
    run = screen.widget.wait(120)
    screen.click("Save a copy")
    for saved in (run.path, "runs/ConvTranspose-copy.trtlab"):
        frame = trtlab.load(saved).frame
        assert (len(frame), set(frame.status[frame.known.notna()])) == (60, {"build_failed"})


def test_resuming_after_cancel_computes_each_case_once():
    screen = Screen(trtlab.Lab("conv2d", depth="build", sample=80)).click("Scan 80 cases")
    screen.until(lambda: screen.widget.run and rows(screen.widget.run.path, "build") > 3)
    run = screen.click("Cancel").widget.wait(60)
    built = rows(run.path, "build")
    assert built < 80
    assert "Cancelled. The file keeps 80 results" in screen.text(".trt-status")
    assert "unfinished" in screen.text("header")
    assert set(screen.scan("Resume the scan").frame.depth) == {"build"}
    assert (rows(run.path, "convert"), rows(run.path, "build")) == (80, 80)
    assert 0 < rows(run.path, "build", screened=True) <= 80
    assert f"{built} of them reused" in screen.text(".trt-status")


def test_a_note_on_a_moved_file_says_so_and_keeps_its_text(deconv_run):
    screen = Screen(Explore(deconv_run.save("run.trtlab")))
    Path("run.trtlab").rename("moved.trtlab")
    assert "has been moved or deleted" in screen.note("mine").text(".error")
    assert not Path("run.trtlab").exists()
    screen.widget.show(trtlab.load("moved.trtlab"))
    assert list(screen.click("Add note").widget.run.notes.text) == ["mine"]


def test_a_folder_is_no_run_file():
    screen = Screen(trtlab.Lab("Abs", depth="convert")).set("Save to", "newdir/")
    assert "newdir/ is a folder" in screen.text(".trt-obstacle")
    assert not Path("newdir").exists()
    assert screen.set("Save to", "newdir/mine").scan().path == Path("newdir/mine.trtlab").absolute()


def test_two_labs_on_one_file_see_each_others_notes_and_lose_no_edit(deconv_run):
    deconv_run.save("run.trtlab")
    ada, ben = (Screen(trtlab.Lab("run.trtlab"), name) for name in ("Ada", "Ben"))
    ada.note("first")
    ben.tab("Notes").click("Edit").set("Edit the note", "Ben's words")
    ada.click("Edit").set("Edit the note", "Ada's words").click("Save")
    assert "being edited" in ben.tab("Saved runs").click("run.trtlab").text(".error")
    ben.tab("Notes").click("Save", ".trt-note")
    assert list(trtlab.load("run.trtlab").notes.text) == ["Ada's words", "Ben's words"]


def test_a_deleted_note_can_be_brought_back(deconv_run):
    screen = Screen(Explore(deconv_run.save("run.trtlab"))).note("mine")
    assert screen.click("Delete").widget.run.notes.empty
    assert list(screen.click("Undo").widget.run.notes.text) == ["mine"]


def test_a_note_waits_for_a_name(deconv_run):
    screen = Screen(Explore(deconv_run.save("run.trtlab")), name=" ").note("mine")
    assert "type your name" in screen.text(".error")
    assert "Not added yet" in screen.tab("Notes").text()


def test_a_draft_outlives_the_lab_and_its_case():
    screen = Screen(trtlab.Lab(model(MASKED), depth="convert"))
    screen.widget.wait(60)
    screen.note("added").set("Note", "half a thought")
    screen = Screen(trtlab.Lab(model(MASKED), depth="convert"))
    assert list(screen.widget.wait(60).notes.text) == ["added"]
    assert screen.control("Note").text.strip() == "half a thought"
    screen.tab("Model").set("Sizes", "batch=3").scan()
    assert "half a thought" in screen.tab("Notes").text()


def test_notes_stay_out_of_another_model_of_the_same_name():
    screen = Screen(trtlab.Lab(depth="convert"))
    for folder, graph in (("vision", MASKED), ("speech", MASKED.replace("[mask]", "[causal]"))):
        Path(folder).mkdir()
        onnx.save(model(graph), f"{folder}/model.onnx")
        assert screen.tab("Model").set("Model file", f"{folder}/model.onnx").scan().notes.empty
        screen.note(folder)


@pytest.mark.parametrize("button", ["Scan", "Audit the model"])
def test_known_issues_carry_over_to_a_copy_of_a_model_and_not_to_another_of_the_same_name(button):
    Path("known.toml").write_text('[[issue]]\nreason = "converter gap"\n')
    screen = Screen(trtlab.Lab(depth="convert"))

    def issues_of(folder, graph):
        Path(folder).mkdir()
        onnx.save(model(graph), f"{folder}/model.onnx")
        run = screen.tab("Model").set("Model file", f"{folder}/model.onnx").scan(button)
        return [issue.reason for issue in trtlab.load(run.path).table.issues]

    assert issues_of("vision", MASKED) == []
    screen.click("Share").set("File", "known.toml").click("Apply").click("Close")
    assert issues_of("copy", MASKED) == ["converter gap"]
    assert issues_of("speech", MASKED.replace("[mask]", "[causal]")) == []


def test_a_file_keeps_its_known_issues_when_it_is_scanned_from_another_run():
    screen = Screen(trtlab.Lab("Trilu", depth="convert", sample=10))
    first = screen.scan()
    Path("known.toml").write_text('[[issue]]\nreason = "converter gap"\n')
    screen.click("Share").set("File", "known.toml").click("Apply").click("Close")
    screen.widget._lab.show(trtlab.scan("Trilu", {"k": [3]}, depth="convert", known=[{"reason": "accuracy"}]))
    screen.tab("Assemble").click("Back to the default grid").set("Sample", "10")
    again = screen.scan()
    assert (again.path, set(again.frame.known.dropna())) == (first.path, {"converter gap"})


def test_a_run_that_cannot_be_saved_is_held_and_blocks_nothing():
    Path("runs").touch()
    screen = Screen(trtlab.Lab(trtlab.scan("Abs", sample=2, depth="convert"), depth="convert"))
    assert screen.tab("Assemble").set("Save to", "mine").scan().path.name == "mine.trtlab"
    assert screen.tab("Saved runs").text(".trt-list").count("Abs ·") == 2
