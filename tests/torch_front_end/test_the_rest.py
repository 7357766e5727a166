"""What works for every front end works for this one."""

import runpy
import sys

import numpy as np
import pytest
import torch
from distributed import Client, LocalCluster
from screen import Screen

import trtlab
from trtlab.cli import main
from trtlab.execution.scans import collections as surveys
from trtlab.frontends.torch import opinfo

pytestmark = pytest.mark.usefixtures("here")
GRID = {"shifts": [-12, -7, -2, 2, 7]}


def rolled(x, by):
    return x.roll(by, 1)


class Weighted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(30, 20)

    def forward(self, x):
        return self.linear(x).clamp(max=float("inf")).roll(-23, 1)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trtlab.scan("torch.roll", GRID, dims=1, input_shape=(2, 5), path=tmp_path_factory.mktemp("run") / "r.trtlab")


def test_causes_shrinking_and_known_issues(run):
    assert list(run.causes.rule) == ["shifts < -2"]
    small = run.result(run.failures[0]).shrink()
    assert (small.status, np.prod(small.input_shape) < 10) == ("mismatch", True)
    assert not run.with_known([{"reason": "converter gap", "op": "torch.roll", "when": "shifts < -5"}]).failures


def test_a_rescan_computes_nothing_again(run):
    again = trtlab.scan("torch.roll", GRID, dims=1, input_shape=(2, 5), path=run.save("copy.trtlab").path)
    assert [outcome.row for outcome in again.table.outcomes] == [outcome.row for outcome in run.table.outcomes]


@pytest.mark.exhaustive
def test_exported_tests_of_a_name_a_function_a_lambda_and_a_module(run, python):
    run.export_pytest("tests")
    trtlab.scan(rolled, {"by": [-7, 1]}, input_shape=(2, 5), depth="convert").export_pytest("tests")
    trtlab.scan(lambda x, by: x.roll(by, 1), {"by": [-7, -8]}, input_shape=(2, 5), path="lambda.trtlab")
    with pytest.warns(UserWarning, match="not tried"):
        trtlab.load("lambda.trtlab").export_pytest("tests")
    trtlab.check(Weighted(), input_shape=(2, 30), depth="convert").export_pytest("tests")
    report = python("-m", "pytest", "-q", "--tb=line", "tests").stdout
    assert report.splitlines()[-1].startswith("6 failed"), report
    assert report.count("AssertionError: mismatch") >= 6


@pytest.mark.parametrize(
    ("subject", "keywords"),
    [
        ("torch.conv_transpose2d", {"stride": 2, "output_padding": 1, "precision": "fp16"}),
        (Weighted(), {"input_shape": (2, 30), "dynamic": True}),
    ],
)
def test_a_plain_repro_computes_what_was_expected(subject, keywords, python):
    result = trtlab.check(subject, depth="convert", **keywords)
    (path,) = result.export_pytest("plain", standalone=True)
    assert "trtlab" not in path.read_text().split('"""')[2]
    script = runpy.run_path(str(path))
    inputs, *others = script["make_feeds"]()
    assert len(others) == 2 * result.dynamic
    if not result.dynamic:
        np.testing.assert_allclose(script["Model"]()(*inputs).float(), result.expected[0], atol=0.02)
    else:
        torch.testing.assert_close(script["Model"]()(*inputs), subject(*inputs))
    assert ("1 failed" if torch.cuda.is_available() else "1 skipped") in python("-m", "pytest", "-q", "plain").stdout


def test_a_standalone_test_of_the_onnx_route():
    (path,) = trtlab.check("torch.relu", converter="onnx").export_pytest("plain", standalone=True)
    assert "Relu" in path.read_text()


def test_the_command_line(capsys):
    arguments = "scan torch.roll --set shifts=-7 --set dims=-1 --depth convert -o r.trtlab --report r.html"
    assert main(arguments.split()) == 1
    assert "with Torch-TensorRT 2.13" in capsys.readouterr().out
    assert main(["atlas", "torch.abs", "torch.flip", "--sample", "2", "--depth", "convert", "--summary", "s.csv"]) == 0


def test_the_atlas_and_conformance_cover_this_front_end(monkeypatch):
    assert not any(name.startswith("torch.") for name in surveys.atlas_ops(None))
    assert len(surveys.atlas_ops(["torch"])) >= 80
    assert len(opinfo.names()) > 300
    monkeypatch.setattr(opinfo, "names", lambda: ["abs", "relu"])  # drawing the samples of all takes a minute
    frame = trtlab.conformance("torch", sample=1, depth="convert").frame
    assert dict(zip(frame.op, frame.status, strict=True)) == {"opinfo.abs": "passed", "opinfo.relu": "passed"}


@pytest.mark.exhaustive
def test_the_lab_takes_a_name_and_a_notebooks_function(monkeypatch):
    screen = Screen(trtlab.Lab("torch.roll", depth="convert")).click("Fix shifts").click("-7", "[data-param=shifts]")
    screen.scan()
    assert all(words in screen.text(".trt-opened") for words in ("aten_ops_roll", "plain PyTorch", "SLICE"))
    monkeypatch.setattr(sys.modules["__main__"], "rolled", rolled, raising=False)
    screen.tab("Assemble").set("Op", "rolled").click("rolled()").set("Other values of by", "-7, 1")
    assert sorted(screen.scan().frame.status) == ["mismatch", "passed"]
    assert "simplest case" in screen.click("Shrink").text(".trt-opened")
    screen.tab("Assemble").set("Op", "torch.sigmoid").set("Add an argument", "out").click("Show as code")
    assert screen.page.select("[data-param=out]")


@pytest.mark.exhaustive
def test_a_cluster_gives_the_local_statuses():
    settings = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        run = trtlab.scan(lambda x, by: x.roll(by, 1), {"by": [-7, 1]}, input_shape=(2, 5), client=client)
    assert dict(zip(run.frame.by, run.frame.status, strict=True)) == {-7: "mismatch", 1: "passed"}


@pytest.mark.gpu
def test_an_engine_runs_and_is_timed():
    result = trtlab.check("torch.conv2d", precision="fp16", depth="run")
    assert (result.status, result.latency > 0) == ("passed", True)
    assert trtlab.check("torch.roll", shifts=-7, dims=1, depth="run").blame == "converter"
