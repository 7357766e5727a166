"""Models with custom operators: references, what stays unchecked without one, and what `fix` keeps."""

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import trtlab
from trtlab.cli import main
from trtlab.core.graph import Role
from trtlab.core.model import Survey
from trtlab.core.network import Layer, Network
from trtlab.execution.models.plugins import Plugins
from trtlab.frontends.onnx.custom.nvidia_plugins import efficient_nms, modulated_deform_conv
from trtlab.frontends.onnx.models.flow import node_graph

QUIET = {"progress": False}
CALL = "[plugin] p = my.MySwish<beta = 1.5>(h)"
WRITTEN_OUT = "beta = Constant<value = float {1.5}>()  m = Mul(h, beta)  s = Sigmoid(m)  p = Mul(h, s)"
AS_A_FUNCTION = """<domain: "my", opset_import: ["": 17]> MySwish <beta> (h) => (p) {
    beta = Constant<value_float: float = @beta>()  m = Mul(h, beta)  s = Sigmoid(m)  p = Mul(h, s) }"""
KNOWN = [{"op": "MySwish", "reason": "TensorRT limit"}]


def swish(x, beta=1.0):
    return x / (1 + np.exp(-beta * x))


def around(middle=CALL, last="y = MatMul(p, w)", functions="", declares=False, dtype="float"):
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 17, "my": 1]>
        net ({dtype}[16, 16] x) => ({dtype}[16, 16] y) {{ [first] h = MatMul(x, w)  {middle}  {last} }} {functions}""")
    code = model.graph.input[0].type.tensor_type.elem_type
    weight = np.random.default_rng(0).standard_normal((16, 16)) / 4
    model.graph.initializer.append(numpy_helper.from_array(weight.astype(helper.tensor_dtype_to_np_dtype(code)), "w"))
    if declares:
        model.graph.value_info.append(helper.make_tensor_value_info("p", code, [16, 16]))
    return model


def kinds(audit):
    return [(finding.kind, finding.node) for finding in audit.findings]


def types_at(model, name):
    node = next(node for node in model.graph.node if node.name == name)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input, *graph.output)}
    types |= {weight.name: weight.data_type for weight in graph.initializer}
    return [types[tensor] for tensor in (*node.input, *node.output)]


def test_what_lies_behind_an_op_of_unknown_shape_is_unchecked_despite_a_known_issue():
    audit = trtlab.audit(around(last="[mask] y = Trilu(p)"), known=KNOWN, **QUIET)
    assert audit.status == "unchecked" and "mask" in repr(audit)


def test_a_reference_lets_all_around_a_plugin_be_judged():
    audit = trtlab.audit(around(), references={"MySwish": swish}, **QUIET)
    assert audit.status == "passed" and kinds(audit) == [("plugin", "plugin")] and audit.errors["y"] < 1e-5
    wrong = trtlab.audit(around(last="[mask] y = Trilu(p)"), references={"my::MySwish": swish}, **QUIET)
    assert kinds(wrong) == [("wrong", "mask"), ("plugin", "plugin")]
    assert trtlab.audit(around(), **QUIET).status == "failed"  # none lingers in a worker


def test_the_layers_values_are_carried_through_the_reference():
    """Only so does it show that the plugin magnifies their rounding."""
    model = around(dtype="float16", last="y = Identity(p)")
    assert trtlab.audit(model, references={"MySwish": swish}, **QUIET).status == "passed"
    audit = trtlab.audit(model, references={"MySwish": lambda x, beta: np.sin(500 * x)}, **QUIET)
    assert audit.status == "failed" and kinds(audit)[0] == ("drift", "plugin")


def test_against_a_copy_with_the_op_written_out():
    assert (
        trtlab.audit(around(), against=around(WRITTEN_OUT), references={"MySwish": swish}, **QUIET).status == "passed"
    )
    wrong = {"MySwish": lambda x, beta: swish(x)}
    assert trtlab.audit(around(), against=around(WRITTEN_OUT), references=wrong, **QUIET).status == "failed"
    borrowed = trtlab.audit(around(declares=True), against=around(WRITTEN_OUT), known=KNOWN, **QUIET)
    assert borrowed.status == "passed" and borrowed.errors["y"] < 1e-5
    renamed = around(WRITTEN_OUT.replace("p =", "r ="), "y = MatMul(r, w)")
    assert trtlab.audit(around(declares=True), against=renamed, known=KNOWN, **QUIET).status == "unchecked"


@pytest.mark.parametrize(
    "how",
    [
        {"reference": lambda inputs, attrs: swish(inputs["x"], attrs["beta"])},
        {
            "lower": lambda graph, attrs: graph.node(
                "Mul", "x", graph.node("Sigmoid", graph.node("Mul", "x", graph.constant(attrs["beta"])))
            )
        },
    ],
)
def test_a_declared_op_counts_as_a_reference(how):
    trtlab.define_op("MySwish", {"beta": [1.0]}, **how)
    audit = trtlab.audit(around(), against=around(WRITTEN_OUT), **QUIET)
    assert audit.status == "passed" and kinds(audit) == [("plugin", "plugin")]


@pytest.mark.parametrize(
    ("reference", "words"),
    [(lambda x: x, "beta"), (lambda x, beta: None, "NumPy array"), (lambda x, beta: x[0], "declares")],
)
def test_a_reference_that_fails_leaves_the_model_unchecked(reference, words):
    audit = trtlab.audit(around(declares=True), references={"MySwish": reference}, **QUIET)
    assert audit.status == "unchecked" and words in audit.findings[0].message


@pytest.mark.parametrize(
    ("references", "words"),
    [({"myswish": swish}, "Did you mean 'MySwish'"), ([swish], "must be a dict"), ("none.py", "no Python file")],
)
def test_bad_references_are_refused(references, words):
    with pytest.raises(trtlab.UsageError, match=words):
        trtlab.audit(around(), references=references, **QUIET)


def test_the_command_line_reads_a_file_and_sees_its_edits(here):
    onnx.save(around(), "net.onnx")
    onnx.save(around(WRITTEN_OUT), "plain.onnx")
    command = ["audit", "net.onnx", "--against", "plain.onnx", "--references", "maths.py"]
    source = "import numpy as np\n\n\ndef MySwish(x, beta):\n    return x / (1 + np.exp(-beta * x))\n"
    (here / "maths.py").write_text(source)
    assert main(command) == 0
    (here / "maths.py").write_text(source.replace("-beta", "+beta"))
    assert main(command) == 1


@pytest.mark.exhaustive
def test_a_saved_audit_asks_for_its_references_and_exports_them(here, python):
    (here / "maths.py").write_text(
        "import numpy as np\n\n\ndef bumpy(x, beta):\n    return np.sin(500 * x)\n\n\nreferences = {'MySwish': bumpy}\n"
    )
    trtlab.audit(around(dtype="float16", last="y = Identity(p)"), references="maths.py", path="net.trtlab", **QUIET)
    with pytest.raises(trtlab.UsageError, match="reference for MySwish"):
        trtlab.load("net.trtlab").replay(**QUIET)

    def bumpy(x, beta):
        return x

    assert trtlab.load("net.trtlab", [bumpy]).replay(**QUIET).audit.status == "passed"
    with pytest.warns(UserWarning, match="not tried"):
        trtlab.load("net.trtlab").export_pytest("tests")
    (here / "maths.py").unlink()
    printed = python("-m", "pytest", "-q", "tests").stdout
    assert "1 failed" in printed and "mismatch" in printed and "is off by" in printed


@pytest.mark.parametrize(("dtype", "code"), [("float", onnx.TensorProto.FLOAT), ("float16", onnx.TensorProto.FLOAT16)])
def test_a_cast_keeps_a_plugin_and_its_types(dtype, code):
    fixed = trtlab.fix(around(declares=True, dtype=dtype), precision="fp16", references={"MySwish": swish}, **QUIET)
    assert fixed.status == "passed" and types_at(fixed.model, "plugin") == [code, code]
    assert types_at(fixed.model, "first")[-1] == onnx.TensorProto.FLOAT16


def test_a_cast_without_a_reference_says_what_it_needs():
    with pytest.raises(trtlab.UsageError, match="references"):
        trtlab.fix(around(), precision="fp16", **QUIET)


@pytest.mark.parametrize("precision", [None, "fp16", "bf16"])
def test_fix_leaves_a_local_function_that_it_need_not_change(precision):
    model = around(last="t = Trilu(p)  y = MatMul(t, w)", functions=AS_A_FUNCTION)
    fixed = trtlab.fix(model, precision=precision, **QUIET)
    assert fixed.status == "passed" and [function.name for function in fixed.model.functions] == ["MySwish"]
    assert types_at(fixed.model, "plugin") == [onnx.TensorProto.FLOAT] * 2
    onnx.checker.check_model(fixed.model, full_check=True)


def test_fix_expands_only_the_function_that_it_must_change():
    functions = (
        AS_A_FUNCTION
        + """<domain: "my", opset_import: ["": 17]> Mask (p) => (y) { y = Trilu(p) }
        <domain: "my", opset_import: ["my": 1]> Outer (p) => (y) { y = my.Mask(p) }"""
    )
    model = around(last="y = my.Outer(p)", functions=functions)
    fixed = trtlab.fix(model, **QUIET)
    assert fixed.status == "passed" and [function.name for function in fixed.model.functions] == ["MySwish"]
    feed = {"x": np.random.default_rng(1).standard_normal((16, 16)).astype(np.float32)}
    before, after = (
        onnxruntime.InferenceSession(own.SerializeToString()).run(None, feed) for own in (model, fixed.model)
    )
    np.testing.assert_allclose(after, before, rtol=1e-5)


def detector(overlap=0.5):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        detector (float[batch, 3, 32, 32] image) => (int32[batch, 1] count, float[batch, 20, 4] boxes,
                                                     float[batch, 20] scores, int32[batch, 20] classes)
        <int64[3] rows = {{0, 8, 64}}, int64[2] parts = {{4, 4}}, float side = {{32}}> {{
            [stem] c = Conv<strides = [4, 4]>(image, w1)  r = Relu(c)  [head] d = Conv(r, w2)
            f = Reshape(d, rows)  t = Transpose<perm = [0, 2, 1]>(f)  g = Sigmoid(t)  u, s = Split<axis = 2>(g, parts)
            b = Mul(u, side)
            [nms] count, boxes, scores, classes = EfficientNMS_TRT<score_threshold = 0.3, iou_threshold = {overlap},
                max_output_boxes = 20, background_class = -1, box_coding = 1, plugin_version = "1">(b, s)
        }}""")
    rng = np.random.default_rng(0)
    for name, shape in {"w1": (16, 3, 4, 4), "w2": (8, 16, 1, 1)}.items():
        model.graph.initializer.append(
            numpy_helper.from_array((rng.standard_normal(shape) / 5).astype(np.float32), name)
        )
    return model


