"""Q/DQ models: both questions of an audit, what really ran in int8, and what `fix` does to the pairs."""

import json
import math
import random

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from quantized_models import SYMMETRIC, error_in_onnx_runtime, images, network, quantized, with_scale_times

import trtlab
from trtlab.judge.models.pair_costs import pair_costs

QUIET = {"progress": False}
GIVEN = {"tensors": images(0), **QUIET}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return quantized(network(), tmp_path_factory.mktemp("int8"), **SYMMETRIC)


def failures(audit):
    return [(finding.kind, finding.node) for finding in audit.findings if finding.fails]


def ran_as(audit, op="Conv"):
    return audit.nodes[audit.nodes.op == op].ran_as.tolist()


def test_a_sound_model_passes_with_its_distance_from_the_float_model(sound):
    audit = trtlab.audit(sound, **GIVEN)
    assert audit.status == "passed" and not audit.findings
    assert audit.errors["y"] == pytest.approx(error_in_onnx_runtime(sound, network(), images(0)), rel=0.1)
    assert ran_as(audit) == ["int8"] * 4 and "5 of 5 ran in int8" in repr(audit)
    costs = audit.nodes.cost.dropna()
    assert len(costs) == 10 and math.hypot(*costs) == pytest.approx(audit.errors["y"], rel=0.2)
    assert json.loads(json.dumps(audit.as_data(), allow_nan=False))["nodes"]


@pytest.mark.parametrize(
    ("tensor", "factor", "has_against"),
    [("a1", 1 / 30, False), ("a1", 1 / 30, True), ("a0", 30, False), ("w2", 0.1, False)],
)
def test_a_bad_scale_is_named_with_the_one_that_the_inputs_call_for(sound, tensor, factor, has_against):
    bad, pair = with_scale_times(sound, tensor, factor)
    audit = trtlab.audit(bad, against=network() if has_against else None, depth="convert", **GIVEN)
    assert failures(audit) == [("quantization", pair)]
    worst = audit.nodes.sort_values("cost", ascending=False).iloc[0]
    assert worst.node == pair and (worst.clipped > 0.2 if factor < 1 else worst.clipped == 0)
    said = audit.findings[0].facts[0].fields
    assert said["wanted"] * factor == pytest.approx(said["scale"], rel=0.02)
    assert "fp16" not in audit.findings[0].advice


@pytest.mark.exhaustive
def test_a_saved_audit_keeps_its_nodes_and_exports_a_test_that_fails(sound, tmp_path, python):
    bad, pair = with_scale_times(sound, "a1", 1 / 30)
    audit = trtlab.audit(bad, path=tmp_path / "bad.trtlab", **GIVEN)
    run = trtlab.load(tmp_path / "bad.trtlab")
    assert run.audit.nodes.equals(audit.nodes) and run.audit.status == "failed"
    page = run.report(tmp_path / "bad.html").read_text()
    assert "pair alone costs" in page and "ran as" in page and pair in page
    run.export_pytest(tmp_path / "tests")
    assert "1 failed" in python("-m", "pytest", "-q", "tests").stdout


def test_drawn_inputs_neither_fail_nor_pass_a_model_that_they_clip(sound):
    bad, _ = with_scale_times(sound, "a1", 1 / 30)
    assert trtlab.audit(bad, depth="convert", **QUIET).status == "unchecked"


def test_a_stored_weight_is_weighed_only_against_the_float_model(tmp_path):
    options = SYMMETRIC | {"extra_options": SYMMETRIC["extra_options"] | {"AddQDQPairToWeight": False}}
    model = quantized(network(), tmp_path, **options)
    node = next(node for node in model.graph.node if node.input[0] == "w1_quantized")
    scale = next(weight for weight in model.graph.initializer if weight.name == node.input[1])
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(2), scale.name))
    assert "NOT counted" in repr(trtlab.audit(model, depth="convert", **GIVEN))
    assert failures(trtlab.audit(model, against=network(), depth="convert", **GIVEN)) == [("quantization", node.name)]


