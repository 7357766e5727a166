"""Each layer's meaning, on plain data and against values worked out by hand from TensorRT's documentation."""

import math
import weakref

import numpy as np
import onnx
import pytest

import trtlab
from trtlab.core.dtypes import TENSORRT_DTYPES
from trtlab.core.network import Layer, Network, TensorInfo
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import COMPUTING, MOVING, Arguments, LayerError, Undefined

RNG = np.random.default_rng(0)
NONE = np.zeros(0)
ROW = [[[[1.0, 2.0, 3.0, 4.0, 5.0]]]]
WINDOW = {"stride_nd": [1, 2], "pre_padding": [0, 0], "post_padding": [0, 0], "padding_mode": "EXPLICIT_ROUND_DOWN"}
POOL = WINDOW | {"type": "AVERAGE", "window_size_nd": [1, 2], "average_count_excludes_padding": True, "blend_factor": 0}
CONV = WINDOW | {"kernel_size_nd": [1, 2], "num_output_maps": 1, "num_groups": 1, "dilation_nd": [1, 1]}
CONV |= {"kernel": np.array([1.0, 10.0]), "bias": NONE}
SLICE = {"start": [-2], "shape": [7], "stride": [1], "axes": None}
RESIZE = {"resize_mode": "LINEAR", "shape": [4], "scales": None, "nearest_rounding": "FLOOR", "cubic_coeff": -0.75}
RESIZE |= {"coordinate_transformation": "ASYMMETRIC", "selector_for_single_pixel": "FORMULA", "exclude_outside": 0}
SHUFFLE = {"first_transpose": [1, 0], "second_transpose": [0], "reshape_dims": [-1], "zero_is_placeholder": True}
GATHER = {"mode": "DEFAULT", "axis": 1, "num_elementwise_dims": 0}
GRID = {"interpolation_mode": "LINEAR", "sample_mode": "FILL", "align_corners": True}
ATTENTION = {"query_form": None, "key_value_form": None, "causal_kind": "UPPER_LEFT", "norm_op": "SOFTMAX"}
SQUARE = [[1.0, 2.0], [3.0, 4.0]]

