"""Each rule of `trtlab fix` is proved twice: equal to the original in ONNX Runtime, and right through TensorRT."""

import numpy as np
import onnx
import pytest
from rewrite_proofs import GRIDS, differences_in_the_reference, own_bugs, through_tensorrt
from test_models import model

import trtlab
from trtlab.frontends.onnx.reference import OnnxReference
from trtlab.frontends.onnx.rewrites import REWRITTEN_OPS, rewrite
from trtlab.frontends.onnx.tidying import copy_of, tidied

SEQUENCES = {
    "unbind": "s = SplitToSequence<axis = 1, keepdims = 0>(x) p = Constant<value = int64 {-1}>() y = SequenceAt(s, p)",
    "chunks": "n = Constant<value_int = 2>() s = SplitToSequence<axis = -1>(x, n) y = ConcatFromSequence<axis = 1>(s)",
    "stack": """a = Neg(x) b = Relu(x) e = SequenceEmpty() f = SequenceInsert(e, a) p = Constant<value_int = 0>()
        g = SequenceInsert(f, b, p) h = SequenceInsert(g, x) s = SequenceErase(h)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(s)""",
    "length": "s = SequenceConstruct(x, x) n = SequenceLength(s) f = Cast<to = 1>(n) y = Mul(x, f)",
}


def test_every_rule_has_a_grid_or_a_test_here():
    by_their_sizes = {"Gather", "GatherND"}  # in test_headers
    assert REWRITTEN_OPS - GRIDS.keys() - by_their_sizes == {
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
        "Add",
        "If",
    }


@pytest.mark.parametrize("op", GRIDS)
@pytest.mark.sweep(every=2)
def test_a_rule_holds_on_a_sample_of_its_grid(op):
    rewritten, differing = differences_in_the_reference(op, sample=25)
    assert differing == []
    assert rewritten or op == "Pad"
    run = through_tensorrt(op, sample=25, depth="convert")
    assert (run.failures, own_bugs(run)) == ([], [])
    assert (run.frame.status == "passed").sum() > (run.frame.status == "unchecked").sum()


def fixed(graph, **keywords):
    return trtlab.check(model(graph, '<ir_version: 9, opset_import: ["": 20]>'), converter="fixed", **keywords)


@pytest.mark.parametrize("name", SEQUENCES)
def test_a_static_sequence_is_rewritten(name):
    result = fixed(f"g (float[n, 5] x) => (float[] y) {{ {SEQUENCES[name]} }}", dims={"n": 2})
    assert result.status == "passed", result


def test_what_a_rule_needs_is_named():
    result = trtlab.fix(
        model("g (float[2, 5] x, int64 p) => (float[] y) {s = SplitToSequence(x) [at] y = SequenceAt(s, p)}"),
        progress=False,
    )
    assert result.status == "failed"
    assert "p must be a constant" in next(finding.advice for finding in result.audit.findings if finding.node == "at")


def test_a_pad_crops_before_it_wraps():
    graph = 'g (float[2, 5] x) => (float[] y) <int64[4] p = {0, -1, 1, 2}> {y = Pad<mode = "wrap">(x, p)}'
    assert fixed(graph).status == "passed"


def test_a_pool_is_rewritten_for_every_size():
    pool = "y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)"
    graph = f"g (float[1, 2, h, w] x) => (float[] y) {{ {pool} }}"
    assert [fixed(graph, dims={"h": h, "w": 9 - h}).status for h in (4, 5)] == ["passed"] * 2


@pytest.mark.parametrize(("zero_point", "stays_quantised"), [(128, True), (7, False)])
def test_a_uint8_pair_is_rewritten(zero_point, stays_quantised):
    graph = f"""g (float[2, 8] x) => (float[2, 8] y) <float s = {{0.02}}, uint8 z = {{{zero_point}}}>
        {{q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)}}"""
    result = fixed(graph)
    assert result.status == "passed"
    assert ("QUANTIZE" in [layer["type"] for layer in result.layers]) == stays_quantised


def test_rules_reach_into_branches_and_apply_once():
    branching = model(
        """g (float[3, 3] x, bool c) => (float[3, 3] y) { y = If(c) <
            then_branch = t () => (float[3, 3] p) {[upper] p = Trilu(x)},
            else_branch = e () => (float[3, 3] q) {[rest] q = Mod<fmod = 1>(x, x)}> }"""
    )
    sets = [{"c": np.array(True)}, {"c": np.array(False)}]
    once = trtlab.fix(branching, tensors=sets, progress=False)
    assert (once.status, {change.node for change in once.changes}) == ("passed", {"upper", "rest"})
    onnx.checker.check_model(once.model, full_check=True)
    assert trtlab.fix(once.model, tensors=sets, depth="convert", progress=False).changes == []


def test_attention_is_expanded_only_where_no_kernel_fits():
    graph = "g (float[1, 2, 3, 5] q) => (float[] y) {k = Neg(q) v = Relu(q) [attend] y = Attention(q, k, v)}"
    odd = model(graph, '<ir_version: 10, opset_import: ["": 23]>')
    (finding,) = trtlab.audit(odd, progress=False).findings
    assert finding.message.endswith("decreased performance.")  # TensorRT's remedy, which it cuts off for the logger
    assert trtlab.audit(odd, builder={"decomposable": True}, progress=False).status == "passed"
    assert trtlab.fix(odd, builder={"decomposable": True}, progress=False).changes == []
    expanded = trtlab.fix(odd, progress=False)
    assert (expanded.status, expanded.changes[0].node) == ("passed", "attend")