def test_a_model_that_differs_otherwise_is_not_blamed_on_a_pair(sound):
    other = network()
    other.graph.node[3].op_type = "Tanh"
    (found,) = failures(trtlab.audit(sound, against=other, depth="convert", **GIVEN))
    assert found == ("wrong", "conv2")


def test_a_fault_of_tensorrt_is_still_found_in_a_quantised_model(sound):
    model = onnx.ModelProto.FromString(sound.SerializeToString())
    model.graph.node.append(helper.make_node("Trilu", ["y"], ["z"], "mask"))
    model.graph.output[0].name = "z"
    assert failures(trtlab.audit(model, depth="convert", **GIVEN)) == [("wrong", "mask")]


@pytest.mark.parametrize("seed", range(20))
def test_the_costliest_pair_is_found_in_fewer_evaluations_than_pairs(seed):
    rng = random.Random(seed)
    own = {f"pair{number}": rng.uniform(0.005, 0.02) for number in range(150)}
    true = {name: error * rng.uniform(0.1, 1) for name, error in own.items()}
    true[hidden := rng.choice(list(own))] = 0.2
    evaluated = []

    def errors_of(groups):
        evaluated.extend(groups)
        return [math.hypot(*map(true.get, group)) for group in groups]

    costs = pair_costs(own, errors_of)
    assert max(costs, key=costs.get) == hidden and costs[hidden] == pytest.approx(0.2) and len(evaluated) < 50
    assert costs.keys() == own.keys()


