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


def block(graph=BLOCK):
    made, rng = model(graph), np.random.default_rng(0)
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
    copy = result.model
    assert (result.status, result.audit.findings, original) == ("passed", [], block())
    assert kept(result).issuperset({"square", "mean", "guard"}) == (precision == "fp16")
    assert kept(result).isdisjoint({"query", "key", "out"})
    assert copy.ByteSize() < 0.55 * original.ByteSize()
    assert (copy.graph.input, copy.graph.output) == (original.graph.input, original.graph.output)
    assert sum(node.op_type == "Cast" for node in copy.graph.node) <= 6
    onnx.checker.check_model(copy, full_check=True)
    assert error_between(original, copy, inputs(1, scale=300)) < limit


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


def proven_cast(original, precision="fp16", **keywords):
    result = trtlab.fix(original, precision=precision, depth="convert", progress=False, **keywords)
    assert result.status == "passed", result
    return result


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("level", ["-3.4e38", "-1e9", "-10000"])
def test_a_row_that_is_fully_masked_stays_as_it_was(precision, level):
    original = block(BLOCK.replace("-3.4e38", level))
    unmasked = inputs(0) | {"keep": np.ones((2, 1, 6), np.float32)}
    hidden = inputs(1) | {"keep": np.zeros((2, 1, 6), np.float32)}
    assert error_between(original, proven_cast(original, precision, tensors=unmasked).model, hidden) < 2e-2


def test_a_mask_that_takes_the_place_of_scores_is_made_small():
    replacing = block("""g (float[n, s, 64] x, bool[n, 1, s] keep) => (float[n, s, 64] y) <float lowest = {-3.4e38}> {
        q = MatMul(x, w0) k = MatMul(x, w1) t = Transpose<perm = [0, 2, 1]>(k) scores = MatMul(q, t)
        masked = Where(keep, scores, lowest) a = Softmax(masked) o = MatMul(a, x) y = MatMul(o, w2) }""")
    result = proven_cast(replacing, tensors=inputs(0, scale=1) | {"keep": inputs(0)["keep"] > 0})
    assert kept(result) == set() and result.changes[0].node == "lowest"
    assert error_between(replacing, result.model, inputs(1, scale=1) | {"keep": np.zeros((2, 1, 6), bool)}) < 1e-2


@pytest.mark.parametrize(
    "use", ["c = Clip(x, , big) s = Div(c, unit)", "c = Min(x, big) s = Div(c, unit)", "s = Div(x, big)"]
)
def test_a_large_constant_that_is_no_mask_keeps_its_value(use):
    original = block(f"""g (float[n, 64] x) => (float[n, 64] y) <float big = {{50000}}, float unit = {{8000}}> {{
        {use} a = Softmax(s) y = MatMul(a, w0) }}""")
    small, large = (np.random.default_rng(0).uniform(0, top, (2, 64)).astype(np.float32) for top in (5000, 60000))
    assert error_between(original, proven_cast(original, tensors={"x": small}).model, {"x": large}) < 1e-2


def test_a_stream_that_grows_large_is_fp32_from_its_start():
    original = block("""g (float[n, 64] x) => (float[n, 64] y) <float gain = {400}> {
        a = MatMul(x, w0) [early] s = Add(x, a) t = Tanh(s) b = MatMul(t, w1) g = Mul(b, gain)
        c = Mul(g, gain) [late] u = Add(s, c)
        d = Div(u, gain) v = Div(d, gain) y = MatMul(v, w2) }""")
    assert {"early", "late"} <= kept(proven_cast(original))


def test_a_cast_hunts_for_tokens_with_larger_values_and_is_proved_on_others():
    table = np.random.default_rng(0).normal(size=(50, 64)).astype(np.float32)
    table[10:] *= 400
    original = block("""g (int64[1, s] ids) => (float[1, s, 64] y) { e = Gather(table, ids) [square] p = Mul(e, e)
        m = ReduceMean<axes = [-1]>(p) r = Sqrt(m) h = Div(e, r) y = MatMul(h, w0) }""")
    original.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    result = proven_cast(original, tensors={"ids": [[4, 1, 7, 3, 1, 9]]})
    assert error_between(original, result.model, {"ids": np.arange(50)[None]}) < 1e-2
    assert sum("varied inputs" in point for point in result.as_data()["points"]) == 2


def test_a_fix_that_changes_nothing_says_so():
    result = trtlab.fix(model("g (float[4] x) => (float[4] y) {y = Relu(x)}"), depth="convert", progress=False)
    assert result.changes == [] and "Changed nothing" in repr(result)
