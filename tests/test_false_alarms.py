"""What is right is not called wrong, and trtlab's own bugs are not laid at TensorRT's door."""

import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import trtlab
from trtlab.cli import main
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.execution.stages import Stages
from trtlab.execution.workers import machine
from trtlab.frontends.paddle.front_end import NATIVE
from trtlab.trt.edition import load, module_of
from trtlab.trt.host import EngineHost
from trtlab.trt.net import Net
from trtlab.trt.network.semantics.base import COMPUTING

CONVERT = {"depth": "convert"}
HEAD = '<ir_version: 8, opset_import: ["": 17]>'
FLAT_IMAGE = np.full((1, 3, 224, 224), 0.485, np.float32)
LETTERBOXED = np.pad(
    np.random.default_rng(0).random((1, 2, 240, 640), np.float32),
    [(0, 0), (0, 0), (200, 200), (0, 0)],
    constant_values=114 / 255,
)


@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        ("ReduceMean", {"tensors": {"x": FLAT_IMAGE}}),
        ("ReduceMean", {"tensors": {"x": FLAT_IMAGE.transpose(0, 2, 3, 1)}, "axes": [1, 2]}),
        ("ReduceL2", {"tensors": {"x": FLAT_IMAGE}}),
        ("GlobalAveragePool", {"tensors": {"x": FLAT_IMAGE}}),
        ("InstanceNormalization", {"tensors": {"x": FLAT_IMAGE}}),
        ("InstanceNormalization", {"tensors": {"x": LETTERBOXED}}),
        ("MeanVarianceNormalization", {"tensors": {"x": LETTERBOXED}}),
        ("LayerNormalization", {"tensors": {"x": LETTERBOXED}, "axis": 1}),
        ("GroupNormalization", {"tensors": {"x": LETTERBOXED}, "num_groups": 2}),
        ("CumSum", {"tensors": {"x": np.full(20_000, 0.1, np.float32)}}),
        ("LSTM", {"dynamic": True, "initial_state": True, "lengths": True}),
        ("MeanVarianceNormalization", {}),
        ("ReverseSequence", {"dynamic": True, "batch_axis": 0, "time_axis": 1}),
    ],
)
def test_a_right_conversion_passes(op, keywords):
    result = trtlab.check(op, **keywords, **CONVERT)
    assert result.status == "passed", result.message


def test_a_drifting_reference_still_shows_a_small_fault():
    def a_little_off(network, inputs, attrs):
        mean = network.add_reduce(inputs["data"], module_of(network).ReduceOperation.AVG, 0b1111, True).get_output(0)
        return Net(network).binary("PROD", mean, 1.001)

    assert trtlab.check("ReduceMean", tensors={"x": FLAT_IMAGE}, converter=a_little_off, **CONVERT).status == "mismatch"


def test_a_drifting_reference_still_shows_a_wrong_epsilon():
    x, op = LETTERBOXED.astype(np.float64), "InstanceNormalization"
    tensors = {"x": LETTERBOXED, "scale": np.ones(2, np.float32), "B": np.zeros(2, np.float32)}

    def with_epsilon(epsilon):
        values = (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + epsilon)
        return lambda network, inputs, attrs: Net(network).constant(values, np.dtype(np.float32))

    results = [trtlab.check(op, tensors=tensors, converter=with_epsilon(each), **CONVERT) for each in (1e-5, 1e-4)]
    assert [result.status for result in results] == ["passed", "mismatch"]


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[2] x) => (float[2] x, float[2] y) {y = Relu(x)}",
        "g (float[N] x) => (float[N] x) {}",
        "g (float[2] x) => (float[2] y, float[2] y) {y = Relu(x)}",
    ],
)
def test_a_models_input_may_be_its_output(graph):
    result = trtlab.check(onnx.parser.parse_model(HEAD + graph), depth="build")
    assert result.status == "passed", result.message


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("last", ["Identity", "Relu", "LeakyRelu"])
def test_small_values_that_come_from_huge_ones_pass(dtype, last):
    graph = f"""g ({dtype}[4096] a, {dtype}[4096] b) => ({dtype}[4096] y) {{
        root = Sqrt(a) square = Mul(root, root) difference = Sub(square, b) y = {last}(difference) }}"""
    a = np.random.default_rng(0).uniform(2000, 4000, 4096)
    tensors = {"a": a, "b": np.where(np.arange(4096) % 4, 0, a)}
    result = trtlab.check(onnx.parser.parse_model(HEAD + graph), tensors=tensors, **CONVERT)
    assert result.status == "passed", result.message


def test_interpolating_infinity_is_unchecked():
    assert trtlab.check("Upsample", mode="linear", distribution="nonfinite", **CONVERT).status == "unchecked"
    assert trtlab.check("Upsample", mode="nearest", distribution="nonfinite", **CONVERT).status == "passed"


