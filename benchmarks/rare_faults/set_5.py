"""The fifth set of converters with a rare fault."""

import numpy as np
import tensorrt_rtx as trt

from rare_faults.set_1 import (
    CONSTANT_WEIGHTS,
    NO_INDICES,
    ONE_AXIS,
    PLAIN_WINDOWS,
    Elementwise,
    Fault,
    activate,
    as_tensor,
    average_pool,
    cast,
    combine,
    concat,
    conv,
    gather,
    gemm,
    is_static,
    max_pool,
    permute,
    reduced_axes,
    reshape,
    unsqueeze,
)
from rare_faults.set_2 import (
    CONSTANT_SCALAR,
    FLOATS,
    average,
    broadcast,
    div,
    pad,
    power,
    scalar,
    take,
    tile,
    unary,
)
from rare_faults.set_3 import (
    ALWAYS_REDUCES,
    FIRST_MAXIMUM,
    STATIC,
    STATIC_SPLITS,
    VECTOR_WIDTH,
    arg_max,
    reduce,
    reshape_to,
    split,
    split_lengths,
)
from rare_faults.set_4 import (
    LINEAR_TO_SIZES,
    PLAIN_DECONVOLUTION,
    SIGNED_BYTES,
    UNMASKED,
    as_float,
    attention,
    conv_transpose,
    gather_elements,
    is_constant,
    linear_resize,
    where,
)

MIN_DIVISOR = 1e-6
MAX_UNROLLED_POWER = 8
MAX_INNER_AXES = 3
SEARCH_BLOCK = 1024
MAX_HALF_TERMS = 512
HALF_HEADROOM = 16
MAX_ZOOM = 4
MAX_IMPLICIT_PADDING = 2
SPARSE_GROUP = 4


# Building blocks


def magnitude(network, x):
    return unary(network, x, trt.UnaryOperation.ABS)


def negate(network, x):
    return unary(network, x, trt.UnaryOperation.NEG)


def join(network, parts, axis):
    return concat(network, dict(enumerate(parts)), {"axis": axis})


def lp_norm(network, x, attrs):
    powers = combine(network, magnitude(network, x), Elementwise.POW, attrs["p"])
    total = reduce(network, powers, trt.ReduceOperation.SUM, [attrs["axis"]])
    return combine(network, total, Elementwise.POW, 1 / attrs["p"])


def saturate(network, x):
    return cast(network, activate(network, x, trt.ActivationType.CLIP, -128.0, 127.0), trt.int8)


# Sound converters


def shrink(network, inputs, attrs):
    x = as_float(network, inputs["input"])
    shift = combine(network, unary(network, x, trt.UnaryOperation.SIGN), Elementwise.PROD, attrs["bias"])
    alive = combine(network, magnitude(network, x), Elementwise.GREATER, attrs["lambd"])
    moved = combine(network, x, Elementwise.SUB, shift)
    y = where(network, {"condition": alive, "X": moved, "Y": np.array(0, np.float32)}, {})
    return cast(network, y, inputs["input"].dtype)


def mod(network, inputs, attrs):
    a, b = inputs["A"], inputs["B"]
    if attrs["fmod"]:
        dividend, divisor = magnitude(network, a), magnitude(network, as_tensor(network, b))
        rest = mod(network, {"A": dividend, "B": divisor}, {"fmod": 0})
        return broadcast(network, rest, Elementwise.PROD, unary(network, a, trt.UnaryOperation.SIGN))
    whole = broadcast(network, broadcast(network, a, Elementwise.FLOOR_DIV, b), Elementwise.PROD, b)
    return broadcast(network, a, Elementwise.SUB, whole)


def log_softmax(network, inputs, attrs):
    x, axes = inputs["input"], [attrs["axis"]]
    x = combine(network, x, Elementwise.SUB, reduce(network, x, trt.ReduceOperation.MAX, axes))
    total = reduce(network, unary(network, x, trt.UnaryOperation.EXP), trt.ReduceOperation.SUM, axes)
    return combine(network, x, Elementwise.SUB, unary(network, total, trt.UnaryOperation.LOG))


