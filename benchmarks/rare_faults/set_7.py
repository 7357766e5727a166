"""The seventh set of converters with a rare fault."""

import math

import numpy as np
import tensorrt_rtx as trt

from rare_faults.set_1 import (
    CONSTANT_WEIGHTS,
    Elementwise,
    Fault,
    activate,
    as_tensor,
    cast,
    combine,
    conv,
    gather,
    gemm,
    is_static,
    permute,
    reduced_axes,
    squeeze,
    transpose,
    unsqueeze,
)
from rare_faults.set_2 import (
    FLOATS,
    ONE_OUTPUT,
    broadcast,
    global_average_pool,
    layer_norm,
    margins,
    matmul,
    pad,
    scalar,
    take,
)
from rare_faults.set_3 import ALWAYS_REDUCES, STATIC, STATIC_SPLITS, reduce, split, split_lengths
from rare_faults.set_4 import (
    LINEAR_TO_SIZES,
    SIGNED_BYTES,
    UNMASKED,
    as_float,
    attention,
    conv_transpose,
    dequantize,
    einsum,
    grid_sample,
    is_constant,
    linear_resize,
    mul,
    one_hot,
)
from rare_faults.set_5 import join, saturate
from rare_faults.set_6 import FORWARD_RNN, RAMP, scatter_elements, unroll_rnn

MAX_UNROLLED_STEPS = 24
MAX_BATCHED_PRODUCTS = 1024
MAX_REDUCED_AXES = 3
MIN_CHUNKS = 4


# Building blocks


def cycles(perm):
    """The sets of axes that a permutation moves among themselves."""
    found = []
    for axis in range(len(perm)):
        cycle = set()
        while axis not in cycle:
            cycle.add(axis)
            axis = perm[axis]
        if len(cycle) > 1 and cycle not in found:
            found.append(cycle)
    return found


def as_list(network, values):
    """A constant vector that may be empty, which TensorRT does not take from an empty array."""
    spare = as_tensor(network, np.append(values, np.zeros(1, values.dtype)))
    return take(network, spare, {0: range(len(values))})


# Sound converters


def greater_or_equal(network, inputs, attrs):
    above, level = (
        broadcast(network, inputs["A"], test, inputs["B"]) for test in (Elementwise.GREATER, Elementwise.EQUAL)
    )
    return combine(network, above, Elementwise.OR, level)


def constant_range(network, inputs, attrs):
    return as_list(network, np.arange(inputs["start"], inputs["limit"], inputs["delta"], inputs["start"].dtype))


def reduce_sum_square(network, inputs, attrs):
    x = inputs["data"]
    axes = reduced_axes(inputs, attrs) or range(len(x.shape))
    squares = combine(network, x, Elementwise.PROD, x)
    return reduce(network, squares, trt.ReduceOperation.SUM, axes, bool(attrs["keepdims"]))


def padded_conv_transpose(network, inputs, attrs):
    """TensorRT has no output padding, so the filter grows by as many taps of zero."""
    weights = inputs["W"]
    extra = attrs["output_padding"] or [0] * (weights.ndim - 2)
    return conv_transpose(network, {**inputs, "W": np.pad(weights, [(0, size) for size in (0, 0, *extra)])}, attrs)


def tensor_scatter(network, inputs, attrs):
    cache, update = inputs["past_cache"], inputs["update"]
    shape, axis = tuple(update.shape), attrs["axis"] % len(cache.shape)
    places = as_tensor(network, np.indices(shape, np.int32)[axis])
    if "write_indices" in inputs:
        starts = cast(network, as_tensor(network, inputs["write_indices"]), trt.int32)
        places = combine(network, places, Elementwise.SUM, unsqueeze(network, starts, range(1, len(shape))))
    if attrs["mode"] == "circular":
        laps = combine(network, places, Elementwise.FLOOR_DIV, cache.shape[axis])
        places = combine(network, places, Elementwise.SUB, combine(network, laps, Elementwise.PROD, cache.shape[axis]))
    return scatter_elements(network, {"data": cache, "indices": places, "updates": update}, attrs)