# The layer's type, its inputs, its settings, and what it gives. Integers out mean an int32 output.
CASES = [
    ("ACTIVATION", [[-2.0, 3.0]], {"type": "LEAKY_RELU", "alpha": 0.1, "beta": 0}, [-0.2, 3.0]),
    ("ACTIVATION", [[0.0]], {"type": "SOFTPLUS", "alpha": 3, "beta": 2}, [3 * math.log(2)]),
    ("ACTIVATION", [[0.0]], {"type": "CLIP", "alpha": 2, "beta": 1}, [2.0]),
    ("UNARY", [[0.5, 1.5, 2.5, -2.5]], {"op": "ROUND"}, [0.0, 2.0, 2.0, -2.0]),
    ("ELEMENTWISE", [[-7, 7], [2, -2]], {"op": "DIV"}, [-3, -3]),
    ("ELEMENTWISE", [[-7, 7], [2, -2]], {"op": "FLOOR_DIV"}, [-4, -4]),
    ("PARAMETRIC_RELU", [[-2.0, 2.0], [0.5]], {}, [-1.0, 2.0]),
    (
        "SCALE",
        [[[1.0, 2.0]]],
        {"mode": "CHANNEL", "channel_axis": 1, "scale": np.array([2, 3]), "shift": np.array([1, 1]), "power": NONE},
        [[3.0, 7.0]],
    ),
    ("SELECT", [[True, False], [1.0], [8.0, 9.0]], {}, [1.0, 9.0]),
    ("CAST", [[-2.7, 2.7]], {}, [-2, 2]),
    ("IDENTITY", [[1.5]], {}, [1.5]),
    ("POOLING", [ROW], POOL, [[[[1.5, 3.5]]]]),
    (
        "POOLING",
        [ROW],
        POOL | {"padding_mode": "EXPLICIT_ROUND_UP", "average_count_excludes_padding": False},
        [[[[1.5, 3.5, 5.0]]]],
    ),
    (
        "POOLING",
        [ROW],
        POOL | {"padding_mode": "SAME_LOWER", "average_count_excludes_padding": False},
        [[[[0.5, 2.5, 4.5]]]],
    ),
    ("POOLING", [-np.array(ROW)], POOL | {"type": "MAX", "padding_mode": "SAME_UPPER"}, [[[[-1.0, -3.0, -5.0]]]]),
    ("CONVOLUTION", [ROW], CONV | {"bias": np.array([0.5])}, [[[[21.5, 43.5]]]]),
    ("CONVOLUTION", [ROW], CONV | {"dilation_nd": [1, 2], "pre_padding": [0, 1]}, [[[[20.0, 42.0]]]]),
    ("DECONVOLUTION", [[[[[1.0, 2.0]]]]], CONV | {"pre_padding": [0, 1]}, [[[[10.0, 2.0, 20.0]]]]),
    ("LRN", [[[[[2.0]], [[4.0]]]]], {"window_size": 3, "alpha": 3.0, "beta": 1.0, "k": 0.0}, [[[[0.1]], [[0.2]]]]),
    *(
        ("SLICE", [[1, 2, 3]], SLICE | {"mode": mode}, values)
        for mode, values in {
            "WRAP": [2, 3, 1, 2, 3, 1, 2],
            "CLAMP": [1, 1, 1, 2, 3, 3, 3],
            "REFLECT": [3, 2, 1, 2, 3, 2, 1],
            "FILL": [0, 0, 1, 2, 3, 0, 0],
        }.items()
    ),
    ("PADDING", [SQUARE], {"pre_padding_nd": [0, 1], "post_padding_nd": [-1, 0]}, [[0.0, 1.0, 2.0]]),
    ("RESIZE", [[0.0, 4.0]], RESIZE, [0.0, 2.0, 4.0, 4.0]),
    ("RESIZE", [[0.0, 4.0]], RESIZE | {"coordinate_transformation": "HALF_PIXEL"}, [0.0, 1.0, 3.0, 4.0]),
    ("RESIZE", [[0.0, 3.0]], RESIZE | {"coordinate_transformation": "ALIGN_CORNERS"}, [0.0, 1.0, 2.0, 3.0]),
    ("RESIZE", [[0.0, 4.0]], RESIZE | {"resize_mode": "NEAREST", "nearest_rounding": "HALF_UP"}, [0.0, 4.0, 4.0, 4.0]),
    ("GRID_SAMPLE", [[[SQUARE]], [[[[0.0, -1.0], [2.0, 1.0]]]]], GRID, [[[[1.5, 2.0]]]]),
    ("SHUFFLE", [SQUARE], SHUFFLE, [1.0, 3.0, 2.0, 4.0]),
    ("SQUEEZE", [[[1.0, 2.0]], [0]], {}, [1.0, 2.0]),
    ("UNSQUEEZE", [[1.0, 2.0], [-1]], {}, [[1.0], [2.0]]),
    ("CONCATENATION", [[[1.0]], [[2.0, 3.0]]], {"axis": 1}, [[1.0, 2.0, 3.0]]),
    ("SHAPE", [ROW], {}, [1, 1, 1, 5]),
    ("CONSTANT", [], {"weights": np.array([1.0, 2.0]), "shape": [2, 1]}, [[1.0], [2.0]]),
    ("FILL", [], {"operation": "LINSPACE", "shape": [3], "alpha": 1.0, "beta": 0.5}, [1.0, 1.5, 2.0]),
    ("GATHER", [SQUARE, [2]], GATHER, [[0.0], [0.0]]),
    ("GATHER", [SQUARE, [-1]], GATHER, [[2.0], [4.0]]),
    ("GATHER", [SQUARE, [[1], [0]]], GATHER | {"mode": "ELEMENT"}, [[2.0], [3.0]]),
    ("GATHER", [SQUARE, [[1, 0]]], GATHER | {"mode": "ND"}, [3.0]),
    ("SCATTER", [SQUARE, [[1], [0]], [[8.0], [9.0]]], {"mode": "ELEMENT", "axis": 1}, [[1.0, 8.0], [9.0, 4.0]]),
    ("ONE_HOT", [[-1, 0], [5.0, 7.0], 2], {"axis": 1}, [[5.0, 7.0], [7.0, 5.0]]),
    ("NON_ZERO", [[[0.0, 2.0], [3.0, 0.0]]], {}, [[0, 1], [1, 0]]),
    ("REVERSE_SEQUENCE", [SQUARE, [2, 1]], {"batch_axis": 0, "sequence_axis": 1}, [[2.0, 1.0], [3.0, 4.0]]),
    ("MATRIX_MULTIPLY", [SQUARE, [1.0, 10.0]], {"op0": "TRANSPOSE", "op1": "VECTOR"}, [31.0, 42.0]),
    ("EINSUM", [SQUARE], {"equation": "ii"}, 5.0),
    ("REDUCE", [SQUARE], {"op": "AVG", "axes": 0b01, "keep_dims": False}, [2.0, 3.0]),
    ("SOFTMAX", [[[0.0], [math.log(3)]]], {"axes": 0b01}, [[0.25], [0.75]]),
    ("RAGGED_SOFTMAX", [[[1.0, 1.0, 9.0]], [[2]]], {}, [[0.5, 0.5, 0.0]]),
    ("TOPK", [[1.0, 3.0, 3.0]], {"op": "MAX", "k": 2, "axes": 1}, ([3.0, 3.0], [1, 2])),
    ("CUMULATIVE", [[1.0, 2.0, 4.0], 0], {"exclusive": True, "reverse": True}, [6.0, 4.0, 0.0]),
    ("NORMALIZATION", [[[1.0, 5.0]], [[3.0]], [[1.0]]], {"axes": 0b10, "epsilon": 5.0, "num_groups": 1}, [[-1.0, 3.0]]),
    ("QUANTIZE", [[1.0, 3.0, 5.0], 2.0], {"axis": 0}, [0, 2, 2]),
    ("DEQUANTIZE", [[[1, 2]], [2.0, 3.0]], {"axis": 1}, [[2.0, 6.0]]),
    (
        "ATTENTION_OUTPUT",
        [[[[[0.0], [0.0]]]], [[[[1.0], [2.0]]]], [[[[2.0], [4.0]]]], None, None, None],
        ATTENTION,
        [[[[2.0], [3.0]]]],
    ),
    (
        "ROTARY_EMBEDDING",
        [[[[[1.0, 2.0]]]], [[[0.0]]], [[[1.0]]]],
        {"interleaved": False, "rotary_embedding_dim": 0},
        [[[[-2.0, 1.0]]]],
    ),
    ("KV_CACHE_UPDATE", [[[[[1.0], [2.0]]]], [[[[9.0]]]], [1]], {"update_form": None}, [[[[1.0], [9.0]]]]),
    (
        "NMS",
        [[[[0.0, 0, 1, 1], [0, 0, 1, 0.9]]], [[[0.5], [0.6]]], 5, 0.5],
        {"bounding_box_format": "CORNER_PAIRS", "topk_box_limit": 9},
        ([[0, 0, 1]], 1),
    ),
    ("ASSERTION", [[True]], {"message": ""}, ()),
]
REFUSED = [
    ("ELEMENTWISE", [[1.0, 2.0], [1.0, 2.0, 3.0]], {"op": "SUM"}, LayerError),
    ("MATRIX_MULTIPLY", [SQUARE, [1.0]], {"op0": "NONE", "op1": "VECTOR"}, LayerError),
    ("EINSUM", [SQUARE, [1.0, 2.0, 3.0]], {"equation": "...j,j"}, LayerError),
    ("SHUFFLE", [SQUARE], SHUFFLE | {"reshape_dims": [3]}, LayerError),
    ("SQUEEZE", [SQUARE, [0]], {}, LayerError),
    ("CONCATENATION", [SQUARE, [[1.0]]], {"axis": 1}, LayerError),
    ("SLICE", [[1, 2, 3]], SLICE | {"mode": "STRICT_BOUNDS"}, LayerError),
    ("CONVOLUTION", [ROW], CONV | {"num_output_maps": 2}, LayerError),
    ("REVERSE_SEQUENCE", [SQUARE, [2, 1, 1]], {"batch_axis": 0, "sequence_axis": 1}, LayerError),
    ("ASSERTION", [[False]], {"message": ""}, LayerError),
    ("SCATTER", [[0.0], [0, 0], [1.0, 2.0]], {"mode": "ELEMENT", "axis": 0}, Undefined),
    ("ELEMENTWISE", [[1], [0]], {"op": "DIV"}, Undefined),
    ("ELEMENTWISE", [[math.nan], [0.0]], {"op": "MAX"}, Undefined),
    ("RESIZE", [[math.inf, 4.0]], RESIZE, Undefined),
    ("ATTENTION_OUTPUT", [[[[[1.0]]]], [[[[1.0], [math.nan]]]], [[[[2.0], [4.0]]]], *[None] * 3], ATTENTION, Undefined),
]


