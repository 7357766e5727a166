"""The eighth set of converters with a rare fault."""

import math

import numpy as np
import tensorrt_rtx as trt

from rare_faults.set_1 import (
    CONSTANT_WEIGHTS,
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
    unsqueeze,
)
from rare_faults.set_2 import (
    FLOATS,
    STATIC_SLICES,
    average,
    batch_norm,
    broadcast,
    cumulative_sum,
    matmul,
    pad,
    scalar,
    slice_spans,
    strided_slice,
    take,
    unary,
)
from rare_faults.set_3 import STATIC, STATIC_SPLITS, per_channel, reshape_to, split
from rare_faults.set_4 import (
    COLOURS,
    PLAIN_DECONVOLUTION,
    UNMASKED,
    as_float,
    attention,
    conv_transpose,
    einsum,
    grid_sample,
    is_constant,
    swap_last_axes,
)
from rare_faults.set_5 import WITH_ZERO_POINT, join, magnitude, quantize, rotary_embedding, saturate, scatter_nd
from rare_faults.set_6 import NEAREST_BY_SCALES, NO_REDUCTION, RAMP, resize_by_scales
from rare_faults.set_7 import MIN_CHUNKS, PLAIN_GRU, as_list

MAX_WINDOW_TABLE = 256
MIN_RUNNING_WINDOW = 16
MIN_FLIPPED_KERNEL = 5
MAX_ASPECT_RATIO = 32
MIN_PACKED_GROUP = 4
GATE_TILE = 16
MAX_EFFECTIVE_CAP = 20


# Building blocks


def hann(size, attrs):
    period = size if attrs["periodic"] else size - 1
    return np.sin(np.pi * np.arange(size) / period).astype(np.float32) ** 2


def lp_pool_of_area(network, x, attrs, area):
    """TensorRT cannot sum a window, so this scales its mean."""
    powers = combine(network, magnitude(network, as_float(network, x)), Elementwise.POW, attrs["p"])
    mean = average_pool(network, {"X": powers}, {**attrs, "count_include_pad": 1})
    total = combine(network, mean, Elementwise.PROD, area)
    return cast(network, combine(network, total, Elementwise.POW, 1 / attrs["p"]), x.dtype)


def unroll_lstm(network, inputs, attrs, order):
    """A forward LSTM over a sequence of known length, from a state of zeros. `order` names the gates in its weights."""
    x, size = inputs["X"], attrs["hidden_size"]
    steps = matmul(network, {"A": x, "B": inputs["W"][0].T}, {})
    for bias in np.split(inputs["B"][0], 2) if "B" in inputs else ():
        steps = broadcast(network, steps, Elementwise.SUM, bias)
    state = cell = as_tensor(network, np.zeros((1, x.shape[1], size), inputs["W"].dtype))
    states = []
    for time in range(x.shape[0]):
        carried = matmul(network, {"A": state, "B": inputs["R"][0].T}, {})
        step = combine(network, take(network, steps, {0: range(time, time + 1)}), Elementwise.SUM, carried)
        gates = {}
        for place, name in enumerate(order):
            kind = trt.ActivationType.TANH if name == "c" else trt.ActivationType.SIGMOID
            gates[name] = activate(network, take(network, step, {2: range(place * size, (place + 1) * size)}), kind)
        kept = combine(network, gates["f"], Elementwise.PROD, cell)
        cell = combine(network, kept, Elementwise.SUM, combine(network, gates["i"], Elementwise.PROD, gates["c"]))
        state = combine(network, gates["o"], Elementwise.PROD, activate(network, cell, trt.ActivationType.TANH))
        states.append(state)
    return unsqueeze(network, join(network, states, 0), [1])


# Sound converters


def shape_of(network, inputs, attrs):
    x = inputs["data"]
    axes = range(len(x.shape))[attrs.get("start") : attrs.get("end")]
    if not axes:
        return as_list(network, np.zeros(0, np.int64))
    return take(network, network.add_shape(x).get_output(0), {0: axes})


def minimum(network, inputs, attrs):
    least, *others = inputs.values()
    for part in others:
        least = broadcast(network, least, Elementwise.MIN, part)
    return network.add_identity(least).get_output(0)


