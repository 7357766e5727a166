"""A pass must mean something: outputs that are plainly wrong never earn one."""

import numpy as np
import onnx
import pytest

import trtlab
from trtlab.core.dtypes import PRECISIONS, QUANTIZED, is_float
from trtlab.core.endings import InvalidCase
from trtlab.core.network import TensorInfo
from trtlab.core.options import Options
from trtlab.execution.scans.request import make_request
from trtlab.frontends.registry import front_end_of, op_names
from trtlab.judge.judging import Judge
from trtlab.space.data import DISTRIBUTIONS
from trtlab.trt.edition import module_of
from trtlab.trt.net import Net

CONVERT = {"depth": "convert"}
HEAD = '<ir_version: 8, opset_import: ["": 17]>'


def first(inputs):
    return next(iter(inputs.values()))


def zeros(network, inputs, attrs):
    return Net(network).binary("PROD", first(inputs), 0.0)


def floor_plus(offset):
    def converter(network, inputs, attrs):
        floor = network.add_unary(inputs["x"], module_of(network).UnaryOperation.FLOOR).get_output(0)
        return Net(network).binary("SUM", floor, offset)

    return converter


def one_element_times_100(array):
    flat = array.astype(np.float64).ravel()
    if flat.size:
        flat[np.where(np.abs(flat) < 1e30, np.abs(flat), 0).argmax()] *= 100
    return flat.reshape(array.shape)


SPOILERS = {
    "zeros": lambda array: np.zeros(array.shape),
    "doubled": lambda array: array.astype(np.float64) * 2,
    "one element times 100": one_element_times_100,
    "NaN": lambda array: np.full(array.shape, np.nan if is_float(array.dtype) else 1.0),
}


def as_an_engine_gives(values, output):
    """In the output's type and, where it is quantised, through its saturating steps."""
    if step := output.error.step:
        highest = {"int8": 127, "fp8": 448}[output.error.precision]
        steps = np.nan_to_num(values / step).clip(-highest, highest)
        values = (np.rint(steps) if highest == 127 else steps).astype(QUANTIZED[output.error.precision]) * np.float32(
            step
        )
    return np.asarray(values).astype(np.float32 if output.dtype == np.float64 else output.dtype)


def spoilt_outputs_that_pass(case):
    """Raises InvalidCase. Also says how many were tried."""
    program = next(front_end_of(case).prepare(case))
    judge = Judge(program, Options())
    passing, tried = [], 0
    for point, expected in judge.expected.items():
        exact = program.reference.run_in_float64(program.feeds[point]) or expected
        if all(np.abs(array.astype(np.float64)).max(initial=0) < 1e-15 for array in exact):
            expected = [np.zeros_like(array) for array in expected]  # and the rest is the reference's own rounding
        right = list(map(as_an_engine_gives, expected, program.outputs))
        infos = [TensorInfo("y", array.dtype, array.shape) for array in right]
        for index, output in enumerate(program.outputs):
            for name, spoil in SPOILERS.items():
                spoilt = as_an_engine_gives(spoil(right[index]), output)
                if np.array_equal(spoilt.astype(np.float64), right[index].astype(np.float64), equal_nan=True):
                    continue  # zeros are the right answer, say
                tried += 1
                verdict = judge.judge(infos, {point: [*right[:index], spoilt, *right[index + 1 :]]}).verdict
                # With NaN among the inputs, ONNX may well ask for NaN where ONNX Runtime gives none.
                if verdict.status == "passed" or (verdict.status == "disputed" and name != "NaN"):
                    passing.append((name, case.config))
    return passing, tried


@pytest.mark.parametrize("op", op_names(with_grid=True))
@pytest.mark.sweep(every=6)
def test_spoilt_outputs_never_pass_in_any_grid_or_precision(op):
    passing, tried = [], 0
    for seed, precision in enumerate([*PRECISIONS, *QUANTIZED]):
        grid = trtlab.default_grid(op) | {"precision": [precision], "distribution": list(DISTRIBUTIONS)}
        for case in make_request(op, grid, {"data_seed": seed}, sample=6, sample_seed=seed).cases():
            try:
                with np.errstate(all="ignore"):
                    found, count = spoilt_outputs_that_pass(case)
            except InvalidCase:
                continue
            passing, tried = passing + found, tried + count
    assert passing == []
    assert tried >= 10