def apply(layer_type, inputs, settings, dtype=np.float32):
    arrays = [None if values is None else np.array(values) for values in inputs]
    return (COMPUTING | MOVING)[layer_type](Arguments(arrays, settings, np.dtype(dtype)))


@pytest.mark.parametrize(("layer_type", "inputs", "settings", "expected"), CASES)
def test_a_layer_gives_the_documented_values(layer_type, inputs, settings, expected):
    wanted = [np.array(values) for values in (expected if isinstance(expected, tuple) else [expected])]
    results = apply(layer_type, inputs, settings, np.int32 if wanted and wanted[0].dtype.kind == "i" else np.float32)
    for result, values in zip(results if isinstance(results, tuple) else [results], wanted, strict=True):
        assert np.shape(result) == values.shape
        np.testing.assert_allclose(result, values, atol=1e-12)


def test_every_layer_type_has_a_case():
    assert {case[0] for case in CASES} | {"DYNAMIC_QUANTIZE"} == {*COMPUTING, *MOVING}


@pytest.mark.parametrize(("layer_type", "inputs", "settings", "error"), REFUSED)
def test_what_is_an_error_or_undefined_is_told_apart(layer_type, inputs, settings, error):
    with pytest.raises(error):
        apply(layer_type, inputs, settings)


