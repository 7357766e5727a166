import json
from pathlib import Path

import pytest

import trtlab
from trtlab.api.selftest import runner
from trtlab.api.selftest.checks import CHECKS, CheckFailed, NotRun
from trtlab.cli import main
from trtlab.execution.workers import machine


def test_with_no_gpu_the_table_says_what_did_not_run(here, capsys):
    if machine.environment().gpu:
        pytest.skip("this machine has a GPU")
    assert main(["selftest", "build", "static", "timer"]) == 0
    assert "1 passed, 2 not run" in capsys.readouterr().out
    report = json.loads(Path("trtlab-selftest.json").read_text())
    assert report["environment"]["edition"] == "rtx"
    assert report["checks"]["timer"] | {"title": ""} == {
        "title": "",
        "status": "not run",
        "detail": "no NVIDIA driver was found",
    }


@pytest.mark.parametrize(("limit", "status", "code"), [("CHECK_SECONDS", "failed", 1), ("TOTAL_SECONDS", "not run", 0)])
def test_a_check_that_hangs_fails_and_one_without_time_is_not_run(here, monkeypatch, limit, status, code):
    monkeypatch.setattr(runner, limit, 0.01)
    assert main(["selftest", "build"]) == code
    assert json.loads(Path("trtlab-selftest.json").read_text())["checks"]["build"]["status"] == status


def test_the_selftest_overwrites_no_other_file(here):
    Path("mine.json").write_text("{}")
    assert (main(["selftest", "-o", "mine.json"]), main(["selftest", "statik"])) == (2, 2)
    assert Path("mine.json").read_text() == "{}"


def test_every_check_is_rehearsed_on_a_double(on_a_double):
    not_run = {}
    for name, check in CHECKS.items():
        try:
            assert check.run(on_a_double)
        except NotRun as reason:
            not_run[name] = str(reason)
    assert not_run.keys() <= {"data-dependent"}, not_run


def test_a_check_fails_on_a_wrong_time(on_a_double, monkeypatch):
    monkeypatch.setattr("trtlab.api.selftest.checks.call_worker", lambda *arguments: [0.05, 2.4])
    with pytest.raises(CheckFailed, match="2000 us measured as 2400"):
        CHECKS["timer"].run(on_a_double)


def test_rates_reach_the_frame_the_maps_and_the_report(on_a_double, tmp_path):
    grid = {"out_channels": [4, 8], "kernel_size": [[1, 1], [3, 3]]}
    trtlab.scan("conv2d", grid, timing_budget=0.01, workers=1, path=tmp_path / "timed.trtlab", progress=False)
    run = trtlab.load(tmp_path / "timed.trtlab")
    assert (run.frame.tflops > 0).all() and (run.cells("gb_per_s").value > 0).all()
    assert "achieved TFLOP/s" in run.report(tmp_path / "timed.html").read_text()
