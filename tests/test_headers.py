"""The edges that NvInfer.h defines or leaves undefined, on real networks, with the header's own values."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorrt_rtx as trt
from test_audit import audit, found
from test_models import model

import trtlab
from trtlab.core.endings import BeyondTheBindings
from trtlab.core.status import Stage
from trtlab.trt import build
from trtlab.trt.edition import load, tensorrt_dtype
from trtlab.trt.network import reader
from trtlab.trt.network.evaluator import evaluate
from trtlab.trt.network.semantics.base import LayerError, Undefined

SQUARE = np.float32([[1, 2], [3, 4]])


def evaluated(add, *arrays, dynamic=False):
    """`add` takes the network and an input for each array, and gives the last layer."""
    network, feed = load("rtx").new_network(), {f"x{place}": np.asarray(array) for place, array in enumerate(arrays)}
    inputs = [
        network.add_input(name, tensorrt_dtype(trt, array.dtype), [-1 if dynamic else size for size in array.shape])
        for name, array in feed.items()
    ]
    network.mark_output(add(network, *inputs).get_output(0))
    return evaluate(reader.read_network(trt, network), feed)[0].tolist()


def gathering(mode, **settings):
    return lambda network, x, indices: with_settings(
        network.add_gather_v2(x, indices, getattr(trt.GatherMode, mode)), settings
    )


def with_settings(layer, settings):
    for name, value in settings.items():
        setattr(layer, name, value)
    return layer


@pytest.mark.parametrize(
    ("add", "indices", "expected"),
    [
        (gathering("DEFAULT", axis=1), [2, -1, -3], [[0, 2, 0], [0, 4, 0]]),
        (gathering("DEFAULT", axis=1, num_elementwise_dims=1), [[2, -1], [0, 5]], [[0, 2], [3, 0]]),
        (gathering("ELEMENT", axis=0), [[2, -1]], [[0, 4]]),
        (gathering("ND"), [[0, 2], [-1, 0]], [0, 3]),
    ],
)
def test_a_gather_stores_zero_outside_and_counts_back_only_on_a_fixed_axis(add, indices, expected):
    assert evaluated(add, SQUARE, np.int32(indices)) == expected
    if np.ndim(expected) == 2:  # an ND gather needs a fixed last size
        with pytest.raises(Undefined, match="negative index"):
            evaluated(add, SQUARE, np.int32(indices), dynamic=True)


def test_a_converter_that_is_off_by_one_is_a_mismatch():
    def converter(network, inputs, attrs):
        indices = network.add_constant((2,), np.int32([1, 3])).get_output(0)
        return network.add_gather(inputs["data"], indices, 0).get_output(0)

    tensors = {"data": np.float32([5, 6, 7]), "indices": np.int64([1, 2])}
    result = trtlab.check("Gather", tensors=tensors, converter=converter, depth="convert")
    assert (result.status, result.outputs[0].tolist()) == ("mismatch", [6, 0])


@pytest.mark.parametrize(
    ("inputs", "node", "tensors"),
    [
        ("", "last = Constant<value = int64 {-1}>() [pick] y = Gather<axis = 1>(x, last)", None),
        (", int64[2] at", "[pick] y = Gather<axis = 1>(x, at)", {"at": np.int64([-1, 0])}),
        ("", "at = Constant<value = int64[1, 2] {0, -2}>() [pick] y = GatherND(x, at)", None),
    ],
)
def test_a_negative_index_on_a_dynamic_axis_is_a_finding_with_a_cure(inputs, node, tensors):
    graph = model(f"g (float[2, t, 3] x{inputs}) => (float y) {{ {node} }}")
    result = audit(graph, tensors=tensors)
    assert (result.status, found(result)) == ("unchecked", [("unchecked", "pick")])
    assert "negative index" in result.findings[0].message and "fix` rewrites" in result.findings[0].advice
    fixed = trtlab.fix(graph, tensors=tensors, progress=False)
    assert (fixed.status, fixed.audit.errors) == ("passed", {"y": 0})


@pytest.mark.parametrize(("block_shape", "expected"), [((1, 4), [1, 1, 1, 1, 2, 2]), ((-1, 3), [1, 1, 1, 2, 2, 2])])
def test_the_last_block_may_be_short(block_shape, expected):
    def add(network, x, scale):
        return with_settings(network.add_dequantize(x, scale, trt.float32), {"block_shape": block_shape})

    assert evaluated(add, np.ones((1, 6), np.int8), np.float32([[1, 2]])) == [expected]


def looping(count, reverse):
    def add(network, x):
        loop, trips = network.add_loop(), network.add_constant((), np.int32([count])).get_output(0)
        loop.add_trip_limit(trips, trt.TripLimit.COUNT)
        stacked = loop.add_loop_output(loop.add_iterator(x, 0, reverse).get_output(0), trt.LoopOutput.CONCATENATE, 0)
        stacked.set_input(1, trips)
        return stacked

    return add


def max_of_pairs(network, x):
    layer = network.add_pooling_nd(x, trt.PoolingType.MAX, (1, 2))
    settings = {"stride_nd": (1, 2), "post_padding": (0, 2)}
    return with_settings(layer, settings)


@pytest.mark.parametrize(
    ("add", "x", "expected"),
    [
        (looping(2, reverse=True), np.float32([10, 20, 30]), [20, 10]),
        (looping(4, reverse=False), np.float32([10, 20, 30]), [10, 20, 30, 0]),
        (lambda net, x: net.add_reduce(x, trt.ReduceOperation.AVG, 2, False), np.zeros((2, 0), np.int32), [0, 0]),
        (max_of_pairs, np.float32([[[[1, 2, 3, 4]]]]), [[[[2, 4, -np.inf]]]]),
    ],
)
def test_a_defined_edge(add, x, expected):
    assert evaluated(add, x) == expected


def top_k(network, x, k):
    layer = network.add_topk(x, trt.TopKOperation.MAX, 1, 2)
    layer.set_input(1, k)
    return layer


@pytest.mark.parametrize(
    ("add", "arrays", "error"),
    [
        (lambda net, x, scale: net.add_quantize(x, scale, trt.int8), [SQUARE, np.float32(-2)], Undefined),
        (lambda net, x, scale: net.add_quantize(x, scale, trt.int8), [SQUARE, np.float32(0)], Undefined),
        (top_k, [np.zeros((1, 4000), np.float32), np.int32(3841)], LayerError),
        (
            lambda net, *own: net.add_nms(*own),
            [np.ones((1, 2, 4), np.float32), np.ones((1, 2, 1), np.float32), np.int32(2)],
            Undefined,
        ),
    ],
)
def test_an_edge_with_no_result(add, arrays, error):
    with pytest.raises(error):
        evaluated(add, *arrays)


def test_a_setting_that_nothing_evaluates_leaves_a_case_unchecked(monkeypatch):
    def add(network, x):
        return with_settings(network.add_unary(x, trt.UnaryOperation.NEG), {"metadata": "changes the result"})

    assert evaluated(add, SQUARE) == (-SQUARE).tolist()
    monkeypatch.setitem(reader._AT_DEFAULT, "metadata", "")  # num_ranks can't be set on any layer that builds here
    with pytest.raises(Undefined, match="metadata on a UNARY layer"):
        evaluated(add, SQUARE)


def test_an_empty_shape_input_is_refused_by_the_builder():
    result = trtlab.check("Reshape", input_shape=[1, 1], shape=[], other_inputs="runtime")
    assert result.status == "build_failed" and "shape input tensor" in result.message


def test_a_shape_beyond_int32_is_unchecked_where_the_bindings_take_no_more():
    def set_shape_input(name, *ranges):  # as pybind11 refuses a list for a vector<int32_t>
        if np.abs(ranges).max() >= 2**31:
            raise TypeError("incompatible function arguments")

    builder = SimpleNamespace(create_optimization_profile=lambda: SimpleNamespace(set_shape_input=set_shape_input))
    assert build._profile(builder, {"ends": build.InputRange(None, [[2**31 - 1]] * 3)})
    with pytest.raises(BeyondTheBindings, match="int32") as ending:
        build._profile(builder, {"ends": build.InputRange(None, [[2**63 - 1]] * 3)})
    assert ending.value.verdict(Stage.BUILDING).status == "unchecked"