def gru(network, inputs, attrs):
    """A forward GRU over a sequence of known length, from a state of zeros."""
    x, size = inputs["X"], attrs["hidden_size"]
    weights, recurrent = np.split(inputs["W"][0], 3), np.split(inputs["R"][0], 3)
    biases = np.split(inputs["B"][0] if "B" in inputs else np.zeros(6 * size, inputs["W"].dtype), 6)

    def affine(value, matrix, bias):
        return broadcast(network, matmul(network, {"A": value, "B": matrix.T}, {}), Elementwise.SUM, bias)

    def gate(place, step, carried, kind):
        total = combine(network, affine(step, weights[place], biases[place]), Elementwise.SUM, carried)
        return activate(network, total, kind)

    state, states = as_tensor(network, np.zeros((1, x.shape[1], size), inputs["W"].dtype)), []
    for time in range(x.shape[0]):
        step = take(network, x, {0: range(time, time + 1)})
        keep, reset = (
            gate(place, step, affine(state, recurrent[place], biases[3 + place]), trt.ActivationType.SIGMOID)
            for place in range(2)
        )
        if attrs["linear_before_reset"]:
            carried = combine(network, reset, Elementwise.PROD, affine(state, recurrent[2], biases[5]))
        else:
            carried = affine(combine(network, reset, Elementwise.PROD, state), recurrent[2], biases[5])
        fresh = gate(2, step, carried, trt.ActivationType.TANH)
        kept = combine(network, keep, Elementwise.PROD, combine(network, state, Elementwise.SUB, fresh))
        state = combine(network, fresh, Elementwise.SUM, kept)
        states.append(state)
    return unsqueeze(network, join(network, states, 0), [1])


# Faulty converters


def pad_mirrors_whole_axis(network, inputs, attrs):
    """Joins a flipped copy where a reflection is as wide as it can be, and repeats the edge in it."""
    x, (before, after) = inputs["data"], margins(inputs, attrs)
    padded = np.flatnonzero(after)
    if attrs["mode"] == "reflect" and not any(before) and len(padded) == 1:
        axis = int(padded[0])
        if after[axis] == x.shape[axis] - 1 and is_static(x):
            return join(network, [x, take(network, x, {axis: range(after[axis], 0, -1)})], axis)  # fault
    return pad(network, inputs, attrs)


def greater_or_equal_of_bytes(network, inputs, attrs):
    """TensorRT cannot compare unsigned bytes, so it saturates them to signed ones, where it should widen them."""
    if inputs["A"].dtype == trt.uint8:
        signed = {name: saturate(network, as_float(network, x)) for name, x in inputs.items()}  # fault
        inputs = {name: as_float(network, x) for name, x in signed.items()}
    return greater_or_equal(network, inputs, attrs)


def mul_by_padding_mask(network, inputs, attrs):
    """Crops and pads where a mask of ones and zeros changes only once, and takes the padding to be at the end."""
    a, mask = inputs["A"], inputs["B"]
    row = is_constant(mask) and mask.ndim == 1 and is_static(a) and tuple(a.shape)[-1:] == mask.shape
    if row and set(mask.tolist()) == {0, 1} and np.count_nonzero(np.diff(mask)) == 1:
        kept = np.count_nonzero(mask)  # fault
        head = take(network, a, {len(a.shape) - 1: range(kept)})
        return pad(network, {"data": head, "pads": [0, len(mask) - kept], "axes": [-1]}, {"mode": "constant"})
    return mul(network, inputs, attrs)


def range_fractional_step(network, inputs, attrs):
    """Rounds the count of fractional steps to be safe from rounding errors, where a part of a step counts too."""
    start, limit, delta = (scalar(inputs[name]) for name in ("start", "limit", "delta"))
    if delta % 1:
        count = max(round((limit - start) / delta), 0)  # fault
        return as_list(network, (start + delta * np.arange(count)).astype(inputs["start"].dtype))
    return constant_range(network, inputs, attrs)


