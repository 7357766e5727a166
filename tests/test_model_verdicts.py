"""A model's pass means something, a right model is not failed, and the advice fits the cause."""

import csv
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from test_audit import audit, found
from test_models import model

import trtlab
from trtlab.space.typed import typed_ranges

VERDICTS = Path(__file__).parent / "data/verdicts"
CASES = list(csv.DictReader((VERDICTS / "expected.csv").read_text().splitlines()))


def arrays(name):
    return dict(np.load(VERDICTS / name)) if (VERDICTS / name).exists() else None


def keywords_of(case):
    return {"dims": typed_ranges(case["dims"]), "tensors": arrays(f"{case['name']}.npz")}


def run(source, feed):
    serialized = source.read_bytes() if isinstance(source, Path) else source.SerializeToString()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(serialized, options).run(None, feed)


def with_weights(graph, head=None, **weights):
    made = model(graph, head) if head else model(graph)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return made


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("case", [case for case in CASES if case["audit"]], ids=lambda case: case["name"])
def test_a_model_gets_its_verdict(case):
    against = VERDICTS / f"{case['name']}.against.onnx"
    result = audit(
        VERDICTS / f"{case['name']}.onnx", against=against if against.exists() else None, **keywords_of(case)
    )
    assert result.status in case["audit"].split("|"), result
    assert set(case["nodes"].split()) <= {finding.node for finding in result.findings}


@pytest.mark.parametrize("case", [case for case in CASES if case["fix"]], ids=lambda case: case["name"])
def test_a_fixed_copy_is_right_in_every_row_and_column(case):
    original = VERDICTS / f"{case['name']}.onnx"
    fixed = trtlab.fix(
        original, precision=None if case["fix"] == "plain" else "fp16", progress=False, **keywords_of(case)
    )
    assert (fixed.status, bool(fixed.changes)) == ("passed", True), fixed
    onnx.checker.check_model(fixed.model, full_check=True)
    for feed in filter(None, [arrays(f"{case['name']}.fresh.npz"), arrays(f"{case['name']}.npz")]):
        for wanted, got in zip(run(original, feed), run(fixed.model, feed), strict=True):
            rows, errors = (array.reshape(-1, wanted.shape[-1]) for array in (wanted, got - wanted))
            for axis in (axis for axis in (0, 1) if rows.shape[axis] > 1):
                assert (np.sqrt((errors**2).mean(axis)) <= 0.05 * rows.std(axis) + 1e-4).all()


def test_class_scores_say_how_many_rows_change_their_winner():
    graph = "g (float[64, 8] x) => (float[64, 10] logits) <float up = {{4000}}> {{ s = MatMul(x, w) {} }}"
    weights = normal(8, 10) / 3
    right = with_weights(graph.format("logits = Add(s, up)"), w=weights)
    rounded = with_weights(graph.format("a = Add(s, up) h = Cast<to = 10>(a) logits = Cast<to = 1>(h)"), w=weights)
    result = audit(rounded, against=right, tensors={"x": normal(64, 8)}, depth="convert")
    wanted, got = (run(source, {"x": normal(64, 8)})[0].argmax(1) for source in (right, rounded))
    (output,) = result.as_data()["outputs"]
    assert (result.status, output["rows"]) == ("failed", 64) and output["error"] < 1e-3
    assert output["changed_winners"] == (wanted != got).sum() > 20
    assert f"{output['changed_winners']} of 64 rows" in repr(result)


def test_an_output_that_is_all_false_proves_nothing():
    hiding = "g (float[4, 4] x) => (bool[4, 4] y) <float far = {100}> {t = Tanh(x) y = Greater(t, far)}"
    assert audit(hiding, depth="convert").status == "unchecked"


def test_inputs_of_one_value_hide_no_fault():
    graph = "g (float[4, 4] x) => (float[4, 4] y) {{y = Transpose<perm = {}>(x)}}"
    ones = {"x": np.ones((4, 4))}
    assert audit(graph.format([1, 0]), tensors=ones, depth="convert").status == "passed"
    assert (
        audit(graph.format([1, 0]), against=model(graph.format([0, 1])), tensors=ones, depth="convert").status
        == "failed"
    )


def test_a_known_node_excuses_no_other_fault_of_its_output():
    graph = """g (float[8, 8] x) => (float[8, 8] y) <float16 big = {25600}> { [known] t = Trilu(x) h = Cast<to = 10>(t)
        a = Tanh(h) up = Add(a, big) [cancel] down = Sub(up, big) y = Cast<to = 1>(down) }"""
    known = [{"op": "Trilu", "reason": "converter gap"}]
    result = audit(graph, known=known, depth="convert")
    assert {finding.node: finding.fails for finding in result.findings} == {"known": False, "cancel": True}
    assert audit(graph.replace("25600", "1"), known=known, depth="convert").status == "passed"