@pytest.mark.parametrize(("precision", "small"), [("fp32", 1e-9), ("fp16", 1e-3), ("bf16", 1e-6)])
def test_a_fault_in_values_far_below_the_median_does_not_hide(precision, small):
    x = np.random.default_rng(0).uniform(1, 2, (8, 8))
    x[0] *= small
    spoilt = np.where(np.arange(8)[:, None] == 0, 0, x)
    keywords = {"tensors": {"x": x}, "precision": precision, **CONVERT}
    assert trtlab.check("Relu", **keywords).status == "passed"
    assert trtlab.check("Relu", expected=[2 * x - spoilt], **keywords).status == "mismatch"


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("factor", [500, 2, 1.2, 0])
def test_given_outputs_dont_widen_their_own_tolerance(precision, factor):
    right = trtlab.check("MatMul", precision=precision, **CONVERT).expected[0]
    assert trtlab.check("MatMul", precision=precision, expected=[right], **CONVERT).status == "passed"
    assert trtlab.check("MatMul", precision=precision, expected=[factor * right], **CONVERT).status == "mismatch"


def test_the_number_of_given_outputs_is_checked():
    with pytest.raises(trtlab.UsageError, match="2 arrays, but there are 1"):
        trtlab.check("Relu", expected=[np.zeros((2, 3, 4))] * 2, **CONVERT)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        ("softmax", {"input_shape": [4, 1000], "distribution": "large"}),
        ("LayerNormalization", {"tensors": {"x": 100 + np.random.default_rng(0).normal(size=(4, 64))}}),
        ("InstanceNormalization", {"tensors": {"x": 300 + np.random.default_rng(0).normal(size=(1, 2, 64))}}),
    ],
)
def test_large_terms_dont_excuse_zeros(op, keywords, precision):
    assert trtlab.check(op, precision=precision, converter=zeros, **keywords, **CONVERT).status == "mismatch"
    assert trtlab.check(op, precision=precision, **keywords, **CONVERT).status == "passed"


@pytest.mark.parametrize(("precision", "offset"), [("bf16", 30.0), ("fp16", 0.5), ("fp32", 0.01)])
@pytest.mark.parametrize("distribution", ["signed", "large"])
def test_a_jump_in_the_reference_is_no_large_term(precision, offset, distribution):
    trtlab.define_op("floor_", {"input_shape": [(4, 50)]}, reference=lambda inputs, attrs: np.floor(inputs["x"]))
    settings = {"precision": precision, "distribution": distribution, **CONVERT}
    assert (
        trtlab.check("floor_", converter=floor_plus(offset * (5 if distribution == "large" else 1)), **settings).status
        == "mismatch"
    )
    assert trtlab.check("floor_", converter=floor_plus(0.0), **settings).status == "passed"


@pytest.mark.parametrize(("precision", "mask"), [("fp32", -1e9), ("fp32", -1e4), ("fp16", -1e4), ("bf16", -1e4)])
@pytest.mark.parametrize("scale", [1, 1e-3])
def test_a_mask_does_not_widen_the_tolerance_of_the_other_values(precision, mask, scale):
    x = scale * np.random.default_rng(0).normal(size=(4, 16))
    y = np.tile(np.where(np.arange(16) < 6, 0, mask), (4, 1))
    settings = {"tensors": {"x": x, "y": y}, "precision": precision, **CONVERT}

    def only_the_mask(network, inputs, attrs):
        return network.add_identity(inputs["y"]).get_output(0)

    assert trtlab.check("elementwise", converter=only_the_mask, **settings).status == "mismatch"
    assert trtlab.check("elementwise", **settings).status == "passed"


def assert_selu_is_caught(graph, **keywords):
    """Its constants are slightly off. Value by value that is a mismatch, and for a whole model a warning."""
    model = onnx.parser.parse_model(HEAD + graph)
    assert trtlab.check(model, freeze=True, **keywords, **CONVERT).status == "mismatch"
    findings = trtlab.check(model, **keywords, **CONVERT).findings
    assert ("inexact", "Selu") in [(finding.kind, finding.op) for finding in findings]


@pytest.mark.parametrize("masking", ["Add(s, m)", "Min(s, m)"])
def test_a_mask_does_not_hide_a_fault_before_it(masking):
    graph = f"g (float[4, 16] x, float[16] m) => (float[4, 16] y) {{s = Selu(x) y = {masking}}}"
    tensors = {"x": -np.linspace(1, 3, 64).reshape(4, 16), "m": np.repeat([0, -1e4, -1e9], [3, 4, 9])}
    assert_selu_is_caught(graph, tensors=tensors)


def test_where_rounding_could_give_zeros_they_are_unchecked():
    def zero_sum(network, inputs, attrs):
        total = network.add_reduce(inputs["data"], module_of(network).ReduceOperation.SUM, 1, True).get_output(0)
        return Net(network).binary("PROD", total, 0.0)

    result = trtlab.check("ReduceSum", tensors={"x": [1e4, 2**-9, -1e4]}, converter=zero_sum, **CONVERT)
    assert (result.status, "cancel" in result.message) == ("unchecked", True)


