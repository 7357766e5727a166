import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import trtlab
from trtlab.cli import main
from trtlab.execution.workers import machine

SMALL = ["--ops", "Sigmoid", "--sample", "2", "-o", "trial"]


@pytest.fixture
def models(here):
    Path("models").mkdir()
    text = """<ir_version: 10, opset_import: ["" : 22]>
    g (float[2, 4] x) => (float[2, 4] y) { s = Sigmoid(x) y = Mul(x, s) }"""
    onnx.save(parser.parse_model(text), "models/swish.onnx")
    np.savez("models/swish.npz", x=np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4))
    return "models"


@pytest.mark.exhaustive
def test_a_rehearsal_that_runs_out_of_time_is_resumed_and_repeats_nothing(models, capsys):
    trial = ["gpu-trial", models, "--depth", "build", *SMALL]
    assert main([*trial, "--minutes", "0.01"]) == 1
    assert "The time ran out" in capsys.readouterr().out

    assert main(trial) == 0
    summary = Path("trial/summary.txt").read_text()
    assert "no case was timed twice" in summary
    assert "swish.onnx in fp16: passed at depth build" in summary
    assert trtlab.load("trial/conv2d-latency.trtlab").frame.latency.isna().all()

    logs = {log: log.read_text() for log in Path("trial").glob("*.log")}
    assert main(trial) == 0
    assert Path("trial/summary.txt").read_text() == summary
    assert logs == {log: log.read_text() for log in Path("trial").glob("*.log")}


def test_a_trial_refuses_what_would_waste_its_time_or_mix_results(here, capsys):
    if machine.environment().gpu:
        pytest.skip("this machine has a GPU")
    Path("mine").mkdir()
    Path("mine/summary.txt").write_text("mine")
    Path("theirs").mkdir()
    Path("theirs/journal.json").write_text(json.dumps({"trtlab gpu-trial": "another machine"}))
    refusals = {
        "no GPU": [],
        "no model or folder": ["gone", "--depth", "build"],
        "Rellu": ["--ops", "Rellu", "--depth", "build"],
        "holds other files": ["-o", "mine", "--depth", "build"],
        "a trial of another machine": ["-o", "theirs", "--depth", "build"],
    }
    for words, arguments in refusals.items():
        assert main(["gpu-trial", *arguments]) == 2
        assert words in capsys.readouterr().err
    assert Path("mine/summary.txt").read_text() == "mine"


def test_the_steps_at_depth_run_are_rehearsed_on_a_double(on_a_double, models, capsys):
    Path("trial").mkdir()
    title = f"{on_a_double.title}, {on_a_double.gpu}, depth run"
    # The self-test's checks have a rehearsal of their own, and the double would take long over the products.
    done = dict.fromkeys(["selftest", "MatMul-latency", "MatMul-latency-again"], 0)
    Path("trial/journal.json").write_text(json.dumps({"trtlab gpu-trial": title, "statuses": done}))
    assert main(["gpu-trial", models, *SMALL]) == 0
    said = capsys.readouterr().out
    assert "2 of 2 latencies repeat within 5 %" in said
    assert "engine and layers differ in 0 of 2 cases" in said
    assert "passed at depth run" in said.partition("in fp16")[2]