def test_each_pair_that_gives_no_kernel_is_a_warning_with_its_reason():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        net (float[1, 16, 8, 8] x) => (float[1, 16, 8, 8] y, float[1, 16, 8, 8] z) <float s = {0.03}, int8 o = {0}> {
            [half] q = QuantizeLinear(x, s, o)  d = DequantizeLinear(q, s, o)  [conv] y = Conv(d, w)
            t = Tanh(x)  [idle] p = QuantizeLinear(t, s, o)  e = DequantizeLinear(p, s, o)  [exp] z = Exp(e)
        }""")
    weight = np.random.default_rng(0).standard_normal((16, 16, 1, 1)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    audit = trtlab.audit(model, **QUIET)
    assert audit.status == "passed" and ran_as(audit) == ["fp32"]
    reasons = {finding.node: finding.facts[-1].code for finding in audit.findings if finding.kind == "unfused"}
    assert reasons == {"half": "operand_in_float", "idle": "no_quantised_kernel"}


@pytest.mark.parametrize("activation", ["Relu", "Clip"])
def test_fix_keeps_the_int8_kernels_of_onnx_runtimes_default(tmp_path, activation):
    original = network(activation=activation)
    model = quantized(original, tmp_path)
    assert activation not in {node.op_type for node in model.graph.node}  # the pairs' ranges do its work
    fixed = trtlab.fix(model, **GIVEN)
    assert fixed.status == "passed" and ran_as(fixed.audit) == ["int8"] * 4
    assert "5 of 5 stayed int8" in repr(fixed) and fixed.audit.errors["y"] > 0.005
    assert error_in_onnx_runtime(fixed.model, original, images(1)) < 0.05


def test_fix_mends_a_bad_scale_and_touches_no_other(sound):
    bad, pair = with_scale_times(sound, "a1", 1 / 30)
    fixed = trtlab.fix(bad, **GIVEN)
    assert fixed.status == "passed" and [change.node for change in fixed.changes if change.node] == [pair]
    assert ran_as(fixed.audit) == ["int8"] * 4 and error_in_onnx_runtime(fixed.model, network(), images(1)) < 0.05


def test_fix_takes_out_only_the_layer_that_no_scale_suits(tmp_path):
    original = network(outlier_at=1)
    fixed = trtlab.fix(quantized(original, tmp_path, **SYMMETRIC), **GIVEN)
    assert fixed.status == "passed" and ran_as(fixed.audit) == ["int8", "int8", "fp32", "int8"]
    assert {change.node for change in fixed.changes if change.node} == {"a1_QuantizeLinear", "w2_QuantizeLinear"}
    assert error_in_onnx_runtime(fixed.model, original, images(1)) < 0.05


@pytest.mark.parametrize("precision", ["fp16", pytest.param("bf16", marks=pytest.mark.exhaustive)])
def test_a_cast_gives_the_pairs_16_bit_scales_and_loses_no_kernel(sound, precision):
    fixed = trtlab.fix(sound, precision=precision, **GIVEN)
    assert fixed.status == "passed" and ran_as(fixed.audit) == ["int8"] * 4
    graph = fixed.model.graph
    types = {weight.name: weight.data_type for weight in graph.initializer}
    assert onnx.TensorProto.FLOAT not in {types[node.input[1]] for node in graph.node if "uantize" in node.op_type}
    assert sum(node.op_type == "Cast" for node in graph.node) == 2
    onnx.checker.check_model(fixed.model, full_check=True)


def modelopt_model(nodes, **weights):
    graph = helper.make_graph(
        [
            helper.make_node(op, inputs.split(), outputs.split(), domain="trt" * op.startswith("TRT"), **more)
            for op, inputs, outputs, more in nodes
        ],
        "modelopt",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8, 64])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [8, 16])],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 23), helper.make_opsetid("trt", 1)], ir_version=11
    )


WEIGHT = np.random.default_rng(0).standard_normal((64, 16)).astype(np.float32)
BLOCKS = {"axis": -1, "block_size": 32}
MODELOPT = {
    "fp8": modelopt_model(
        [
            *(("TRT_FP8QuantizeLinear", f"{name} s", f"q{name}", {}) for name in "xw"),
            *(("TRT_FP8DequantizeLinear", f"q{name} s", f"d{name}", {}) for name in "xw"),
            ("MatMul", "dx dw", "y", {}),
        ],
        w=WEIGHT,
        s=np.float32(0.01),
    ),
    "int4": modelopt_model(
        [
            ("TRT_INT4QuantizeLinear", "w s", "q", {"axis": 0}),
            ("TRT_INT4DequantizeLinear", "q s", "d", {"axis": 0}),
            ("MatMul", "x d", "y", {}),
        ],
        w=WEIGHT,
        s=np.abs(WEIGHT).reshape(2, 32, 16).max(1) / 7,
    ),
    "fp4": modelopt_model(
        [
            ("TRT_FP4DynamicQuantize", "x s", "q qs", {"axis": -1, "block_size": 16, "scale_type": 17}),
            ("DequantizeLinear", "qs s", "ds", {}),
            ("DequantizeLinear", "q ds", "d", {"axis": -1, "block_size": 16}),
            ("MatMul", "d w", "y", {}),
        ],
        w=WEIGHT,
        s=np.float32(0.002),
    ),
    "mxfp8": modelopt_model(
        [
            ("TRT_MXFP8DynamicQuantize", "x", "q qs", BLOCKS | {"output_dtype": 17}),
            ("TRT_MXFP8DequantizeLinear", "q qs", "d", BLOCKS | {"output_dtype": 1}),
            ("TRT_MXFP8DequantizeLinear", "w ws", "e", BLOCKS | {"axis": 0, "output_dtype": 1}),
            ("MatMul", "d e", "y", {}),
        ],
        w=WEIGHT.astype(ml_dtypes.float8_e4m3fn),
        ws=np.arange(111, 143, dtype=np.uint8).reshape(2, 16) // 8 + 110,
    ),
}


@pytest.mark.parametrize(
    ("name", "least", "most"), [("fp8", 0.02, 0.05), ("int4", 0.06, 0.14), ("fp4", 0.06, 0.14), ("mxfp8", 0.015, 0.04)]
)
def test_modelopts_own_ops_have_a_reference(name, least, most):
    """The bounds are what 3, 1 or no bits of mantissa cost on normal values."""
    x = np.random.default_rng(1).standard_normal((8, 64))
    audit = trtlab.audit(MODELOPT[name], tensors={"x": x}, max_error=0.2, **QUIET)
    assert audit.status == "passed" and least < audit.errors["y"] < most
    from_the_file = next(note for note in audit.run.table.model.notes if note.code == "from_the_file")
    assert from_the_file.fields["error"] < 1e-5
    assert set(audit.run.frame.status) == {"passed"}


def two_products(middle):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        net (float[8, 16, 8, 8] x) => (float[8, 16, 8, 8] y)
        <float zero = {{0}}, float minus = {{-1}}, float one = {{1}}, float c = {{0.7}}>
        {{ [first] h = Conv(x, v)  {middle}  [second] y = Conv(a, w) }}""")
    rng = np.random.default_rng(0)
    for name in "vw":
        model.graph.initializer.append(
            numpy_helper.from_array(rng.standard_normal((16, 16, 1, 1), np.float32) / 4, name)
        )
    return model