def test_outputs_that_the_tolerance_cant_tell_from_zero_are_unchecked():
    result = trtlab.check("Neg", tensors={"x": [6e-8, -6e-8]}, precision="fp16", **CONVERT)
    assert (result.status, "zeros would pass" in result.message) == ("unchecked", True)


def test_a_users_own_tolerance_is_obeyed_with_a_warning():
    result = trtlab.check("softmax", converter=zeros, atol=10, **CONVERT)
    assert (result.status, "zeros would pass" in result.notes[-1]) == ("passed", True)


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_a_quantised_output_that_is_too_large_does_not_saturate_to_a_pass(precision):
    def forgets_max(network, inputs, attrs):
        return Net(network).activation("RELU", inputs["input"])

    def sums(network, inputs, attrs):
        return network.add_reduce(inputs["X"], module_of(network).ReduceOperation.SUM, 0b1100, True).get_output(0)

    for op, converter, keywords in [
        ("Clip", forgets_max, {"min": 0, "max": 1}),
        ("GlobalAveragePool", sums, {"input_shape": [1, 1, 5, 5]}),
    ]:
        statuses = [
            trtlab.check(op, precision=precision, converter=c, **keywords, **CONVERT).status
            for c in ("onnx", converter)
        ]
        assert statuses == ["passed", "mismatch"], op


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[8] x) => (float[8] y) {y = Selu(x)}",
        "g (float[8] x, float16[8] h) => (float[8] y, float16[8] z) {y = Selu(x) z = Neg(h)}",
        "g (float[8] x) => (float[8] y, float16[8] z) {y = Selu(x) z = Cast<to = 10>(x)}",
        "g (float16[8] h) => (float[8] y) {x = Cast<to = 1>(h) y = Selu(x)}",
        "g (float[8] x, float16[8] h) => (float[8] y) {n = Neg(h) s = Shape(n) r = Reshape(x, s) y = Selu(r)}",
        "g (float[8] x, float[9, 4096] w) => (float[8] y, float[1, 1] z) {y = Selu(x) z = ReduceSum(w)}",
    ],
)
def test_an_outputs_tolerance_follows_only_from_what_it_is_computed_from(graph):
    for precision in ("fp32", "tf32"):
        assert_selu_is_caught(graph, precision=precision)


def test_rounding_upstream_of_an_fp32_output_counts():
    graph = "g (float16[64] h) => (float[64] y) {e = Exp(h) y = Cast<to = 1>(e)}"
    assert trtlab.check(onnx.parser.parse_model(HEAD + graph), **CONVERT).status == "passed"


def test_a_fault_that_onnxs_evaluator_shares_is_no_dispute():
    def without_flattening(network, inputs, attrs):
        layer = network.add_softmax(inputs["input"])
        layer.axes = 1 << attrs["axis"]
        return layer.get_output(0)

    assert trtlab.check("Softmax", opset=11, axis=1, converter=without_flattening, **CONVERT).status == "mismatch"

    def one_step_without_clip(network, inputs, attrs):
        net = Net(network)
        weights = net.constant(inputs["W"].swapaxes(1, 2), np.dtype(np.float32))
        as_is = net.trt.MatrixOperation.NONE
        product = network.add_matrix_multiply(inputs["X"], as_is, weights, as_is).get_output(0)
        return net.reshape(net.activation("TANH", product), [1, 1, 2, 4])

    rnn = {"input_shape": [1, 2, 5], "bias": False, "converter": one_step_without_clip, **CONVERT}
    assert [trtlab.check("RNN", clip=clip, **rnn).status for clip in (None, 0.5)] == ["passed", "mismatch"]


@pytest.mark.parametrize(
    ("op", "keywords", "reason"),
    [
        ("Slice", {"starts": [0], "ends": [2**63 - 1], "axes": [-1], "steps": [-1]}, "negative step"),
        ("MaxPool", {"auto_pad": "SAME_LOWER", "strides": [3, 3], "input_shape": [2, 3, 6, 7]}, "padding negative"),
        ("MaxPool", {"ceil_mode": 1, "strides": [2, 2], "pads": [1, 1, 1, 1], "opset": 19}, "only from opset 22"),
        ("LRN", {"distribution": "nonfinite"}, "running sum"),
        ("MeanVarianceNormalization", {"tensors": {"x": [[2.0, 2.0], [1.0, 3.0]]}, "axes": [1]}, "no epsilon"),
    ],
)
def test_a_dispute_names_the_deviation_of_onnx_runtime(op, keywords, reason):
    result = trtlab.check(op, **keywords, **CONVERT)
    assert (result.status, reason in result.message) == ("disputed", True), result.message