def test_a_wrong_node_in_a_branch_within_a_loop_is_named():
    nested = """g (float[3, 3] x, bool c) => (float[3, 3] y) <int64 trips = {2}, bool go = {1}> {
        [loop] y = Loop(trips, go, x) <body = b (int64 i, bool on, float[3, 3] s) => (bool still, float[3, 3] next) {
            still = Identity(on)
            [choose] next = If(c) <then_branch = t () => (float[3, 3] p) {[upper] p = Trilu(s)},
                                   else_branch = e () => (float[3, 3] q) {q = Tanh(s)}> }> }"""
    for taken in (False, True):
        assert found(audit(nested, tensors={"c": taken}, depth="convert")) == [("wrong", "upper")]


def test_a_model_that_runs_only_at_multiples_says_of_what():
    skipping = """g (float[1, 1, h] x) => (float[1, 1, h] y) { p = MaxPool<kernel_shape = [4], strides = [4]>(x)
        u = Concat<axis = 2>(p, p, p, p) [skip] y = Add(x, u) }"""
    result = audit(skipping, dims={"h": (8, 64)}, depth="convert")
    assert (result.status, found(result)) == ("passed", [("sizes", "skip")])
    assert "multiples of 4" in result.findings[0].message


def test_a_subtraction_that_cancels_in_fp32_is_no_fault_but_hides_none():
    graph = "g (float[16, 64] x) => (float[16, 1] y) {{ q = Mul(x, x) a = ReduceMean<axes = [1]>(q) {} y = Sub(a, b) }}"
    variance = graph.format("m = ReduceMean<axes = [1]>(x) b = Mul(m, m)")
    inputs = {"x": normal(16, 64) + 100}
    assert audit(variance, tensors=inputs, depth="convert").status == "passed"
    other = graph.format("m = ReduceMax<axes = [1]>(x) b = Mul(m, m)")
    assert audit(other, against=model(variance), tensors=inputs, depth="convert").status == "failed"


def test_a_resize_to_computed_sizes_keeps_its_16_bit_type():
    resizing = """g (float16[1, 2, 4, 4] x, float16[1, 2, h, 8] other) => (float16[1, 2, h, 8] y) {
        s = Shape(other) r = Resize<mode = "linear">(x, , , s) y = Add(r, other) }"""
    assert audit(resizing, dims={"h": 8}, depth="convert").status == "passed"


def advice_on(source, **keywords):
    first = audit(source, **keywords).findings[0]
    return f"{first.message} {first.advice}"


def test_the_advice_gives_the_cause():
    assert "lower triangle" in advice_on("g (float[4, 4] x) => (float[4, 4] y) {y = Trilu(x)}", depth="convert")
    dead = advice_on(VERDICTS / "dead_channel_scale.onnx", tensors=arrays("dead_channel_scale.npz"))
    assert "channel: 5" in dead and "symmetric" not in dead
    old = advice_on(VERDICTS / "int4_in_old_opset.onnx")
    assert "opset 21" in old and "No runtime" not in old


def test_inputs_in_the_wrong_order_are_told_with_tensorrts_refusal():
    graph = """g (float[1, 2, 5, 5] x, float[1, 18, 3, 3] offset, float[1, 9, 3, 3] mask) => (float[1, 4, 3, 3] y) {
        [deform] y = DeformConv(x, offset, mask, w, b) }"""
    words = advice_on(with_weights(graph, '<ir_version: 9, opset_import: ["": 19]>', w=normal(4, 2, 3, 3), b=normal(4)))
    assert "DeformConv(x, w, offset, b, mask)" in words and "TensorRT refuses it too" in words
    assert "baked" not in words


def test_a_plugin_in_the_default_domain_is_known_for_one():
    words = advice_on("g (float[1, 8, 4] b, float[1, 8, 2] s) => (int32[1, 1] n) {n = EfficientNMS_TRT(b, s)}")
    assert "plugin of classic TensorRT" in words and "other operators" not in words


SQUEEZE = """g (float[n, {size}, 3] x) => (float[] y) <int64[1] one = {{1}}> {{
    s = Shape(x) d = Gather(s, one) c = Equal(d, one)
    [squeeze] z = If(c) <then_branch = t () => (float[] p) {{p = Squeeze(x, one)}},
                         else_branch = e () => (float[] q) {{q = Identity(x)}}>
    y = Tanh(z) }}"""


def test_an_if_of_unequal_ranks_is_a_warning_and_is_folded_where_its_condition_is_fixed():
    fixed_size = model(SQUEEZE.format(size=1))
    result = audit(fixed_size)
    assert (result.status, found(result)) == ("passed", [("older_tensorrt", "squeeze")])
    folded = trtlab.fix(fixed_size, progress=False)
    assert (folded.status, folded.audit.findings) == ("passed", [])
    assert "If" not in {node.op_type for node in folded.model.graph.node}
    assert run(folded.model, {"x": normal(2, 1, 3)})[0].shape == (2, 3)
    assert trtlab.fix(model(SQUEEZE.format(size="m")), depth="convert", progress=False).changes == []


def test_an_fp32_model_is_warned_of_what_fp16_would_not_hold():
    squaring = "g (float[4] x) => (float[4] y) {[square] s = Mul(x, x) y = Sqrt(s)}"
    result = audit(squaring, tensors={"x": [1, 2, 3, 400]}, depth="convert")
    assert (result.status, found(result)) == ("passed", [("headroom", "square")])
    assert found(audit(squaring, depth="convert")) == []