def test_a_detector_that_ends_in_efficient_nms_is_audited_and_cast():
    audit = trtlab.audit(detector(), **QUIET)
    assert audit.status == "passed" and kinds(audit) == [("plugin", "nms")] and "classic" in audit.findings[0].advice
    fixed = trtlab.fix(detector(), precision="fp16", **QUIET)
    assert fixed.status == "passed" and types_at(fixed.model, "nms") == types_at(detector(), "nms")
    assert set(fixed.audit.nodes[fixed.audit.nodes.op == "Conv"].ran_as) == {"fp16"}
    assert 1e-5 < max(fixed.audit.errors.values()) < 1e-2


def test_a_detector_with_other_settings_or_weights_fails():
    assert trtlab.audit(detector(overlap=0.2), against=detector(), **QUIET).status == "failed"
    changed = detector()
    weight = changed.graph.initializer[-1]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.1), weight.name))
    assert trtlab.audit(changed, against=detector(), **QUIET).status == "failed"


@pytest.mark.parametrize("box_coding", [0, 1])
def test_efficient_nms_selects_what_onnxs_own_op_does(box_coding):
    rng = np.random.default_rng(box_coding)
    boxes, scores = rng.random((2, 60, 4), np.float32), rng.random((2, 60, 3), np.float32)
    count, corners, best, classes = efficient_nms(
        boxes, scores, score_threshold=0.4, iou_threshold=0.3, max_output_boxes=200, box_coding=box_coding
    )
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        nms (float[2, 60, 4] b, float[2, 3, 60] s) => (int64[n, 3] y)
        <int64 most = {{60}}, float i = {{0.3}}, float t = {{0.4}}>
        {{ y = NonMaxSuppression<center_point_box = {box_coding}>(b, s, most, i, t) }}""")
    (chosen,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"b": boxes, "s": scores.swapaxes(1, 2).copy()}
    )
    for image, (found,) in enumerate(count):
        wanted = sorted(
            ((scores[image, box, label], label, box) for at, label, box in chosen if at == image), reverse=True
        )
        assert list(zip(best[image, :found], classes[image, :found], strict=True)) == [own[:2] for own in wanted]
        first = boxes[image, wanted[0][2]]
        np.testing.assert_allclose(
            corners[image, 0], [*first[:2] - first[2:] / 2, *first[:2] + first[2:] / 2] if box_coding else first
        )
        assert not best[image, found:].any()


def test_efficient_nms_decodes_anchors_and_skips_the_background():
    anchors, deltas = np.array([[[10, 10, 4, 2], [10, 10, 4, 2]]], np.float32), np.zeros((1, 2, 4), np.float32)
    deltas[0, 0] = 0.5, 0, np.log(2), 0
    scores = np.array([[[9, 2, -9], [9, -9, 1]]], np.float32)
    settings = {
        "box_coding": 1,
        "score_activation": 1,
        "background_class": 0,
        "score_threshold": 0.5,
        "iou_threshold": 0.4,
    }
    count, boxes, best, classes = efficient_nms(deltas, scores, anchors, max_output_boxes=3, **settings)
    np.testing.assert_allclose(boxes[0], [[8, 9, 16, 11], [8, 9, 12, 11], [0, 0, 0, 0]])
    np.testing.assert_allclose(best[0], [0.8808, 0.7311, 0], atol=1e-4)
    assert (count.tolist(), classes.tolist()) == ([[2]], [[1, 2, 0]])
    assert efficient_nms(deltas, scores, anchors, class_agnostic=1, **settings)[0].tolist() == [[1]]


def test_the_deformable_convolution_is_onnxs_own_with_its_inputs_in_another_order():
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 4, 6, 5), "offset": (2, 24, 3, 5), "mask": (2, 12, 3, 5), "w": (6, 2, 3, 2), "b": (6,)}
    feed = {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    node = helper.make_node(
        "DeformConv",
        ["x", "w", "offset", "b", "mask"],
        ["y"],
        strides=[2, 1],
        pads=[1, 1, 1, 1],
        dilations=[1, 2],
        group=2,
        offset_group=2,
    )
    (expected,) = onnx.reference.ReferenceEvaluator(node).run(None, feed)
    actual = modulated_deform_conv(
        *feed.values(), stride=[2, 1], padding=[1, 1], dilation=[1, 2], group=2, deformable_group=2
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_plugin_that_classic_tensorrt_has_built_is_cut_out_only_for_the_evaluation():
    graph = node_graph(detector().graph)
    assert graph.named["nms"].role is Role.SELECTING_PLUGIN
    plugins = Plugins(graph, Survey(), [], "tensorrt", has_libraries=False)
    network = Network([], [Layer("CONVOLUTION", (), (), {}, "stem"), Layer("PLUGIN_V3", (), (), {}, "nms")], [], [])
    assert not plugins.absent and plugins.built_into(network) == {"nms"}
    assert [finding.node for finding in plugins.warnings()] == ["nms"]


def test_a_report_holds_no_value_from_a_references_exception(tmp_path):
    def telling(x, beta):
        raise ValueError(f"bad {7.654321}")

    audit = trtlab.audit(around(), references={"MySwish": telling}, **QUIET)
    assert "7.654321" in repr(audit)
    assert "654321" not in audit.report(tmp_path / "r.html").read_text() + audit.junit(tmp_path / "r.xml").read_text()