def test_a_deviation_is_seen_through_constant_nodes():
    model = onnx.parser.parse_model(
        HEAD
        + """g (float[4] x) => (float[?] y) { start = Constant<value_ints = [0]>() step = Constant<value_ints = [-1]>()
        end = Constant<value_ints = [9223372036854775807]>() y = Slice(x, start, end, start, step) }"""
    )
    assert trtlab.check(model, **CONVERT).status == "disputed"


@pytest.mark.parametrize(("opset", "is_noted"), [(8, True), (9, False), (24, False), (28, True)])
def test_an_opset_beyond_the_parsers_is_noted(opset, is_noted):
    result = trtlab.check("SpaceToDepth", opset=opset, **CONVERT)
    assert any(f"Opset {opset} is beyond the 9 to 24" in note for note in result.notes) == is_noted


def test_a_disputed_shape_does_not_excuse_its_values():
    def zeros_of(shape):
        return lambda network, inputs, attrs: Net(network).constant(np.zeros(shape), np.dtype(np.float32))

    pool = {"ceil_mode": 1, "strides": [2, 2], "pads": [1, 1, 1, 1], "opset": 19, "input_shape": [1, 1, 5, 5]}
    result = trtlab.check("MaxPool", **pool, converter=zeros_of((1, 1, 4, 4)), **CONVERT)
    assert (result.status, "nothing gives the values" in result.message) == ("unchecked", True)
    pool = {"auto_pad": "SAME_UPPER", "kernel_shape": [1, 1], "strides": [3, 3], "input_shape": [2, 3, 6, 7]}
    assert trtlab.check("AveragePool", **pool, converter=zeros_of((2, 3, 2, 3)), **CONVERT).status == "mismatch"
    assert trtlab.check("AveragePool", **pool, **CONVERT).status == "disputed"


@pytest.mark.parametrize(
    ("pool", "other", "status"),
    [
        ('AveragePool<auto_pad = "SAME_UPPER", strides = [3, 3], kernel_shape = [1, 1]', "Relu", "disputed"),
        ('AveragePool<auto_pad = "SAME_UPPER", strides = [3, 3], kernel_shape = [1, 1]', "Selu", "mismatch"),
        # A window that holds only padding leaves the layers without any values.
        ("MaxPool<ceil_mode = 1, kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1]", "Selu", "unchecked"),
    ],
)
def test_a_dispute_does_not_excuse_other_outputs(pool, other, status):
    graph = f"""g (float[1, 1, 6, 7] x, float[8] q) => (float[a, b, c, d] y, float[8] z) {{
        y = {pool}>(x) z = {other}(q) }}"""
    result = trtlab.check(onnx.parser.parse_model(HEAD.replace("17", "19") + graph), freeze=True, **CONVERT)
    assert result.status == status, result.message
    assert result.message.startswith("output 1") == (status == "mismatch")


def test_a_fraction_from_the_reference_matches_no_integer():
    def truncating(network, inputs, attrs):
        return Net(network).binary("DIV", inputs["x"], 2)

    trtlab.define_op("halve", {}, reference=lambda inputs, attrs: inputs["x"] / 2)
    for values, status in (([-3, 4], "mismatch"), ([-2, 4], "passed")):
        assert trtlab.check("halve", tensors={"x": np.int32(values)}, converter=truncating, **CONVERT).status == status


@pytest.mark.parametrize(
    ("values", "dtype"),
    [([0.9, 1.7], "int32"), ([300, 1], "int8"), ([-1, 1], "uint8"), ([np.nan, 1], "int64"), ([2, 0], "bool")],
)
def test_given_values_are_never_changed_silently(values, dtype):
    with pytest.raises(trtlab.UsageError, match=f"fed as {dtype}"):
        trtlab.check("Identity", tensors={"x": values}, input_dtype=dtype)
    model = onnx.parser.parse_model(HEAD + f"g ({dtype}[2] x) => ({dtype}[2] y) {{y = Identity(x)}}")
    with pytest.raises(trtlab.UsageError, match=f"fed as {dtype}"):
        trtlab.check(model, tensors={"x": values})


def test_only_the_cases_whose_type_cant_hold_the_values_are_invalid():
    frame = trtlab.scan("Neg", {"input_dtype": ["int32", "float32"]}, tensors={"x": [0.9, 1.7]}, **CONVERT).frame
    assert dict(zip(frame.input_dtype, frame.status, strict=True)) == {"int32": "invalid", "float32": "passed"}
    assert trtlab.check("Neg", tensors={"x": [1.0, 2.0]}, input_dtype="int32", **CONVERT).status == "passed"
    assert trtlab.check("Clip", min=0.5, input_dtype="int32").status == "invalid"
    assert "too large for float16" in trtlab.check("Neg", tensors={"x": [1e6, 1]}, precision="fp16").notes[0]