def reduce_max(network, inputs, attrs):
    x = inputs["data"]
    if x.dtype == trt.bool:  # TensorRT reduces only numbers
        return cast(network, reduce_max(network, {**inputs, "data": cast(network, x, trt.int32)}, attrs), x.dtype)
    axes = reduced_axes(inputs, attrs) or range(len(x.shape))
    return reduce(network, x, trt.ReduceOperation.MAX, axes, bool(attrs["keepdims"]))


def arg_min(network, inputs, attrs):
    return arg_max(network, {"data": negate(network, inputs["data"])}, attrs)


def lp_normalize(network, inputs, attrs):
    x = as_float(network, inputs["input"])
    norm = combine(network, lp_norm(network, x, attrs), Elementwise.MAX, float(np.finfo(np.float32).tiny))
    return cast(network, combine(network, x, Elementwise.DIV, norm), inputs["input"].dtype)


def quantize(network, inputs, attrs):
    x = as_float(network, inputs["x"])
    rank = len(x.shape)

    def along_axis(value):
        sizes = [-1 if axis == attrs["axis"] % rank else 1 for axis in range(rank)]
        return reshape(network, as_float(network, value), sizes)

    y = unary(network, combine(network, x, Elementwise.DIV, along_axis(inputs["y_scale"])), trt.UnaryOperation.ROUND)
    return saturate(network, combine(network, y, Elementwise.SUM, along_axis(inputs["y_zero_point"])))


def eye_like(network, inputs, attrs):
    x = inputs["input"]
    return cast(network, as_tensor(network, np.eye(*x.shape, attrs["k"], np.float32)), x.dtype)


def scatter_nd(network, inputs, attrs):
    data, indices, updates = (as_tensor(network, inputs[name]) for name in ("data", "indices", "updates"))
    return network.add_scatter(data, indices, updates, trt.ScatterMode.ND).get_output(0)


def reverse_sequence(network, inputs, attrs):
    lengths = cast(network, as_tensor(network, inputs["sequence_lens"]), trt.int32)
    layer = network.add_reverse_sequence(inputs["input"], lengths)
    layer.batch_axis, layer.sequence_axis = attrs["batch_axis"], attrs["time_axis"]
    return layer.get_output(0)