def chain(length, dtype=np.float32):
    """Negates its input `length` times, and adds the first negation to the last."""
    tensors = [TensorInfo(f"t{index}", np.dtype(dtype), (4,)) for index in range(length + 2)]
    layers = [Layer("UNARY", (index,), (index + 1,), {"op": "NEG"}) for index in range(length)]
    layers.append(Layer("ELEMENTWISE", (length, 1), (length + 1,), {"op": "SUM"}))
    return Network(tensors, layers, [0], [length + 1])


def test_the_observer_sees_every_layer_and_tensors_go_after_their_last_use():
    seen, most_alive = [], []

    def observer(layer, outputs):
        seen.append(weakref.ref(outputs[0]))
        most_alive.append(sum(reference() is not None for reference in seen))

    (result,) = evaluate(chain(51), {"t0": np.ones(4, np.float32)}, observer=observer)
    assert (result.tolist(), len(seen)) == ([-2] * 4, 52)
    assert max(most_alive) <= 3


def test_each_tensor_is_rounded_to_its_type():
    feed = {"t0": np.full(4, 60000, np.float16)}
    assert np.isinf(evaluate(chain(1, np.float16), feed)[0]).all()
    assert evaluate(chain(1, np.float16), feed, rounding=False)[0].tolist() == [-120000] * 4


@pytest.mark.parametrize(
    ("op", "keywords"),
    [
        ("Conv", {"input_shape": (2, 6, 201, 150), "kernel_shape": [3, 3], "group": 2, "pads": [1, 0, 2, 1]}),
        ("MatMul", {"tensors": {"A": RNG.random((3, 700), np.float32), "B": RNG.random((700, 1601), np.float32)}}),
    ],
)
def test_a_product_that_is_computed_in_blocks_agrees_with_the_reference(op, keywords):
    assert trtlab.check(op, depth="convert", **keywords).status == "passed"


def test_a_layer_keeps_its_source_node():
    graph = "g (float[2, 3] x) => (float[2, 3] y) {[first] a = Relu(x) [mask] b = Trilu(a) [last] y = Neg(b)}"
    layers = trtlab.check(onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)).layers
    origins = [layer["origin"] for layer in layers]
    assert (origins[0], set(origins[1:-1]), origins[-1]) == ("first", {"mask"}, "last")


@pytest.mark.parametrize(
    ("stored", "scale_type", "overall", "steps", "scales"),
    [
        ("FP4", "FP8", [np.array(0.25)], [6, -1.5, 0, 0], [8, 0]),  # 12 / 6 = 2, which is 8 quarters
        ("FP8", "E8M0", [], [384, -96, 0, 0], [2**-5, 2**-127]),  # 12 / 448 lies between 2^-6 and 2^-5
    ],
)
def test_dynamic_quantisation_scales_each_block_by_its_peak(stored, scale_type, overall, steps, scales):
    settings = {"axis": 0, "block_size": 2, "scale_type": scale_type}
    with np.errstate(all="ignore"):
        actual = COMPUTING["DYNAMIC_QUANTIZE"](
            Arguments([np.array([12.0, -3, 0, 0]), *overall], settings, TENSORRT_DTYPES[stored])
        )
    assert [values.tolist() for values in actual] == [steps, scales]