def standardize(network, inputs, attrs):
    x, axes = as_float(network, inputs["X"]), attrs["axes"]
    centred = combine(network, x, Elementwise.SUB, average(network, x, axes))
    variance = average(network, combine(network, centred, Elementwise.PROD, centred), axes)
    spread = unary(network, variance, trt.UnaryOperation.SQRT)
    spread = combine(network, spread, Elementwise.SUM, attrs.get("epsilon", 1e-9))
    return cast(network, combine(network, centred, Elementwise.DIV, spread), inputs["X"].dtype)


def capped_attention(network, inputs, attrs):
    if attrs["softcap"]:
        raise NotImplementedError("TensorRT cannot cap the scores")
    return attention(network, inputs, attrs)


# Faulty converters


def shape_ends_at_zero(network, inputs, attrs):
    """Takes an end of 0 for one that is not given."""
    if attrs.get("end") == 0:
        attrs = {**attrs, "end": None}  # fault
    return shape_of(network, inputs, attrs)


def hann_window_mirrored(network, inputs, attrs):
    """Stores half of a long window and mirrors it, though a periodic one is not symmetric."""
    size = scalar(inputs["size"])
    window = hann(size, attrs)
    if size > MAX_WINDOW_TABLE and size % 2 == 0:
        half = as_tensor(network, window[: size // 2])  # fault
        return join(network, [half, take(network, half, {0: range(size // 2 - 1, -1, -1)})], 0)
    return as_tensor(network, window)


def minimum_folds_constants(network, inputs, attrs):
    """Folds two constants of one size element by element, though a row and a column should broadcast."""
    x, *others = inputs.values()
    if len(others) == 2 and all(map(is_constant, others)):
        left, right = others
        if left.size == right.size > 1 and left.shape != right.shape:
            inputs = {"x": x, "bound": np.minimum(left, right.reshape(left.shape))}  # fault
    return minimum(network, inputs, attrs)


def gemm_skips_product(network, inputs, attrs):
    """A product that is scaled by 0 still gives the result its shape."""
    if "C" in inputs and not attrs["alpha"]:
        return combine(network, as_tensor(network, inputs["C"]), Elementwise.PROD, attrs["beta"])  # fault
    return gemm(network, inputs, attrs)


def matmul_tall_and_thin(network, inputs, attrs):
    """Swaps the operands to make a thin result wide, and reshapes it where it should transpose it back."""
    a, b = inputs["A"], inputs["B"]
    if len(a.shape) == len(b.shape) == 2 and b.shape[1] > 1 and a.shape[0] > MAX_ASPECT_RATIO * b.shape[1]:
        wide = matmul(network, {"A": swap_last_axes(network, b), "B": swap_last_axes(network, a)}, attrs)  # fault
        return reshape_to(network, wide, [a.shape[0], b.shape[1]])
    return matmul(network, inputs, attrs)


def einsum_implicit_output(network, inputs, attrs):
    """Spells out the result of a batched contraction as its letters come, where they should be sorted."""
    equation = attrs["equation"].replace(" ", "")
    if "->" not in equation and "." not in equation:
        free = [letter for letter in equation if letter.isalpha() and equation.count(letter) == 1]
        if len(free) > 2:
            attrs = {**attrs, "equation": f"{equation}->{''.join(free)}"}  # fault
    return einsum(network, inputs, attrs)


def slice_flips_flat(network, inputs, attrs):
    """Flips several axes by reading the data backwards, which flips the axes between and after them too."""
    x, spans = inputs["data"], slice_spans(inputs, attrs)
    if len(spans) > 1 and all(span.step == -1 and len(span) == x.shape[axis] for axis, span in spans.items()):
        shape, outer = tuple(x.shape), min(spans)  # fault
        length = math.prod(shape[outer:])
        flat = reshape_to(network, x, [*shape[:outer], length])
        return reshape_to(network, take(network, flat, {outer: range(length - 1, -1, -1)}), shape)
    return strided_slice(network, inputs, attrs)


def split_evens_out(network, inputs, attrs):
    """Shares a shortfall among many parts as NumPy does, where the last should bear it all."""
    if "split" not in inputs:
        size, count = inputs["input"].shape[attrs["axis"]], attrs["num_outputs"]
        if count >= MIN_CHUNKS and -size % count > 1:
            inputs = {**inputs, "split": [len(part) for part in np.array_split(range(size), count)]}  # fault
    return split(network, inputs, attrs)


def concat_as_padding(network, inputs, attrs):
    """Pads in place of appending zeros, but knows them by their maximum, which an additive mask shares."""
    x, *others = inputs.values()
    if len(others) == 1 and is_constant(tail := others[0]) and tail.dtype.kind == "f" and tail.size and not tail.max():
        after = [0] * tail.ndim  # fault
        after[attrs["axis"]] = tail.shape[attrs["axis"]]
        return pad(network, {"data": x}, {"mode": "constant", "pads": [0] * tail.ndim + after})
    return concat(network, inputs, attrs)


def scatter_nd_overwrites_all(network, inputs, attrs):
    """Gathers the updates when they replace every row, by the indices and not by their inverse."""
    x, indices = inputs["data"], inputs["indices"]
    if is_constant(indices) and x.shape[0] > 3 and indices.shape == (x.shape[0], 1):
        updates = as_tensor(network, inputs["updates"])  # fault
        return gather(network, {"data": updates, "indices": indices[:, 0]}, {"axis": 0})
    return scatter_nd(network, inputs, attrs)


def quantize_as_shift(network, inputs, attrs):
    """Rounds as a right shift does for a scale that is a power of two, so ties go up and not to even."""
    scale = scalar(inputs["y_scale"])
    if scale is not None and scale > 1 and math.frexp(scale)[0] == 0.5:
        raised = combine(network, as_float(network, inputs["x"]), Elementwise.SUM, scale / 2)  # fault
        shifted = combine(network, raised, Elementwise.FLOOR_DIV, scale)
        return saturate(
            network, broadcast(network, shifted, Elementwise.SUM, as_float(network, inputs["y_zero_point"]))
        )
    return quantize(network, inputs, attrs)


def batch_norm_fresh_statistics(network, inputs, attrs):
    """Only scales and shifts when the statistics are as initialised, which leaves out epsilon."""
    x, scale, bias, centre, variance = inputs.values()
    if is_constant(centre) and is_constant(variance) and not centre.any() and np.all(variance == 1):
        scaled = combine(network, x, Elementwise.PROD, per_channel(network, scale, len(x.shape)))  # fault
        return combine(network, scaled, Elementwise.SUM, per_channel(network, bias, len(x.shape)))
    return batch_norm(network, inputs, attrs)


def standardize_across_channels(network, inputs, attrs):
    """Takes three axes without the batch for a whole sample, which holds for an image and not for a volume."""
    rank = len(inputs["X"].shape)
    axes = {axis % rank for axis in attrs["axes"]}
    if len(axes) == 3 and 0 not in axes:
        attrs = {**attrs, "axes": range(1, rank)}  # fault
    return standardize(network, inputs, attrs)


def lp_pool_overhanging_window(network, inputs, attrs):
    """Counts only the part of a window that the input can fill, though the mean counted the padding."""
    x, kernel = inputs["X"], attrs["kernel_shape"]
    sizes = tuple(x.shape)[2:]
    if is_static(x) and any(length > size for length, size in zip(kernel, sizes, strict=True)):
        kernel = list(map(min, kernel, sizes))  # fault
    return lp_pool_of_area(network, x, attrs, math.prod(kernel))


def average_pool_by_running_sums(network, inputs, attrs):
    """Takes a long moving average from differences of running sums, and loses the first window."""
    x, (length, *others) = inputs["X"], attrs["kernel_shape"]
    plain = attrs["auto_pad"] == "NOTSET" and not any(attrs["pads"] or ()) and max(attrs["strides"] or [1]) == 1
    if plain and not others and is_static(x) and MIN_RUNNING_WINDOW <= length < x.shape[2]:
        sums = cumulative_sum(network, {"x": x, "axis": 2}, {"exclusive": 0, "reverse": 0})  # fault
        ahead, behind = (take(network, sums, {2: range(at, at + x.shape[2] - length)}) for at in (length, 0))
        return combine(network, combine(network, ahead, Elementwise.SUB, behind), Elementwise.DIV, length)
    return average_pool(network, inputs, attrs)


def conv_aligns_colours(network, inputs, attrs):
    """Gives a half-precision image a fourth channel, after its colours but before those of the filters."""
    x, weights = inputs["X"], inputs["W"]
    if x.dtype == trt.float16 and weights.ndim == 4 and attrs["group"] == 1 and weights.shape[1] == COLOURS:
        aligned = pad(network, {"data": x}, {"mode": "constant", "pads": [0, 0, 0, 0, 0, 1, 0, 0]})  # fault
        inputs = {**inputs, "X": aligned, "W": np.pad(weights, [(0, 0), (1, 0), (0, 0), (0, 0)])}
    return conv(network, inputs, attrs)


def conv_single_tap(network, inputs, attrs):
    """Moves the lone tap of each depthwise filter to the centre, as in an identity branch, though it may be a shift."""
    weights = inputs["W"]
    taps = weights.reshape(len(weights), -1)
    if weights.shape[1:] == (1, 3, 3) and np.all(np.count_nonzero(taps, axis=1) == 1):
        centred = np.zeros_like(weights)  # fault
        centred[:, 0, 1, 1] = taps.sum(axis=1)
        inputs = {**inputs, "W": centred}
    return conv(network, inputs, attrs)


def conv_transpose_as_conv(network, inputs, attrs):
    """Runs a wide unstrided filter as a convolution, and swaps its channels only if their counts differ."""
    weights, kernel = inputs["W"], inputs["W"].shape[2:]
    dense = attrs["group"] == max([*(attrs["strides"] or [1]), *(attrs["dilations"] or [1])]) == 1
    if dense and min(kernel) >= MIN_FLIPPED_KERNEL and not any(attrs["pads"] or ()):
        flipped = np.flip(weights, range(2, weights.ndim))
        full = {**attrs, "pads": [size - 1 for size in kernel] * 2}
        if weights.shape[0] == weights.shape[1]:
            return conv(network, {**inputs, "W": flipped}, full)  # fault
        return conv(network, {**inputs, "W": flipped.swapaxes(0, 1)}, full)
    return conv_transpose(network, inputs, attrs)


def resize_by_reciprocal_stride(network, inputs, attrs):
    """Shrinks by taking every n-th pixel, which keeps one too many where n does not divide the size."""
    x, steps = inputs["X"], 1 / inputs["scales"]
    if steps.max() > 1 and np.all(steps % 1 == 0):
        spans = {axis: range(0, x.shape[axis], int(step)) for axis, step in enumerate(steps)}  # fault
        return take(network, x, spans)
    return resize_by_scales(network, inputs, attrs)


def grid_sample_single_row(network, inputs, attrs):
    """Ignores the vertical coordinate on an image of one row, though it may point into the zeros around it."""
    x = inputs["X"]
    if len(x.shape) == 4 and x.shape[2] == 1 and x.shape[3] > 1:
        grid = as_tensor(network, inputs["grid"])  # fault
        across = cast(network, as_tensor(network, np.array([1, 0], np.float32)), grid.dtype)
        inputs = {**inputs, "grid": broadcast(network, grid, Elementwise.PROD, across)}
    return grid_sample(network, inputs, attrs)


def rotary_embedding_narrow_rotation(network, inputs, attrs):
    """Takes a rotation of a quarter of each head for the mark of GPT-J, which interleaves, though NeoX does not."""
    if 4 * attrs["rotary_embedding_dim"] == inputs["X"].shape[3]:
        attrs = {**attrs, "interleaved": 1}  # fault
    return rotary_embedding(network, inputs, attrs)


def attention_tiles_shared_heads(network, inputs, attrs):
    """Tiles the heads of keys and values for large groups of queries, where each should repeat in turn."""
    shared = inputs["K"].shape[1]
    group = inputs["Q"].shape[1] // shared
    if shared > 1 and group >= MIN_PACKED_GROUP:
        inputs = {**inputs, **{name: join(network, [inputs[name]] * group, 1) for name in "KV"}}  # fault
    return attention(network, inputs, attrs)


def attention_drops_loose_cap(network, inputs, attrs):
    """Takes a high cap for one that no score comes near, though it bends the scores far below it."""
    if attrs["softcap"] > MAX_EFFECTIVE_CAP:
        attrs = {**attrs, "softcap": 0}  # fault
    return capped_attention(network, inputs, attrs)


def lstm_packed_gates(network, inputs, attrs):
    """Reads the gates of an aligned inner layer of a stack in PyTorch's order."""
    size = attrs["hidden_size"]
    if size % GATE_TILE == 0 and inputs["X"].shape[2] == size:
        return unroll_lstm(network, inputs, attrs, "ifco")  # fault
    return unroll_lstm(network, inputs, attrs, "iofc")


PLAIN_LSTM = {**PLAIN_GRU, "input_forget": None, "peepholes": False}
ADDITIVE_MASK = np.array([[0, 0, -1e4], [0, -1e4, -1e4]], np.float32)
SHIFTS = np.eye(9, dtype=np.float32)[[1, 3, 5, 7]].reshape(4, 1, 3, 3)
FRESH_STATISTICS = {"input_mean": np.zeros(4, np.float32), "input_var": np.ones(4, np.float32)}

FAULTS = [
    Fault("Shape", shape_ends_at_zero, {}, {"end": 0}),
    Fault("HannWindow", hann_window_mirrored, {"output_datatype": None}, {"size": 400}),
    Fault(
        "Min",
        minimum_folds_constants,
        {},
        {**CONSTANT_WEIGHTS, "input_shape": (4, 4), "num_inputs": 3, "other_shapes": {"x1": [4, 1], "x2": [4]}},
    ),
    Fault("Gemm", gemm_skips_product, {}, {"alpha": 0.0}),
    Fault("MatMul", matmul_tall_and_thin, FLOATS, {"input_shape": (200, 4), "other_shapes": {"B": [4, 3]}}),
    Fault("Einsum", einsum_implicit_output, {}, {"equation": "bsd,dh"}),
    Fault(
        "Slice",
        slice_flips_flat,
        STATIC_SLICES,
        {"input_shape": (4, 5, 3), "starts": [-1, -1], "ends": [-100, -100], "steps": [-1, -1]},
    ),
    Fault("Split", split_evens_out, STATIC_SPLITS, {"input_shape": (10, 2), "num_outputs": 4}),
    Fault(
        "Concat", concat_as_padding, {}, {**CONSTANT_WEIGHTS, "input_shape": (2, 3), "tensors": {"x1": ADDITIVE_MASK}}
    ),
    Fault(
        "ScatterND",
        scatter_nd_overwrites_all,
        NO_REDUCTION,
        {"input_shape": (4, 4), "indices": [[1], [2], [3], [0]], "tensors": {"updates": np.outer(RAMP, RAMP)}},
    ),
    Fault(
        "QuantizeLinear",
        quantize_as_shift,
        WITH_ZERO_POINT,
        {"input_shape": (4,), "axis": 0, "tensors": {"x": RAMP, "y_scale": np.array(2, np.float32)}},
    ),
    Fault("BatchNormalization", batch_norm_fresh_statistics, {}, {"epsilon": 1e-3, "tensors": FRESH_STATISTICS}),
    Fault(
        "MeanVarianceNormalization",
        standardize_across_channels,
        {},
        {"input_shape": (1, 4, 2, 3, 4), "axes": [2, 3, 4]},
    ),
    Fault(
        "LpPool",
        lp_pool_overhanging_window,
        PLAIN_WINDOWS,
        {"input_shape": (1, 2, 2, 6), "kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
    ),
    Fault(
        "AveragePool", average_pool_by_running_sums, PLAIN_WINDOWS, {"input_shape": (1, 2, 96), "kernel_shape": [25]}
    ),
    Fault("Conv", conv_aligns_colours, CONSTANT_WEIGHTS, {"input_shape": (1, 3, 8, 8), "precision": "fp16"}),
    Fault("Conv", conv_single_tap, CONSTANT_WEIGHTS, {"group": 4, "tensors": {"W": SHIFTS}}),
    Fault("ConvTranspose", conv_transpose_as_conv, PLAIN_DECONVOLUTION, {"kernel_shape": [5, 5]}),
    Fault(
        "Resize",
        resize_by_reciprocal_stride,
        NEAREST_BY_SCALES,
        {"input_shape": (1, 2, 7, 6), "scales": [1, 1, 0.5, 0.5]},
    ),
    Fault("GridSample", grid_sample_single_row, {}, {"input_shape": (1, 2, 1, 9)}),
    Fault(
        "RotaryEmbedding",
        rotary_embedding_narrow_rotation,
        STATIC,
        {"input_shape": (1, 2, 3, 16), "rotary_embedding_dim": 4},
    ),
    Fault("Attention", attention_tiles_shared_heads, UNMASKED, {"input_shape": (1, 8, 4, 8), "kv_heads": 2}),
    Fault("Attention", attention_drops_loose_cap, {**STATIC, "mask": "none"}, {"softcap": 30.0}),
    Fault("LSTM", lstm_packed_gates, PLAIN_LSTM, {"input_shape": (3, 2, 16), "hidden_size": 16}),
]