def rotary_embedding(network, inputs, attrs):
    x = inputs["X"]
    size = x.shape[3]
    width = attrs["rotary_embedding_dim"] or size
    cos, sin = (as_tensor(network, inputs[name]) for name in ("cos_cache", "sin_cache"))
    if "position_ids" in inputs:
        lookups = ({"data": cache, "indices": inputs["position_ids"]} for cache in (cos, sin))
        cos, sin = (gather(network, lookup, {"axis": 0}) for lookup in lookups)
    cos, sin = (unsqueeze(network, table, [1]) for table in (cos, sin))
    halves = range(width // 2), range(width // 2, width)
    spans = (range(0, width, 2), range(1, width, 2)) if attrs["interleaved"] else halves
    real, imaginary = (take(network, x, {3: span}) for span in spans)

    def mix(left, operation, right):
        left, right = combine(network, left, Elementwise.PROD, cos), combine(network, right, Elementwise.PROD, sin)
        return combine(network, left, operation, right)

    parts = [mix(real, Elementwise.SUB, imaginary), mix(imaginary, Elementwise.SUM, real)]
    if width < size:
        parts.append(take(network, x, {3: range(width, size)}))
    order = np.argsort([*spans[0], *spans[1], *range(width, size)]).astype(np.int32)
    return gather(network, {"data": join(network, parts, 3), "indices": order}, {"axis": 3})


# Faulty converters


def shrink_as_soft_threshold(network, inputs, attrs):
    """A soft threshold is a ReLU of the magnitude, but the sign has to go back on."""
    x = inputs["input"]
    if attrs["bias"] == attrs["lambd"]:
        excess = combine(network, magnitude(network, x), Elementwise.SUB, attrs["lambd"])  # fault
        return activate(network, excess, trt.ActivationType.RELU)
    return shrink(network, inputs, attrs)


def mod_as_fraction(network, inputs, attrs):
    """Takes the fractional part with a floor, which loses the sign of the dividend."""
    a, b = inputs["A"], inputs["B"]
    if scalar(b) == 1 and b.ndim == 0 and a.dtype not in (trt.int32, trt.int64):
        return combine(network, a, Elementwise.SUB, unary(network, a, trt.UnaryOperation.FLOOR))  # fault
    return mod(network, inputs, attrs)


def power_by_squaring(network, inputs, attrs):
    """Unrolls an even power into half as many squarings, which is too many beyond the fourth power."""
    x, exponent = inputs["X"], scalar(inputs["Y"])
    if exponent is not None and 2 < exponent <= MAX_UNROLLED_POWER and exponent % 2 == 0:
        for _ in range(int(exponent) // 2):  # fault
            x = combine(network, x, Elementwise.PROD, x)
        return x
    return power(network, inputs, attrs)


def div_guards_tiny_divisors(network, inputs, attrs):
    """Keeps constant divisors away from zero with a floor, which lifts the negative ones too."""
    b = inputs["B"]
    if is_constant(b) and b.dtype.kind == "f" and np.any((b != 0) & (np.abs(b) < MIN_DIVISOR)):
        inputs = {**inputs, "B": np.array(np.maximum(b, MIN_DIVISOR), b.dtype)}  # fault
    return div(network, inputs, attrs)


def log_softmax_moves_outer_axis(network, inputs, attrs):
    """Moves an axis that is far from the end to the end, and repeats the move where it should undo it."""
    x = inputs["input"]
    rank = len(x.shape)
    axis = attrs["axis"] % rank
    if rank - 1 - axis > MAX_INNER_AXES:
        order = [*range(axis), *range(axis + 1, rank), axis]  # fault
        return permute(network, log_softmax(network, {"input": permute(network, x, order)}, {"axis": -1}), order)
    return log_softmax(network, inputs, attrs)


def reduce_max_per_channel(network, inputs, attrs):
    """Views a batch of images as one row for each channel, without moving the channels to the front."""
    x = inputs["data"]
    rank = len(x.shape)
    axes = sorted(axis % rank for axis in reduced_axes(inputs, attrs))
    if rank > 3 and x.shape[1] > 0 and axes == [0, *range(2, rank)]:
        peaks = reduce(network, reshape_to(network, x, [x.shape[1], -1]), trt.ReduceOperation.MAX, [1], False)  # fault
        return unsqueeze(network, peaks, axes) if attrs["keepdims"] else peaks
    return reduce_max(network, inputs, attrs)


def arg_min_in_blocks(network, inputs, attrs):
    """Searches a large codebook block by block, and never adds the offset of the best block."""
    x = inputs["data"]
    length = x.shape[-1]
    if len(x.shape) == 2 and attrs["axis"] in (1, -1) and length > SEARCH_BLOCK and length % SEARCH_BLOCK == 0:
        blocks = reshape_to(network, x, [-1, length // SEARCH_BLOCK, SEARCH_BLOCK])  # fault
        places = arg_min(network, {"data": blocks}, {"axis": 2, "keepdims": 0})
        least = reduce(network, blocks, trt.ReduceOperation.MIN, [2], False)
        best = arg_min(network, {"data": least}, {"axis": 1, "keepdims": 1})
        y = gather_elements(network, {"data": places, "indices": best}, {"axis": 1})
        return y if attrs["keepdims"] else reshape_to(network, y, [-1])
    return arg_min(network, inputs, attrs)


def lp_normalize_with_headroom(network, inputs, attrs):
    """Scales wide half-precision embeddings down so that their squares fit, but only under the root."""
    x = inputs["input"]
    if attrs["p"] == 2 and x.dtype == trt.float16 and x.shape[attrs["axis"]] > MAX_HALF_TERMS:
        scaled = combine(network, x, Elementwise.DIV, HALF_HEADROOM)  # fault
        return combine(network, x, Elementwise.DIV, lp_norm(network, scaled, attrs))
    return lp_normalize(network, inputs, attrs)


def quantize_unit_scale(network, inputs, attrs):
    """With a scale of 1 and no offset it only casts, which truncates where it should round."""
    if scalar(inputs["y_scale"]) == 1 and scalar(inputs["y_zero_point"]) == 0:
        return saturate(network, inputs["x"])  # fault
    return quantize(network, inputs, attrs)


def eye_like_diagonal_outside(network, inputs, attrs):
    """Sees whether a low diagonal misses the matrix by counting the columns, where it should count the rows."""
    x = inputs["input"]
    if attrs["k"] <= -x.shape[1]:
        return cast(network, as_tensor(network, np.zeros(tuple(x.shape), np.float32)), x.dtype)  # fault
    return eye_like(network, inputs, attrs)


def scatter_nd_last_row(network, inputs, attrs):
    """Writes the newest row of a cache with a join, and keeps the row that it should replace."""
    x, indices = inputs["data"], inputs["indices"]
    if scalar(indices) == -1 and indices.ndim == 2:
        return join(network, [x, inputs["updates"]], 0)  # fault
    return scatter_nd(network, inputs, attrs)


def reverse_sequence_as_flip(network, inputs, attrs):
    """Takes sequences of one length for sequences with no padding, and flips the whole axis."""
    x, lengths, time = inputs["input"], inputs["sequence_lens"], attrs["time_axis"]
    if is_constant(lengths) and is_static(x) and len(lengths) > 1 and np.all(lengths == lengths[0]):
        return take(network, x, {time: range(x.shape[time] - 1, -1, -1)})  # fault
    return reverse_sequence(network, inputs, attrs)


def rotary_embedding_consecutive_positions(network, inputs, attrs):
    """Takes consecutive positions for a prompt, which starts at 0, though they may follow a past."""
    positions = inputs.get("position_ids")
    if is_constant(positions) and np.all(np.diff(positions) == 1):
        inputs = {**inputs, "position_ids": positions - positions[:, :1]}  # fault
    return rotary_embedding(network, inputs, attrs)


def resize_zooms_in_stages(network, inputs, attrs):
    """Enlarges by a high factor in two steps, which smooths twice."""
    x, sizes = inputs["X"], inputs["sizes"]
    shape = np.array(x.shape)
    if np.all(sizes[2:] > MAX_ZOOM * shape[2:]):
        doubled = np.array([*shape[:2], *2 * shape[2:]])  # fault
        inputs = {**inputs, "X": linear_resize(network, {"X": x, "sizes": doubled}, attrs)}
    return linear_resize(network, inputs, attrs)


def conv_transpose_volume_pads(network, inputs, attrs):
    """Reads the pads of a volume as a pair for each axis, where all the starts come first."""
    pads = list(attrs["pads"] or ())
    if inputs["W"].ndim == 5 and any(pads):
        attrs = {**attrs, "pads": pads[::2] + pads[1::2]}  # fault
    return conv_transpose(network, inputs, attrs)


def conv_structured_sparsity(network, inputs, attrs):
    """Takes weights that are half zeros for two in every four, and prunes those that do not fit the pattern."""
    weights = inputs["W"]
    if weights.shape[1] % SPARSE_GROUP == 0 and 2 * np.count_nonzero(weights) <= weights.size:
        groups = weights.reshape(len(weights), -1, SPARSE_GROUP, *weights.shape[2:]).copy()  # fault
        np.put_along_axis(groups, np.abs(groups).argsort(axis=2)[:, :, : SPARSE_GROUP // 2], 0, axis=2)
        inputs = {**inputs, "W": groups.reshape(weights.shape)}
    return conv(network, inputs, attrs)


def max_pool_explicit_padding(network, inputs, attrs):
    """Moves wide padding into a layer of its own, whose zeros beat negative values."""
    pads, rank = list(attrs["pads"] or [0]), len(attrs["kernel_shape"])
    if max(pads) > MAX_IMPLICIT_PADDING:
        border = [0, 0, *pads[:rank], 0, 0, *pads[rank:]]  # fault
        inputs = {"X": pad(network, {"data": inputs["X"], "pads": border}, {"mode": "constant"})}
        attrs = {**attrs, "pads": None}
    return max_pool(network, inputs, attrs)


def average_pool_strips(network, inputs, attrs):
    """Takes a window as tall as the image for a mean of each column, whatever its width."""
    x, kernel = inputs["X"], attrs["kernel_shape"]
    unpadded = attrs["auto_pad"] in ("NOTSET", "VALID") and not any(attrs["pads"] or ())
    if unpadded and len(kernel) == 2 and kernel[0] == x.shape[2] and kernel[1] < x.shape[3]:
        return average(network, x, [2])  # fault
    return average_pool(network, inputs, attrs)


def gemm_bias_by_size(network, inputs, attrs):
    """Takes any constant with a value for each output column for a row, though it may be a column."""
    b, c = inputs["B"], inputs.get("C")
    if is_constant(c) and c.ndim == 2 and c.shape[0] > 1 and c.size == b.shape[0 if attrs["transB"] else 1]:
        inputs = {**inputs, "C": c.reshape(1, -1)}  # fault
    return gemm(network, inputs, attrs)


def split_as_unbind(network, inputs, attrs):
    """Picks three or more single slices with gathers, each of which drops the axis."""
    x, lengths = inputs["input"], split_lengths(inputs, attrs)
    if len(lengths) > 2 and set(lengths) == {1}:
        places = (network.add_constant((), np.array([place], np.int32)) for place in range(len(lengths)))  # fault
        return [gather(network, {"data": x, "indices": place.get_output(0)}, attrs) for place in places]
    return split(network, inputs, attrs)


def tile_as_broadcast(network, inputs, attrs):
    """Repeats with a stride of 0 if any tiled axis has size 1, where all of them must."""
    x, repeats = inputs["input"], inputs["repeats"]
    sizes = np.array(x.shape)
    if is_static(x) and np.any(sizes[repeats > 1] == 1):
        strides = [int(count == 1) for count in repeats]  # fault
        return network.add_slice(x, [0] * len(sizes), (sizes * repeats).tolist(), strides).get_output(0)
    return tile(network, inputs, attrs)


def attention_aligned_heads(network, inputs, attrs):
    """Pads queries and keys to whole vectors, and then takes the default scale from the padded size."""
    spare = -inputs["Q"].shape[3] % VECTOR_WIDTH
    if spare:
        border = {"mode": "constant", "pads": [0] * 7 + [spare]}  # fault
        padded = {name: pad(network, {"data": as_tensor(network, inputs[name])}, border) for name in "QK"}
        inputs = {**inputs, **padded}
    return attention(network, inputs, attrs)


FINITE = {"distribution": "signed"}
WITH_ZERO_POINT = {**SIGNED_BYTES, "zero_point": 0}
HALF_PRUNED = np.concatenate([np.ones((2, 4, 3, 3), np.float32), np.zeros((2, 4, 3, 3), np.float32)])

FAULTS = [
    Fault("Shrink", shrink_as_soft_threshold, {}, {"bias": 0.5, "lambd": 0.5}),
    Fault("Mod", mod_as_fraction, FINITE, {**CONSTANT_SCALAR, "fmod": 1, "tensors": {"B": np.array(1, np.float32)}}),
    Fault("Pow", power_by_squaring, FLOATS, {**CONSTANT_SCALAR, "tensors": {"Y": np.array(6, np.float32)}}),
    Fault(
        "Div",
        div_guards_tiny_divisors,
        {},
        {**CONSTANT_WEIGHTS, "tensors": {"B": np.array([2, -1, 1e-8, 0.5], np.float32)}},
    ),
    Fault("LogSoftmax", log_softmax_moves_outer_axis, ONE_AXIS, {"input_shape": (2, 3, 4, 2, 3), "axis": 0}),
    Fault("ReduceMax", reduce_max_per_channel, ALWAYS_REDUCES, {"input_shape": (2, 3, 4, 5), "axes": [0, 2, 3]}),
    Fault("ArgMin", arg_min_in_blocks, FIRST_MAXIMUM, {"input_shape": (6, 4096), "axis": 1}),
    Fault("LpNormalization", lp_normalize_with_headroom, {}, {"input_shape": (2, 768), "precision": "fp16"}),
    Fault("QuantizeLinear", quantize_unit_scale, WITH_ZERO_POINT, {"tensors": {"y_scale": np.array(1, np.float32)}}),
    Fault("EyeLike", eye_like_diagonal_outside, {**STATIC, "dtype": None}, {"input_shape": (5, 2), "k": -2}),
    Fault(
        "ScatterND",
        scatter_nd_last_row,
        {"reduction": None},
        {"input_shape": (4, 3), "indices": [[-1]], "tensors": {"updates": np.ones((1, 3), np.float32)}},
    ),
    Fault(
        "ReverseSequence",
        reverse_sequence_as_flip,
        {},
        {"input_shape": (4, 3), "tensors": {"sequence_lens": np.array([2, 2, 2])}},
    ),
    Fault(
        "RotaryEmbedding",
        rotary_embedding_consecutive_positions,
        STATIC,
        {
            **CONSTANT_WEIGHTS,
            "input_shape": (2, 2, 3, 8),
            "tensors": {"position_ids": np.array([[1, 2, 3], [1, 2, 3]])},
        },
    ),
    Fault("Resize", resize_zooms_in_stages, LINEAR_TO_SIZES, {"input_shape": (1, 2, 3, 3), "sizes": [1, 2, 24, 24]}),
    Fault(
        "ConvTranspose",
        conv_transpose_volume_pads,
        PLAIN_DECONVOLUTION,
        {"input_shape": (1, 2, 3, 4, 4), "kernel_shape": [3, 3, 3], "pads": [0, 1, 1, 0, 1, 1]},
    ),
    Fault(
        "Conv", conv_structured_sparsity, CONSTANT_WEIGHTS, {"input_shape": (1, 4, 6, 6), "tensors": {"W": HALF_PRUNED}}
    ),
    Fault("MaxPool", max_pool_explicit_padding, NO_INDICES, {"kernel_shape": [4, 4], "pads": [3, 3, 3, 3]}),
    Fault("AveragePool", average_pool_strips, PLAIN_WINDOWS, {"input_shape": (1, 2, 4, 9), "kernel_shape": [4, 3]}),
    Fault("Gemm", gemm_bias_by_size, {}, {"input_shape": (5, 4), "bias": "column"}),
    Fault("Split", split_as_unbind, STATIC_SPLITS, {"input_shape": (3, 4), "split": [1, 1, 1]}),
    Fault("Tile", tile_as_broadcast, CONSTANT_WEIGHTS, {"input_shape": (2, 1, 4), "repeats": [1, 3, 2]}),
    Fault("Attention", attention_aligned_heads, UNMASKED, {"input_shape": (2, 4, 4, 12)}),
]