def test_a_users_converter_may_be_called_fixed(tmp_path):
    def fixed(network, inputs, attrs):
        return network.add_identity(inputs["x"]).get_output(0)

    run = trtlab.scan("Relu", {"converter": ["onnx", fixed]}, depth="convert", path=tmp_path / "own.trtlab")
    assert dict(zip(run.frame.converter, run.frame.status, strict=True)) == {"onnx": "passed", "fixed": "mismatch"}
    with pytest.raises(trtlab.UsageError, match="needs the function fixed"):
        trtlab.load(run.path).replay()
    both = trtlab.scan("Relu", {"converter": [fixed, "fixed"]}, depth="convert").frame
    assert dict(zip(both.converter, both.status, strict=True)) == {"fixed_2": "mismatch", "fixed": "passed"}


def test_an_int32_bias_becomes_a_constant():
    graph = """g (float[3, 2] x) => (float[3, 2] y) <int32[2] b = {300, -7000}, float[2] s = {0.01, 0.002}>
        {d = DequantizeLinear<axis = 0>(b, s) y = Add(x, d)}"""
    assert fixed(graph).status == "passed"


RESIZE = 'coordinate_transformation_mode = "tf_half_pixel_for_nn"'
POOL = "MaxPool<kernel_shape = [2], dilations = [2], pads = [1, 1]>"
# Each has its opset, its graph, and whether a rule can show that it applies.
EDGES = {
    "LogSoftmax in opset 7": (7, "(float[2, 5] x) => (float[2, 5] y) {y = LogSoftmax(x)}", True),
    "crossed Clip in opset 7": (7, "(float[2, 5] x) => (float[2, 5] y) {y = Clip<min = 1.0, max = 0.0>(x)}", False),
    "a default that may be overridden": (
        17,
        "(float[4] x, float low) => (float[4] y) <float low = {1}, float high = {0}> {y = Clip(x, low, high)}",
        False,
    ),
    "division in fp16": (
        23,
        """(float[64] x) => (float[64] y) <float s = {0.013}, int8 z = {5}> {
            q = QuantizeLinear<precision = 10>(x, s, z) y = DequantizeLinear(q, s, z)}""",
        False,
    ),
    "int32 in blocks": (
        21,
        """(float[2, 3] x) => (float[2, 3] y) <int32[2, 3] b = {1, 2, 3, 4, 5, 6}, float[2, 2] s = {1, 2, 3, 4}> {
            d = DequantizeLinear<axis = 1, block_size = 2>(b, s) y = Add(x, d)}""",
        True,
    ),
    "int32 with a zero point": (
        21,
        """(float[2] x) => (float[2] y) <int32[2] b = {10, 20}, float s = {0.5}, int32 z = {3}> {
            d = DequantizeLinear(b, s, z) y = Add(x, d)}""",
        True,
    ),
    "a dilated pool of int8": (17, f"(int8[1, 2, 6] x) => (int8[1, 2, 6] y) {{y = {POOL}(x)}}", True),
    "Resize with axes": (
        18,
        f"(float[2, 3, 4] x) => (float[2, 3, 8] y) <float[1] s = {{2}}> {{y = Resize<axes = [-1], {RESIZE}>(x, , s)}}",
        True,
    ),
    "linear Resize of integers": (
        18,
        f'(int32[2, 4] x) => (int32[2, 8] y) <float[2] s = {{1, 2}}> {{y = Resize<mode = "linear", {RESIZE}>(x, , s)}}',
        False,
    ),
    "a scale of zero under weights": (
        21,
        """(float[2] x) => (float[2] y) <int8[2] w = {3, 4}, float[2] s = {0.5, 0}> {
            d = DequantizeLinear<axis = 0>(w, s) y = Add(x, d)}""",
        False,
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_rule_keeps_a_valid_models_meaning_or_leaves_it_alone(name):
    opset, graph, applies = EDGES[name]
    original = tidied(model(f"g {graph}", f'<ir_version: 10, opset_import: ["": {opset}]>'))
    copy = copy_of(original)
    assert bool(rewrite(copy, lambda node: False).changes) == applies
    if not applies:
        assert copy == original
        return
    onnx.checker.check_model(copy, full_check=True)
    (declared,) = (value.type.tensor_type for value in original.graph.input)
    values = np.random.default_rng(0).uniform(-100, 20, [dim.dim_value for dim in declared.shape.dim])
    feed = {"x": values.astype(onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))}
    np.testing.assert_allclose(OnnxReference(copy).run(feed)[0], OnnxReference(original).run(feed)[0], atol=1e-5)


def test_a_rewritten_model_keeps_the_inputs_that_have_defaults():
    original = model(
        """g (float[3, 3] x, float[1] w, float[1] spare) => (float[3, 3] y)
        <float[1] w = {2}, float[1] spare = {1}> {t = Trilu(x) y = Mul(t, w)}"""
    )
    result = trtlab.fix(original, depth="convert", progress=False)
    assert (result.status, result.model.graph.input) == ("passed", original.graph.input)


@pytest.mark.parametrize("op", sorted(GRIDS.keys() - {"Attention"}))
@pytest.mark.sweep(every=6)
def test_a_rule_holds_in_every_opset_and_type(op):
    assert differences_in_the_reference(op, sample=40, is_across_forms=True)[1] == []