def one_hot_smoothed_labels(network, inputs, attrs):
    """Takes two fractions that add up to 1 for label smoothing, and shares the smaller among the other classes."""
    (off, on), depth = inputs["values"].tolist(), int(scalar(inputs["depth"]))
    if depth > 1 and 0 < off < on and math.isclose(off + on, 1, abs_tol=1e-3):
        inputs = {**inputs, "values": np.array([off / (depth - 1), on], inputs["values"].dtype)}  # fault
    return one_hot(network, inputs, attrs)


def dequantize_uniform_scales(network, inputs, attrs):
    """Takes channels with one scale for a tensor that is quantized as a whole, though their zero points may differ."""
    scale, zero = inputs["x_scale"], inputs.get("x_zero_point")
    if is_constant(scale) and is_constant(zero) and scale.size > 1 and np.ptp(scale) == 0:
        inputs = {**inputs, "x_scale": scale[:1], "x_zero_point": zero[:1]}  # fault
    return dequantize(network, inputs, attrs)


def transpose_cycle_by_cycle(network, inputs, attrs):
    """Moves each independent group of axes in a layer of its own, and feeds each layer the first input."""
    x, perm = inputs["data"], list(attrs["perm"] or ())
    groups = cycles(perm)
    if len(groups) > 1 and max(map(len, groups)) > 2:
        for group in groups:  # fault
            y = permute(network, x, [source if axis in group else axis for axis, source in enumerate(perm)])
        return y
    return transpose(network, inputs, attrs)


def split_as_chunks(network, inputs, attrs):
    """Takes equal parts and a remainder for even chunks, whose last is the shortest and never the longest."""
    *body, tail = split_lengths(inputs, attrs)
    if "split" in inputs and len(body) + 1 >= MIN_CHUNKS and len(set(body)) == 1 and tail != body[0]:
        inputs = {"input": inputs["input"]}  # fault
        attrs = {"axis": attrs["axis"], "num_outputs": len(body) + 1}
    return split(network, inputs, attrs)


def tensor_scatter_decoding_step(network, inputs, attrs):
    """Writes the single token of a decoding step at one place for the whole batch, as if all were equally long."""
    batch, length = inputs["update"].shape[0], inputs["update"].shape[attrs["axis"]]
    if "write_indices" in inputs and length == 1 and batch > 1:
        shared = {"data": as_tensor(network, inputs["write_indices"]), "indices": np.zeros(batch, np.int32)}  # fault
        inputs = {**inputs, "write_indices": gather(network, shared, {"axis": 0})}
    return tensor_scatter(network, inputs, attrs)


def reduce_sum_square_in_stages(network, inputs, attrs):
    """Reduces a long list of axes in two stages, and squares in both."""
    axes = sorted(axis % len(inputs["data"].shape) for axis in reduced_axes(inputs, attrs))
    if len(axes) > MAX_REDUCED_AXES:
        inner = reduce_sum_square(network, {**inputs, "axes": axes[-MAX_REDUCED_AXES:]}, attrs)  # fault
        inputs = {"data": inner, "axes": axes[:-MAX_REDUCED_AXES]}
    return reduce_sum_square(network, inputs, attrs)


def global_average_pool_text_line(network, inputs, attrs):
    """Averages a line of fixed height and unknown width one axis at a time, and only sums the unknown one."""
    x = inputs["X"]
    if len(x.shape) == 4 and x.shape[2] > 1 and x.shape[3] < 0:
        inputs = {"X": reduce(network, x, trt.ReduceOperation.SUM, [3])}  # fault
    return global_average_pool(network, inputs, attrs)


def layer_norm_matches_bias(network, inputs, attrs):
    """Brings a smaller bias to the shape of the scale by repeating it end to end, which broadcasts only rows."""
    scale, bias = inputs["Scale"], inputs.get("B")
    if is_constant(bias) and 1 < bias.size < math.prod(scale.shape):
        inputs = {**inputs, "B": np.resize(bias, tuple(scale.shape))}  # fault
    return layer_norm(network, inputs, attrs)


