"""A verdict is the same wherever it is read: in a call's result, a saved run, a diff, the lab and an exported test."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from screen import Screen
from test_audit import CASES, MODELS, NORM, ROWS, keywords_of
from test_models import model

import trtlab
from trtlab.cli import main
from trtlab.execution.judging import run_task
from trtlab.trt.edition import module_of
from trtlab.trt.net import Net

QUICKLY = {"depth": "convert", "progress": False}
DRIFT = """g (float16[n, 8] x) => (float16[n, 8] y) <float16 big = {27100}> {
    [first] a = Tanh(x) [down] b = Sub(a, big) [up] c = Add(b, big) [squash] y = Sigmoid(c) }"""  # big is 3000
STEADY = DRIFT.replace("27100", "15360")  # big is 1


@pytest.fixture
def drifting(here):
    onnx.save(model(DRIFT), "model.onnx")
    return trtlab.audit("model.onnx", dims={"n": (1, 4)}, path="drift.trtlab", **QUICKLY)


def test_a_saved_audit_fails_where_no_node_does(drifting, capsys):
    run = trtlab.load("drift.trtlab")
    assert (run.audit.status, run.audit.findings) == ("failed", drifting.findings)
    assert list(run.frame.status) == ["mismatch", *["passed"] * 4]
    assert run.failures == [run.frame.index[0]]
    assert main(["explain", "drift.trtlab"]) == 1
    assert "drift at up (Add)" in capsys.readouterr().out
    screen = Screen(trtlab.Lab("drift.trtlab"))
    assert "drift at up" in screen.tab("Explore").text(".trt-cause")
    assert "the audit failed" in screen.tab("Saved runs").text(".trt-item")


def test_a_diff_sees_an_audit_fail_be_fixed_and_fail_in_a_new_way(drifting):
    onnx.save(model(STEADY), "model.onnx")
    trtlab.audit("model.onnx", dims={"n": (1, 4)}, path="steady.trtlab", **QUICKLY)
    assert [
        main(["diff", *runs]) for runs in (("steady.trtlab", "drift.trtlab"), ("drift.trtlab", "steady.trtlab"))
    ] == [1, 0]
    assert drifting.run.diff(trtlab.load("steady.trtlab")).counts["fixed"] == 1
    baked = model(DRIFT.replace("27100}", "27100}, int64[2] s = {1, 8}").replace("Tanh(x)", "Reshape(x, s)"))
    worse = trtlab.audit(baked, dims={"n": (1, 4)}, **QUICKLY)
    assert drifting.run.diff(worse.run).frame.change.iloc[0] == "newly failing"


def test_drift_exports_as_a_failing_test_of_its_subgraph(drifting, python):
    assert main(["export", "drift.trtlab", "-o", "of_the_run"]) == 0
    trtlab.load("drift.trtlab").audit.result("up").export_pytest("of_the_node")
    screen = Screen(trtlab.Lab("drift.trtlab")).click("Export this test…").click("Export", "[role=dialog]")
    assert "Wrote 1 test" in screen.text("[role=dialog]")
    for folder in ("of_the_run", "of_the_node", "regressions"):
        (subgraph,) = Path(folder).glob("*.onnx")
        assert [node.name for node in onnx.load(subgraph).graph.node] == ["down", "up"]
    assert "3 failed" in python("-m", "pytest", "-q").stdout.splitlines()[-1]


def test_a_fault_against_another_model_exports_with_that_model(tmp_path, python):
    def scaled(factor):
        return model(f"g (float[n] x) => (float[n] y) <float w = {{{factor}}}> {{a = Relu(x) y = Mul(a, w)}}")

    sets = [{"x": np.ones(3)}, {"x": np.arange(40.0)}]
    run = trtlab.audit(scaled(2), against=scaled(3), tensors=sets, dims={"n": (1, 40)}, **QUICKLY).run
    run.export_pytest(tmp_path)
    report = python("-m", "pytest", "-q").stdout
    assert "1 failed" in report and "is off by 33 %" in report


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"])
def test_check_the_audit_and_its_run_agree(case):
    audit = trtlab.audit(MODELS / case["file"], progress=False, **keywords_of(case))
    result = trtlab.check(MODELS / case["file"], **keywords_of(case))
    assert result.failed == bool(audit.run.failures) == bool(audit.run.explain()) == (audit.status == "failed")
    assert (result.status, result.status == "passed") == (audit.run.frame.status.iloc[0], audit.status == "passed")
    assert list(map(str, result.findings)) == list(map(str, audit.findings))


def test_check_finds_a_wrong_node_whose_values_are_tiny():
    hidden = model("""g (float[4, 4] x) => (float[4, 4] y) <float tiny = {1e-6}> {
        [mask] t = Trilu(x) s = Mul(t, tiny) y = Add(x, s) }""")
    result = trtlab.check(hidden, depth="convert")
    assert (result.status, [finding.node for finding in result.findings]) == ("mismatch", ["mask"])


def test_check_passes_a_right_int8_network(tmp_path):
    rng = np.random.default_rng(0)
    steps = " ".join(f"c{n} = Conv<pads = [1, 1, 1, 1]>(t{n}, w{n}) t{n + 1} = Relu(c{n})" for n in range(8))
    network = model(f"g (float[1, 16, 32, 32] t0) => (float[1, 16, 32, 32] t8) {{ {steps} }}")
    weights = rng.normal(size=(8, 16, 16, 3, 3)).astype(np.float32) / 8
    network.graph.initializer.extend(onnx.numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights))
    feed = {"t0": rng.normal(size=(1, 16, 32, 32)).astype(np.float32)}

    class Calibration(CalibrationDataReader):
        left = iter([feed])

        def get_next(self):
            return next(self.left, None)

    quantize_static(network, tmp_path / "int8.onnx", Calibration(), extra_options={"ActivationSymmetric": True})
    assert trtlab.check(tmp_path / "int8.onnx", tensors=feed, depth="convert").status == "passed"


def test_a_node_that_fails_alone_does_not_fail_the_run_of_a_model_that_passes():
    saturating = model("g (float16[4] x) => (float16[4] y) {[grow] e = Exp(x) y = Tanh(e)}")
    calm, wild = (trtlab.audit(saturating, tensors={"x": [0, 1, -1, peak]}, **QUICKLY) for peak in (2, 20))
    assert (wild.status, wild.result("grow").status) == ("passed", "mismatch")
    assert (wild.run.failures, list(wild.run.explain())) == ([], [])
    assert "newly failing" not in calm.run.diff(wild.run).counts


def test_a_malformed_model_fails_its_run_and_is_advised_by_its_fault(tmp_path, python):
    dangling = trtlab.audit(model("g (float[4] x) => (float[4] y) {y = Add(x, token_type_ids)}"), **QUICKLY)
    mixed = trtlab.audit(model("g (float[4] x) => (float[4] y) {h = Cast<to = 10>(x) y = Add(x, h)}"), **QUICKLY)
    assert ["stale Cast" in audit.findings[0].advice for audit in (dangling, mixed)] == [False, True]
    assert len(dangling.run.failures) == 1
    dangling.run.export_pytest(tmp_path)
    assert "1 failed" in python("-m", "pytest", "-q").stdout


def test_a_name_can_not_make_a_check_incomplete(here):
    named = model("g (float[n] x) => (float[n] y) {y = Neg(x)}")
    named.graph.input[0].name = named.graph.node[0].input[0] = "NOT checked"
    onnx.save(named, "named.onnx")
    assert main(["check", "named.onnx", "--strict", "--depth", "convert"]) == 0


def test_the_known_issues_of_a_models_cause_cover_it_and_no_other_fault(drifting):
    Path("known.toml").write_text(drifting.run.causes_as_known())
    known = drifting.run.with_known("known.toml")
    assert (known.failures, known.audit.status, known.stale) == ([], "passed", [])
    onnx.save(model(NORM), "model.onnx")
    assert trtlab.audit("model.onnx", tensors={"x": ROWS * 300}, known="known.toml", **QUICKLY).status == "failed"


def test_a_model_that_costs_its_worker_keeps_the_findings_of_its_nodes(monkeypatch):
    def impatient_at_first(task, watch):
        timeout = task.options.timeout if task.groundwork.loss else 1e-6
        return run_task(replace(task, options=replace(task.options, timeout=timeout)), watch)

    monkeypatch.setattr("trtlab.execution.models.auditor.run_task", impatient_at_first)
    audit = trtlab.audit(model("g (float[3, 3] x) => (float[3, 3] y) {[mask] t = Trilu(x) y = Neg(t)}"), progress=False)
    found = [(finding.kind, finding.node) for finding in audit.findings]
    assert found == [("wrong", "mask"), ("crashed", None), ("unchecked", None)]
    assert audit.run.frame.status.iloc[0] == "timeout"


@pytest.fixture(scope="module")
def convolutions():
    grid = {"precision": ["fp32", "tf32", "fp16", "bf16"], "groups": [1, 2], "strides": [[1, 1], [2, 2]]}
    return trtlab.scan("conv2d", grid, input_shape=(1, 32, 28, 28), **QUICKLY)


@pytest.mark.parametrize("factor", [0.001, 0.01, 0.03])
def test_a_rejudged_run_gives_what_checking_at_that_tolerance_does(convolutions, factor):
    rejudged = convolutions.rejudge(factor)
    assert rejudged.failures
    for case in rejudged.frame.index:
        result = rejudged.result(case)
        fresh = trtlab.check("conv2d", **result.config, tolerance=factor, depth="convert")
        assert (fresh.status, fresh.error) == (result.status, pytest.approx(result.error))
        if result.failed:
            assert f"({result.error:.3g} times the tolerance)" in result.message
            assert f"({result.error:.3g} times the tolerance)" in fresh.message


def test_a_rejudged_failure_exports_and_shrinks_as_one(convolutions, tmp_path, python):
    rejudged = convolutions.rejudge(0.01)
    rejudged.export_pytest(tmp_path)
    assert python("-m", "pytest", "-q").stdout.splitlines()[-1].startswith(f"{len(rejudged.failures)} failed in")
    failure = rejudged.result(rejudged.where(precision="fp16").failures[0])
    small = failure.shrink()
    assert small.error > 1 and np.prod(small.input_shape) < np.prod(failure.input_shape)
    assert small.nearest_passing().error <= 1


def test_widening_a_tolerance_can_be_undone():
    cancelling = {"tensors": {"x": [1e4, 2**-9, -1e4]}, **QUICKLY}

    def zero_sum(network, inputs, attrs):
        total = network.add_reduce(inputs["data"], module_of(network).ReduceOperation.SUM, 1, True).get_output(0)
        return Net(network).binary("PROD", total, 0.0)

    wide = trtlab.scan("ReduceSum", {}, converter=zero_sum, tolerance=1000, **cancelling)
    assert [run.frame.status.item() for run in (wide, wide.rejudge(0.001))] == ["passed", "unchecked"]


def native(network, inputs, attrs):
    return network.add_identity(inputs["x"]).get_output(0)


def test_a_converter_named_like_a_built_in_one_is_the_one_that_runs(here, monkeypatch):
    run = trtlab.scan("softmax", {"converter": ["native", native]}, path="both.trtlab", **QUICKLY)
    replayed = trtlab.load("both.trtlab", converters=[native]).replay(progress=False)
    for frame in (run.frame, replayed.frame):
        assert dict(zip(frame.converter, frame.status, strict=True)) == {"native": "passed", "native_2": "mismatch"}
    monkeypatch.setattr(sys.modules["__main__"], "native", native, raising=False)
    screen = Screen(trtlab.Lab("softmax", depth="convert", sample=3)).click("native", "[data-param=converter]")
    assert set(screen.scan().frame.converter) == {"native_2"}
    assert screen.widget.run.failures


def test_known_issues_stay_behind_when_a_file_becomes_another_model(here):
    Path("known.toml").write_text('[[issue]]\nreason = "converter gap"\nwhen = "always"\n')
    onnx.save(model("g (float[3, 3] x) => (float[3, 3] y) {y = Trilu(x)}"), "model.onnx")
    screen = Screen(trtlab.Lab(depth="convert")).tab("Model").click("model.onnx")
    screen.scan("Audit the model")
    screen.click("Share").set("File", "known.toml").click("Apply").click("Close")
    assert screen.tab("Model").scan("Audit the model").audit.status == "passed"
    onnx.save(model("g (float[3, 3] x) => (float y) {y = Det(x)}"), "model.onnx")
    assert screen.tab("Model").scan("Audit the model").audit.status == "failed"
    assert "not applied" in screen.text(".trt-status")