def test_a_scalar_is_not_quantised():
    assert trtlab.check("Exp", input_shape=[], precision="int8").status == "invalid"
    assert trtlab.check("Add", broadcast="scalar", precision="int8", **CONVERT).status == "passed"


def test_a_converter_works_where_packages_come_through_pythonpath(tmp_path):
    venv.create(tmp_path / "bare")
    script = """import trtlab
def mine(network, inputs, attrs):
    import pandas
    return network.add_identity(inputs["x"]).get_output(0)
print([trtlab.check("scale", converter=mine, depth="convert").status for _ in range(3)])"""
    path = os.pathsep.join([sysconfig.get_path("purelib"), str(Path(trtlab.__file__).parents[1])])
    command = [tmp_path / "bare/bin/python", "-c", script]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == str(["passed"] * 3), done.stderr


@pytest.mark.parametrize(
    "name", ["freeze", "node", "attributes", "inputs", "nodes", "device", "status", "cause", "pattern"]
)
def test_an_axis_may_have_a_name_that_models_or_results_use(name, tmp_path):
    def lower(graph, attrs):
        return graph.node("Trilu", "x", **({"upper": 1} if 2 in attrs.values() else {}))

    trtlab.define_op("masked", {name: [1, 2], "input_shape": [(3, 4)]}, lower=lower)
    run = trtlab.load(trtlab.scan("masked", path=tmp_path / "run.trtlab", **CONVERT).path)
    column = run.frame["status_" if name == "status" else name]
    assert dict(zip(column, run.frame.status, strict=True)) == {1: "mismatch", 2: "passed"}
    assert run.result(run.failures[0]).shrink().status == "mismatch"
    assert run.diff(run.replay()).counts == {"still failing": 1, "unchanged": 1}
    assert f"{name}=1" in run.report(tmp_path / "report.html").read_text()


def test_bf16_arrays_load_from_an_npz(tmp_path, capsys):
    onnx.save(onnx.parser.parse_model(HEAD + "g (bfloat16[2] x) => (bfloat16[2] y) {y = Neg(x)}"), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.array([1.5, -2], ml_dtypes.bfloat16))
    assert main(["check", str(tmp_path / "m.onnx"), "--inputs", str(tmp_path / "x.npz")]) == 0
    assert trtlab.check(tmp_path / "m.onnx", tensors=dict(np.load(tmp_path / "x.npz"))).expected[0].tolist() == [
        -1.5,
        2,
    ]


@pytest.mark.parametrize("error", [ValueError, IndexError, KeyError])
@pytest.mark.parametrize(("table", "key"), [(COMPUTING, "SOFTMAX"), (NATIVE, "softmax")])
def test_an_exception_in_trtlab_is_reported_as_its_bug(monkeypatch, table, key, error):
    def broken(*arguments):
        raise error("a slip")

    monkeypatch.setitem(table, key, broken)
    request = make_request("softmax", {}, {"converter": "native"})
    task = request.code.task(request.case_at(()), Options(depth="convert"))
    outcome = Stages(task, EngineHost(load("rtx"), machine.environment("rtx"), None, lambda stage: None)).run()
    assert (outcome.status, outcome.verdict.reason) == ("unchecked", "trtlab_bug")
    assert "a bug in trtlab" in outcome.message
    assert "in broken" in outcome.evidence["traceback"]


def test_a_bug_in_trtlab_fails_the_command_and_is_tried_again(tmp_path, python):
    (tmp_path / "sitecustomize.py").write_text(
        "from trtlab.trt.network.semantics.base import COMPUTING\nCOMPUTING['SOFTMAX'] = lambda args: [][0]"
    )
    scan = [
        "-m",
        "trtlab",
        "scan",
        "softmax",
        "--sample=2",
        "--set=input_shape=[2,3]",
        "--depth=convert",
        "-o",
        "run.trtlab",
    ]
    broken = python(*scan, PYTHONPATH=str(tmp_path))
    assert (broken.returncode, "2 cases NOT checked" in broken.stdout) == (3, True), broken.stdout + broken.stderr
    assert "2 passed" in python(*scan).stdout


def test_shapes_that_dont_fit_at_run_time_are_the_networks_fault():
    def baked(network, inputs, attrs):
        net = Net(network)
        total = net.binary("SUM", inputs["x"], net.constant(np.zeros((2, 3, 4)), np.dtype(np.float32)))
        return net.reshape(total, net.sizes(inputs["x"]))

    result = trtlab.check("scale", converter=baked, dynamic={"x": ((2, 3, 4), (2, 3, 4), (5, 3, 4))}, **CONVERT)
    assert result.status == "wrong_shape"
    assert "[5, 3, 4] and [2, 3, 4] don't broadcast" in result.message