@pytest.mark.parametrize(
    "middle", ["a = Clip(h, zero, one)", "a = Clip(h, minus, one)", "a = Clip(h, zero, c)", "a = Mul(h, c)"]
)
@pytest.mark.parametrize("has_against", [False, True])
def test_fix_keeps_what_onnx_runtime_has_folded_into_a_pair(tmp_path, middle, has_against):
    original = two_products(middle)
    fixed = trtlab.fix(quantized(original, tmp_path), against=original if has_against else None, **GIVEN)
    assert fixed.status == "passed" and ran_as(fixed.audit) == ["int8"] * 2
    assert error_in_onnx_runtime(fixed.model, original, images(1)) < 0.05


def paired(graph, types="float s = {0.001}, int8 o = {0}"):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "my": 1]>
        net (float[8, 16, 8, 8] x) => ({"int8" if "y = Quant" in graph else "float"}[8, 16, 8, 8] y)
        <{types}> {{ {graph} }}""")


@pytest.mark.parametrize(
    ("graph", "types", "status"),
    [
        ("q = QuantizeLinear(x, s, o)  c = Cast<to = 3>(q)  y = DequantizeLinear(c, s, o)", (), "failed"),
        (
            "q = QuantizeLinear(x, s, o)  y = DequantizeLinear(q, s, o)",
            ("float s = {0.0213}, uint8 o = {0}",),
            "failed",
        ),
        ("q = QuantizeLinear(x, s, o)  m = Max(q, q)  y = DequantizeLinear(m, s, o)", (), "unchecked"),
        (
            "q = QuantizeLinear(x, s, o)  d = DequantizeLinear(q, s, o)  y = QuantizeLinear(d, t, o)",
            ("float s = {0.035}, float t = {0.04}, int8 o = {0}",),
            "passed",
        ),
    ],
    ids=["a cast within", "no Relu on an input", "no pair", "a quantised output"],
)
def test_no_rounding_goes_unweighed(graph, types, status):
    known = [
        {"op": op, "reason": "TensorRT limit", "status": "rejected"}
        for op in ("QuantizeLinear", "DequantizeLinear", "Max")
    ]
    assert trtlab.audit(paired(graph, *types), known=known, depth="convert", **GIVEN).status == status


def test_scales_are_not_judged_or_changed_on_values_that_were_drawn():
    graph = "p = my.Large(x)  q = QuantizeLinear(p, s, o)  y = DequantizeLinear(q, s, o)"
    model = paired(graph, "float s = {0.5}, int8 o = {0}, float[8, 16, 8, 8] p")
    fixed = trtlab.fix(model, known=[{"op": "Large", "reason": "TensorRT limit"}], depth="convert", **GIVEN)
    assert fixed.status != "failed" and not fixed.changes
    assert trtlab.audit(model, known=[{"op": "Large", "reason": "TensorRT limit"}], **GIVEN).status == "unchecked"


def test_fix_gives_a_16_bit_model_16_bit_scales():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        net (float16[8, 16, 8, 8] x) => (float16[8, 16, 8, 8] y) <int8 o = {0}> {
        t = Identity(s)  q = QuantizeLinear(x, t, o)  y = DequantizeLinear(q, t, o) }""")
    model.graph.initializer.append(numpy_helper.from_array(np.array(0.001, np.float16), "s"))
    fixed = trtlab.fix(model, **GIVEN)
    assert fixed.status == "passed"
    onnx.checker.check_model(fixed.model, full_check=True)
