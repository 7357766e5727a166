"""A run file only grows: no scan, audit or fix takes the place of another for good."""

import os
import signal
from pathlib import Path

import nbformat
import numpy as np
import onnx
import pandas as pd
import pytest
from nbclient import NotebookClient
from screen import Screen
from test_audit import NORM, ROWS
from test_models import MASKED, model
from test_one_verdict import DRIFT, QUICKLY, STEADY

import trtlab
from trtlab.cli import main
from trtlab.execution.models.auditor import Auditor

pytestmark = pytest.mark.usefixtures("here")


def audit_of(graph, **keywords):
    onnx.save(model(graph), "model.onnx")
    return trtlab.audit("model.onnx", path="run.trtlab", **keywords, **QUICKLY)


def test_a_second_audit_leaves_the_first_in_the_history(capsys):
    audit_of(STEADY)
    audit_of(DRIFT)
    run = trtlab.load("run.trtlab")
    assert run.history[["kind", "finished", "cases", "failures"]].values.tolist() == [
        ["audit", True, 5, 0],
        ["audit", True, 5, 1],
    ]
    assert [run.as_of(scan).audit.status for scan in run.history.index] == ["passed", "failed"]
    assert [main(["diff", *runs]) for runs in (("run.trtlab@1", "run.trtlab"), ("run.trtlab@2", "run.trtlab@1"))] == [
        1,
        0,
    ]
    assert [main(["explain", f"run.trtlab@{scan}"]) for scan in (1, 2, 3)] == [0, 1, 2]
    assert main(["history", "run.trtlab"]) == 0
    assert capsys.readouterr().out.count(" audit ") == 2


def test_cancelling_a_second_audit_keeps_the_first(monkeypatch):
    first = audit_of(NORM, tensors={"x": ROWS * 300})

    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Auditor, "_judge_whole", interrupted)
    with pytest.raises(KeyboardInterrupt):
        audit_of(NORM, tensors={"x": ROWS})
    run = trtlab.load("run.trtlab")
    assert list(run.history.finished) == [True, False]
    assert (run.audit.findings, run.audit.result("square").status) == (first.findings, "mismatch")
    assert run.failures


def test_a_scan_of_the_nodes_keeps_the_audit_until_the_model_changes():
    audit_of(DRIFT)
    assert main(["scan", "model.onnx", "--dims", "n=3", "--depth", "convert", "-o", "run.trtlab"]) == 1
    assert trtlab.load("run.trtlab").audit.findings[0].node == "up"
    assert "drift at up" in Screen(trtlab.Lab("run.trtlab")).tab("Explore").text(".trt-cause")
    onnx.save(model(STEADY), "model.onnx")
    run = trtlab.scan_model("model.onnx", path="run.trtlab", **QUICKLY)
    assert (run.audit, run.failures, run.as_of(2).audit.status) == (None, [], "failed")


def test_the_lab_compares_any_two_scans_of_a_model_that_was_exported_again():
    for graph in (MASKED, MASKED.replace("Trilu(c)", "Trilu<upper = 1>(c)"), MASKED):
        onnx.save(model(graph), "model.onnx")
        run = trtlab.scan_model("model.onnx", path="run.trtlab", **QUICKLY)
    assert list(run.history.failures) == [1, 0, 1]
    assert run.as_of(1).diff(run.as_of(2)).counts["fixed"] == 1
    screen = Screen(trtlab.Lab("run.trtlab")).tab("Compare").click("Compare these scans")
    assert "Newly failing" in screen.text(".trt-causes")
    screen.click("Choose another").set("Old", "1").set("New", "2").click("Compare these scans")
    assert "Fixed" in screen.text(".trt-causes") and "New: run.trtlab@2" in screen.text(".trt-sides")
    assert screen.click("Open it in the new run").widget.run.failures == []


def test_every_point_of_an_ops_history_is_the_run_that_its_scan_returned():
    grids = [({"bias": [1, 2]}, {}), ({"bias": [2, 3]}, {"rtol": 1e-12, "atol": 0}), ({"bias": [1, 4]}, {})]
    frames = [trtlab.scan("scale", grid, path="run.trtlab", **options, **QUICKLY).frame for grid, options in grids]
    run = trtlab.load("run.trtlab")
    assert list(run.history.cases) == [2, 3, 4]
    for scan, frame in zip(run.history.index, frames, strict=True):
        pd.testing.assert_frame_equal(run.as_of(scan).frame, frame)
    assert run.audit is None
    with pytest.raises(trtlab.UsageError, match="its history has 1, 2, 3"):
        run.as_of(4)