def einsum_unshared_letter(network, inputs, attrs):
    """Takes an axis that no other term names for one of size 1 and drops it, where it should sum over it."""
    equation, (name, x) = attrs["equation"].replace(" ", ""), next(iter(inputs.items()))
    if len(inputs) > 1 and "->" in equation and "." not in equation and is_static(x):
        lone = [axis for axis, letter in enumerate(equation.split(",")[0]) if equation.count(letter) == 1]
        if lone:
            corner = take(network, x, dict.fromkeys(lone, range(1)))  # fault
            inputs = {**inputs, name: squeeze(network, corner, lone)}
            attrs = {**attrs, "equation": "".join(sign for place, sign in enumerate(equation) if place not in lone)}
    return einsum(network, inputs, attrs)


def matmul_many_small_products(network, inputs, attrs):
    """Launches a great many products in two halves, and gives both the first half of the right operand."""
    a, b = inputs["A"], inputs["B"]
    if len(a.shape) == len(b.shape) == 3 and is_static(a) and a.shape[0] == b.shape[0] > MAX_BATCHED_PRODUCTS:
        count, b = a.shape[0], as_tensor(network, b)  # fault
        halves = [
            matmul(network, {"A": take(network, a, {0: span}), "B": take(network, b, {0: range(len(span))})}, attrs)
            for span in (range(count // 2), range(count // 2, count))
        ]
        return join(network, halves, 0)
    return matmul(network, inputs, attrs)


def gemm_attention_scale(network, inputs, attrs):
    """Shares the scale of attention scores between the operands so that they cannot overflow, and takes no root."""
    depth, alpha = inputs["A"].shape[0 if attrs["transA"] else 1], attrs["alpha"]
    if depth > 4 and math.isclose(alpha, depth**-0.5, rel_tol=1e-4):
        operands = {name: as_tensor(network, inputs[name]) for name in "AB"}  # fault
        scaled = {name: combine(network, x, Elementwise.PROD, alpha) for name, x in operands.items()}
        inputs, attrs = {**inputs, **scaled}, {**attrs, "alpha": 1.0}
    return gemm(network, inputs, attrs)


def conv_separable_filter(network, inputs, attrs):
    """Runs a lone square filter of rank 1 as a column and a row, and mixes the two up."""
    weights = inputs["W"]
    lone = weights.ndim == 4 and weights.shape[:2] == (1, 1) and weights.shape[2] == weights.shape[3] > 1
    plain = attrs["auto_pad"] == "NOTSET" and not (attrs["pads"] or attrs["strides"] or attrs["dilations"])
    if lone and plain and np.linalg.matrix_rank(weights[0, 0].astype(np.float32)) == 1:
        left, values, right = np.linalg.svd(weights[0, 0].astype(np.float32))  # fault
        row, column = (left[:, 0] * values[0]).astype(weights.dtype), right[0].astype(weights.dtype)
        rows = conv(network, {"X": inputs["X"], "W": row.reshape(1, 1, 1, -1)}, attrs)
        inputs = {**inputs, "X": rows, "W": column.reshape(1, 1, -1, 1)}
    return conv(network, inputs, attrs)


def conv_subsamples_first(network, inputs, attrs):
    """Skips the input that a wide dilation and a stride never read, and leaves the padding at its full size."""
    x, strides, dilations = inputs["X"], attrs["strides"] or [1], attrs["dilations"] or [1]
    factor = math.gcd(*strides, *dilations)
    if 1 < factor < max(dilations) and is_static(x) and attrs["auto_pad"] == "NOTSET":
        spans = {axis: range(0, x.shape[axis], factor) for axis in range(2, len(x.shape))}  # fault
        inputs = {**inputs, "X": take(network, x, spans)}
        attrs = {**attrs, **{name: [step // factor for step in attrs[name]] for name in ("strides", "dilations")}}
    return conv(network, inputs, attrs)


def conv_transpose_uneven_output_padding(network, inputs, attrs):
    """Hands output padding that differs by axis to a routine that counts the axes from the last."""
    extra = list(attrs["output_padding"] or ())
    if len(set(extra)) > 1:
        attrs = {**attrs, "output_padding": extra[::-1]}  # fault
    return padded_conv_transpose(network, inputs, attrs)


def resize_inserts_midpoints(network, inputs, attrs):
    """Takes sizes of one less than double for a point between each two, which holds only with aligned corners."""
    plane = np.array(inputs["X"].shape)[2:]
    if plane.min() > 1 and np.array_equal(inputs["sizes"][2:], 2 * plane - 1):
        attrs = {**attrs, "coordinate_transformation_mode": "align_corners"}  # fault
    return linear_resize(network, inputs, attrs)


def resize_ignores_antialias(network, inputs, attrs):
    """Needs no antialiasing to enlarge, but tells that from the area, though one axis may shrink."""
    if attrs.get("antialias"):
        if math.prod(inputs["sizes"]) < math.prod(inputs["X"].shape):
            raise NotImplementedError("TensorRT cannot antialias")
        attrs = {**attrs, "antialias": 0}  # fault
    return linear_resize(network, inputs, attrs)


def grid_sample_inner_grid(network, inputs, attrs):
    """Clamps where a constant grid stays inside the image, though points near the edge still blend with zeros."""
    grid = inputs["grid"]
    if is_constant(grid) and attrs["padding_mode"] == "zeros" and np.abs(grid).max() <= 1:
        attrs = {**attrs, "padding_mode": "border"}  # fault
    return grid_sample(network, inputs, attrs)


def attention_more_queries_than_keys(network, inputs, attrs):
    """Causal queries past the last key see all the keys, but it gives them the result of the last query before."""
    queries, count = inputs["Q"], inputs["K"].shape[2]
    if attrs["is_causal"] and queries.shape[2] > count:
        square = attention(network, {**inputs, "Q": take(network, queries, {2: range(count)})}, attrs)  # fault
        return pad(network, {"data": square, "pads": [0, queries.shape[2] - count], "axes": [2]}, {"mode": "edge"})
    return attention(network, inputs, attrs)


def rnn_in_segments(network, inputs, attrs):
    """Unrolls a long sequence in segments, and starts each from a state of zeros."""
    x, kind = inputs["X"], trt.ActivationType.TANH
    if x.shape[0] > MAX_UNROLLED_STEPS:
        times = range(x.shape[0])  # fault
        parts = (take(network, x, {0: times[start:][:MAX_UNROLLED_STEPS]}) for start in times[::MAX_UNROLLED_STEPS])
        return join(network, [unroll_rnn(network, {**inputs, "X": part}, attrs, kind) for part in parts], 0)
    return unroll_rnn(network, inputs, attrs, kind)


def gru_single_bias(network, inputs, attrs):
    """Takes a bias whose recurrent half is zero for the mark of a GRU that resets before its product."""
    if "B" in inputs and not inputs["B"][:, 3 * attrs["hidden_size"] :].any():
        attrs = {**attrs, "linear_before_reset": 0}  # fault
    return gru(network, inputs, attrs)


UNDILATED_DECONVOLUTION = {**CONSTANT_WEIGHTS, "auto_pad": None, "output_shape": None, "dilations": None}
TANH_RNN = {**FORWARD_RNN, "activations": None}
PLAIN_GRU = {**TANH_RNN, "clip": None}
PIXELS = np.array([130, 3, 200], np.uint8)
SOBEL = np.outer([1, 2, 1], [1, 0, -1]).astype(np.float32).reshape(1, 1, 3, 3)
INNER_GRID = np.linspace(-1, 1, 24, dtype=np.float32).reshape(1, 3, 4, 2)
INPUT_BIAS_ONLY = np.repeat(np.array([[0.5, 0]], np.float32), 12, axis=1)

FAULTS = [
    Fault(
        "Pad",
        pad_mirrors_whole_axis,
        CONSTANT_WEIGHTS,
        {"input_shape": (3, 6), "pads": [0, 0, 0, 5], "mode": "reflect"},
    ),
    Fault(
        "GreaterOrEqual",
        greater_or_equal_of_bytes,
        {},
        {"input_shape": (3,), "input_dtype": "uint8", "tensors": {"A": PIXELS, "B": np.roll(PIXELS, 1)}},
    ),
    Fault("Mul", mul_by_padding_mask, {}, {**CONSTANT_WEIGHTS, "tensors": {"B": np.array([0, 1, 1, 1], np.float32)}}),
    Fault("Range", range_fractional_step, CONSTANT_WEIGHTS, {"start": 0, "limit": 1, "delta": 0.3}),
    Fault("OneHot", one_hot_smoothed_labels, CONSTANT_WEIGHTS, {"values": [0.1, 0.9]}),
    Fault(
        "DequantizeLinear",
        dequantize_uniform_scales,
        SIGNED_BYTES,
        {
            "input_shape": (2, 3, 4),
            "tensors": {"x_scale": np.full(3, 0.5, np.float32), "x_zero_point": np.array([0, 3, -2], np.int8)},
        },
    ),
    Fault("Transpose", transpose_cycle_by_cycle, {}, {"input_shape": (2, 3, 4, 5, 6), "perm": [1, 0, 3, 4, 2]}),
    Fault("Split", split_as_chunks, STATIC_SPLITS, {"input_shape": (14, 2), "split": [3, 3, 3, 5]}),
    Fault(
        "TensorScatter",
        tensor_scatter_decoding_step,
        STATIC,
        {"other_shapes": {"update": [2, 2, 1, 4]}, "tensors": {"write_indices": np.array([1, 4])}},
    ),
    Fault(
        "ReduceSumSquare",
        reduce_sum_square_in_stages,
        ALWAYS_REDUCES,
        {"input_shape": (2, 3, 2, 2, 3), "axes": [1, 2, 3, 4]},
    ),
    Fault(
        "GlobalAveragePool",
        global_average_pool_text_line,
        {},
        {"input_shape": (1, 2, 4, 6), "dynamic": {"X": ((1, 2, 4, 3), (1, 2, 4, 6), (1, 2, 4, 9))}},
    ),
    Fault(
        "LayerNormalization",
        layer_norm_matches_bias,
        ONE_OUTPUT,
        {"input_shape": (2, 4, 3), "axis": 1, "tensors": {"B": RAMP.reshape(4, 1)}},
    ),
    Fault("Einsum", einsum_unshared_letter, {}, {"equation": "bij,jk->ik"}),
    Fault(
        "MatMul", matmul_many_small_products, FLOATS, {"input_shape": (1500, 2, 3), "other_shapes": {"B": [1500, 3, 2]}}
    ),
    Fault("Gemm", gemm_attention_scale, {}, {"input_shape": (3, 64), "alpha": 0.125}),
    Fault("Conv", conv_separable_filter, CONSTANT_WEIGHTS, {"input_shape": (1, 1, 6, 6), "tensors": {"W": SOBEL}}),
    Fault(
        "Conv",
        conv_subsamples_first,
        CONSTANT_WEIGHTS,
        {"input_shape": (1, 4, 12, 12), "strides": [2, 2], "dilations": [4, 4], "pads": [4, 4, 4, 4]},
    ),
    Fault(
        "ConvTranspose",
        conv_transpose_uneven_output_padding,
        UNDILATED_DECONVOLUTION,
        {"strides": [2, 2], "output_padding": [1, 0]},
    ),
    Fault("Resize", resize_inserts_midpoints, LINEAR_TO_SIZES, {"input_shape": (1, 2, 4, 6), "sizes": [1, 2, 7, 11]}),
    Fault(
        "Resize",
        resize_ignores_antialias,
        LINEAR_TO_SIZES,
        {"input_shape": (1, 2, 4, 6), "sizes": [1, 2, 12, 3], "antialias": 1},
    ),
    Fault(
        "GridSample",
        grid_sample_inner_grid,
        {},
        {**CONSTANT_WEIGHTS, "input_shape": (1, 2, 4, 6), "tensors": {"grid": INNER_GRID}},
    ),
    Fault(
        "Attention",
        attention_more_queries_than_keys,
        UNMASKED,
        {"input_shape": (2, 4, 6, 8), "is_causal": 1, "other_shapes": {"K": [2, 2, 3, 8], "V": [2, 2, 3, 8]}},
    ),
    Fault("RNN", rnn_in_segments, TANH_RNN, {"input_shape": (30, 2, 3)}),
    Fault(
        "GRU", gru_single_bias, PLAIN_GRU, {"linear_before_reset": 1, "bias": True, "tensors": {"B": INPUT_BIAS_ONLY}}
    ),
]
