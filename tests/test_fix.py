import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from test_audit import CASES, MODELS, keywords_of
from test_models import model

import trtlab
from trtlab.cli import main

BLOCK = """g (float[n, s, 64] x, float[n, 1, s] keep) => (float[n, s, 64] y)
    <float one = {1}, float lowest = {-3.4e38}, float two = {2}, float tiny = {1e-12}> {
    [square] p = Pow(x, two) [mean] m = ReduceMean<axes = [-1]>(p) [guard] e = Add(m, tiny) r = Sqrt(e) h = Div(x, r)
    [query] q = MatMul(h, w0) [key] k = MatMul(h, w1) t = Transpose<perm = [0, 2, 1]>(k) scores = MatMul(q, t)
    off = Sub(one, keep) mask = Mul(off, lowest) masked = Add(scores, mask) a = Softmax(masked)
    o = MatMul(a, h) [out] y = MatMul(o, w2) }"""


def block():
    made, rng = model(BLOCK), np.random.default_rng(0)
    for name in ("w0", "w1", "w2"):
        weight = rng.normal(size=(64, 64)).astype(np.float32) / 16
        made.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return made


def inputs(seed, scale=100):
    x = np.random.default_rng(seed).normal(size=(2, 6, 64)).astype(np.float32) * scale
    return {"x": x, "keep": np.float32([[[1, 1, 1, 1, 0, 0]], [[1] * 6]])}


def error_between(first, second, feed):
    (wanted,), (got,) = (ReferenceEvaluator(each).run(None, feed) for each in (first, second))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def kept(result):
    return {change.node for change in result.changes if change.message.startswith("stays fp32")}


@pytest.mark.parametrize("case", [case for case in CASES if case["fix"]], ids=lambda case: case["file"])
def test_a_model_is_fixed(case, tmp_path):
    precision = None if case["fix"] == "plain" else case["fix"]
    result = trtlab.fix(MODELS / case["file"], tmp_path / "new.onnx", precision=precision, **keywords_of(case))
    assert (result.status, bool(result.changes)) == ("passed", True)
    onnx.checker.check_model(result.path, full_check=True)


@pytest.mark.parametrize(("precision", "limit"), [("fp16", 1e-2), ("bf16", 5e-2)])
def test_a_cast_halves_the_weights_and_holds_for_larger_inputs(precision, limit):
    original = block()
    result = trtlab.fix(original, precision=precision, tensors=inputs(0), progress=False)
    cast = result.model
    assert (result.status, result.audit.findings, original) == ("passed", [], block())
    assert kept(result) >= {"square", "mean", "guard"} if precision == "fp16" else not kept(result)
    assert cast.ByteSize() < 0.55 * original.ByteSize()
    assert (cast.graph.input, cast.graph.output) == (original.graph.input, original.graph.output)
    assert sum(node.op_type == "Cast" for node in cast.graph.node) <= 4
    onnx.checker.check_model(cast, full_check=True)
    assert error_between(original, cast, inputs(1, scale=300)) < limit


def test_a_node_that_loses_accuracy_stays_fp32():
    cancelling = block()
    tail = model("""g (float[1] y) => (float[n, s, 64] z) <float big = {2000}> {
        [up] u = Add(y, big) [down] d = Sub(u, big) z = MatMul(d, w0)}""").graph
    cancelling.graph.ClearField("output")
    tail.ClearField("input")
    cancelling.graph.MergeFrom(tail)
    result = trtlab.fix(cancelling, precision="fp16", tensors=inputs(0), depth="convert", progress=False)
    assert result.status == "passed"
    assert {"up", "down"} <= kept(result) and not {"query", "key", "out"} & kept(result)


def test_positions_stay_exact_beyond_the_sizes_that_were_tried():
    counting = model("""g (float[n] x) => (float[n] y) <int64 zero = {0}, int64 one = {1}> { s = Size(x)
        r = Range(zero, s, one) f = Cast<to = 1>(r) w = Sin(f) a = Tanh(x) b = Add(a, w) c = Relu(b) y = Mul(c, a) }""")
    cast = trtlab.fix(counting, precision="fp16", depth="convert", progress=False).model
    assert error_between(counting, cast, {"x": np.ones(9000, np.float32)}) < 1e-2


@pytest.mark.parametrize("name", ["rms_norm_fp16", "mask_cast_to_fp16", "stale_cast_in_fp16"])
def test_a_bad_cast_is_made_anew_with_the_same_inputs_and_outputs(name):
    case = next(case for case in CASES if case["file"] == f"{name}.onnx")
    original = onnx.load(MODELS / case["file"])
    result = trtlab.fix(original, precision="fp16", progress=False, **keywords_of(case))
    assert result.status == "passed", result
    assert (result.model.graph.input, result.model.graph.output) == (original.graph.input, original.graph.output)


def test_a_cast_leaves_control_flow_what_it_reads():
    branching = model("""g (float[4, 4] x, bool c) => (float[4, 4] y, float[4, 4] a) { a = MatMul(x, x) b = MatMul(a, x)
        z = If(c) <then_branch = t () => (float[4, 4] p) {p = Relu(b)},
                   else_branch = e () => (float[4, 4] q) {q = Abs(x)}>
        y = MatMul(z, b) }""")
    result = trtlab.fix(branching, precision="fp16", tensors=[{"c": True}, {"c": False}], progress=False)
    assert result.status == "passed", result
    onnx.checker.check_model(result.model, full_check=True)


def test_the_command_names_what_it_cannot_fix_and_loses_no_file(here, capsys):
    onnx.save(model("g (float[3, 3] x) => (float y) {[mask] a = Trilu(x) [hard] y = Det(a)}"), "model.onnx")
    before = Path("model.onnx").read_bytes()
    Path("theirs.onnx").write_text("a colleague's")
    for taken in (["model.onnx", "--overwrite"], ["sub/../model.onnx"], ["theirs.onnx"], ["."]):
        assert main(["fix", "model.onnx", "-o", *taken]) == 2
    assert (Path("model.onnx").read_bytes(), Path("theirs.onnx").read_text()) == (before, "a colleague's")
    capsys.readouterr()
    for _ in range(2):
        assert main(["fix", "model.onnx", "-o", "new.onnx", "--json"]) == 1
        printed = json.loads(capsys.readouterr().out)
        assert [[own["node"] for own in printed[key]] for key in ("changes", "findings")] == [["mask"], ["hard"]]


def test_rotary_angles_stay_exact_for_positions_that_were_not_seen():
    rotary = model("""g (float[s, 4] x, int64[s, 1] at) => (float[s, 4] y) <float[4] f = {1, 0.1, 0.01, 0.001}> {
        p = Cast<to = 1>(at) a = Mul(p, f) c = Cos(a) h = Tanh(x) r = Mul(h, c) e = Erf(r) y = Add(e, h) }""")
    cast = trtlab.fix(rotary, precision="fp16", tensors={"at": np.arange(8)[:, None]}, depth="convert", progress=False)
    far = {"x": np.ones((8, 4), np.float32), "at": np.arange(5000, 5008)[:, None]}
    assert error_between(rotary, cast.model, far) < 1e-2


def test_the_originals_external_weights_are_never_overwritten(here):
    onnx.save(block(), "model.onnx", save_as_external_data=True, location="model.data")
    with pytest.raises(trtlab.UsageError, match="holds its weights"):
        trtlab.fix("model.onnx", "model.data", overwrite=True)