def test_the_audit_of_a_fixed_copy_joins_that_of_its_original():
    audit_of(DRIFT)
    assert (
        main(
            [
                "fix",
                "model.onnx",
                "-o",
                "fixed.onnx",
                "--precision",
                "fp16",
                "--depth",
                "convert",
                "--run",
                "run.trtlab",
            ]
        )
        == 0
    )
    run = trtlab.load("run.trtlab")
    assert run.history[["title", "failures"]].values.tolist() == [["model.onnx", 1], ["fixed.onnx", 0]]
    diff = run.as_of(1).diff(run)
    assert (diff.frame.change.iloc[0], "subjects differ" in repr(diff)) == ("fixed", False)
    assert "stays fp32" in run.report("report.html").read_text()
    onnx.save(model(NORM), "other.onnx")
    with pytest.raises(trtlab.UsageError, match="holds a scan of"):
        trtlab.fix("other.onnx", "other.fixed.onnx", path="run.trtlab", **QUICKLY)
    assert not Path("other.fixed.onnx").exists()


def test_a_saved_audit_knows_its_sizes_inputs_and_truth():
    truth = model(NORM.replace("float16", "float"))
    audit_of(NORM, dims={"n": (1, 2, 5)}, tensors=[{"x": ROWS}, {"x": ROWS * 300}], against=truth, max_error=0.02)
    saved = trtlab.load("run.trtlab")
    arguments = saved.audit.arguments
    assert (arguments["dims"], arguments["against"], arguments["max_error"]) == ({"n": [1, 2, 5]}, truth, 0.02)
    np.testing.assert_array_equal([given["x"] for given in arguments["tensors"]], [ROWS, ROWS * 300])
    assert saved.replay(progress=False).audit.findings == saved.audit.findings != []


def test_the_lab_fixes_a_reopened_audit_on_its_own_inputs_and_saves_that_too():
    audit_of(NORM, dims={"n": (1, 5)}, tensors={"x": ROWS * 300})
    screen = Screen(trtlab.Lab("run.trtlab", depth="convert")).click("Fix or cast this model…")
    assert screen.control("Sizes")["value"] == "n=1:5:5"
    uncast = screen.set("Cast to", "").scan("Write a fixed copy")
    assert (uncast.audit.status, trtlab.load(uncast.path).audit.errors["y"]) == ("failed", pytest.approx(1))
    cast = screen.tab("Model").set("Cast to", "fp16").scan("Write a fixed copy")
    assert (cast.audit.status, cast.path.name) == ("passed", "model-fp16.trtlab")


def test_a_fixed_file_is_replaced_unasked_only_by_a_fix_of_the_same_model():
    onnx.save(model(NORM), "first.onnx")
    onnx.save(model(MASKED), "second.onnx")
    trtlab.fix("first.onnx", "copy.onnx", **QUICKLY)
    onnx.save(model(STEADY), "first.onnx")
    trtlab.fix("first.onnx", "copy.onnx", **QUICKLY)
    before = Path("copy.onnx").read_bytes()
    with pytest.raises(FileExistsError, match=r"no fix of second\.onnx"):
        trtlab.fix("second.onnx", "copy.onnx", **QUICKLY)
    screen = Screen(trtlab.Lab(depth="convert")).tab("Model").click("first.onnx").set("Copy", "copy.onnx")
    assert screen.click("second.onnx").control("Copy")["value"] == ""
    assert "no fix of this model" in screen.set("Copy", "copy.onnx").click("Write a fixed copy").text(".warning")
    screen.scan("Keep both")
    assert (Path("copy.onnx").read_bytes(), Path("copy-2.onnx").exists()) == (before, True)


def test_a_kernel_restart_stores_no_crash():
    code = """
import threading, time, pathlib, trtlab
def slow(network, inputs, attrs):
    if attrs["bias"] > 1:
        pathlib.Path("under way").touch()
        time.sleep(60)
    return network.add_identity(inputs["x"]).get_output(0)
scan = lambda: trtlab.scan("scale", {"bias": [0, 2, 3]}, converter=slow, depth="convert", path="run.trtlab")
threading.Thread(target=scan, daemon=True).start()
while not (pathlib.Path("under way").exists() and len(trtlab.load("run.trtlab"))):
    time.sleep(0.05)
"""
    client = NotebookClient(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]), timeout=120, shutdown_kernel="graceful"
    )
    client.execute()
    run = trtlab.load("run.trtlab")
    assert (list(run.frame.status), list(run.history.finished)) == (["passed"], [False])


def test_a_worker_that_is_told_to_stop_ends_the_scan_and_keeps_the_earlier_results():
    def stopping(network, inputs, attrs):
        if Path("stop").exists():
            os.kill(os.getpid(), signal.SIGTERM)
        return network.add_identity(inputs["x"]).get_output(0)

    trtlab.scan("Identity", {}, converter=stopping, path="run.trtlab", **QUICKLY)
    Path("stop").touch()
    with pytest.raises(trtlab.TrtlabError, match="told to stop"):
        trtlab.scan("Identity", {}, converter=stopping, path="run.trtlab", **QUICKLY)
    assert list(trtlab.load("run.trtlab").frame.status) == ["passed"]
