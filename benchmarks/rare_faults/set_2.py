"""The second set of converters with a rare fault."""

import math

import numpy as np
import tensorrt_rtx as trt

from rare_faults.set_1 import (
    CONSTANT_WEIGHTS,
    NO_INDICES,
    Elementwise,
    Fault,
    activate,
    as_tensor,
    cast,
    combine,
    conv,
    integers,
    is_static,
    max_pool,
    permute,
    pool,
    reduced_axes,
    reshape,
    size_of,
    squeeze,
    unsqueeze,
)

WARP = 32
POOLING_TILE = 8
MAX_PLANE_AREA = 64 * 64
MAX_HEAP_SIZE = 16
SPLIT_DEPTH = 256
TRIANGLE_LENGTHS = range(16, 129)
PAD_MODES = {
    "constant": trt.SampleMode.FILL,
    "reflect": trt.SampleMode.REFLECT,
    "edge": trt.SampleMode.CLAMP,
    "wrap": trt.SampleMode.WRAP,
}


# Building blocks


def scalar(value):
    """The number in a constant of one element, or else None."""
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.item()
    return value if isinstance(value, int | float) else None


def given(inputs, attrs, name):
    """An input that was an attribute in old opsets."""
    return inputs[name] if name in inputs else attrs.get(name)


def with_rank(network, value, rank):
    x = as_tensor(network, value)
    if isinstance(value, np.ndarray) and value.ndim < rank:
        return as_tensor(network, value.reshape((1,) * (rank - value.ndim) + value.shape))
    return unsqueeze(network, x, range(rank - len(x.shape))) if len(x.shape) < rank else x


def broadcast(network, left, operation, right):
    rank = max(len(left.shape), len(right.shape))
    return combine(network, with_rank(network, left, rank), operation, with_rank(network, right, rank))


def unary(network, x, operation):
    return network.add_unary(x, operation).get_output(0)


def average(network, x, axes, keep=True):
    mask = sum({1 << (axis % len(x.shape)) for axis in axes})
    return network.add_reduce(x, trt.ReduceOperation.AVG, mask, keep).get_output(0)


def take(network, x, spans):
    """Slices a static tensor, given a range for some of its axes."""
    spans = [spans.get(axis, range(size)) for axis, size in enumerate(x.shape)]
    starts, steps = [span.start if span else 0 for span in spans], [span.step for span in spans]
    return network.add_slice(x, starts, [len(span) for span in spans], steps).get_output(0)


def resample(network, x, starts, operation, amounts, mode):
    """A slice layer that reads past the edges. Its sizes are those of x, combined with the amounts."""
    layer = network.add_slice(x, starts, [1] * len(starts), [1] * len(starts))
    layer.set_input(2, combine(network, network.add_shape(x).get_output(0), operation, integers(network, amounts)))
    layer.mode = mode
    return layer


def margins(inputs, attrs):
    """The padding before and after every axis."""
    rank, pads = len(inputs["data"].shape), [int(size) for size in given(inputs, attrs, "pads")]
    axes = inputs.get("axes", range(rank))
    before, after = [0] * rank, [0] * rank
    for place, axis in enumerate(axes):
        before[axis], after[axis] = pads[place], pads[place + len(axes)]
    return before, after


def slice_spans(inputs, attrs):
    """The range of each sliced axis, in the order given."""
    shape = tuple(inputs["data"].shape)
    starts, ends, axes, steps = (given(inputs, attrs, name) for name in ("starts", "ends", "axes", "steps"))
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    spans = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        spans[int(axis) % len(shape)] = range(size)[max(int(start), -size) : int(end) : int(step)]
    return spans


# Sound converters


def clip(network, inputs, attrs):
    x = inputs["input"]
    for name, operation in (("min", Elementwise.MAX), ("max", Elementwise.MIN)):
        if name in inputs:
            x = broadcast(network, x, operation, inputs[name])
        elif attrs.get(name) is not None:
            x = combine(network, x, operation, float(attrs[name]))
    return network.add_identity(x).get_output(0)


def selu(network, inputs, attrs):
    return activate(network, inputs["X"], trt.ActivationType.SELU, attrs["alpha"], attrs["gamma"])


def sub(network, inputs, attrs):
    return broadcast(network, inputs["A"], Elementwise.SUB, inputs["B"])


def div(network, inputs, attrs):
    return broadcast(network, inputs["A"], Elementwise.DIV, inputs["B"])


def power(network, inputs, attrs):
    return broadcast(network, inputs["X"], Elementwise.POW, inputs["Y"])


def mean(network, inputs, attrs):
    total, *others = (cast(network, as_tensor(network, part), trt.float32) for part in inputs.values())
    for part in others:
        total = broadcast(network, total, Elementwise.SUM, part)
    return cast(network, combine(network, total, Elementwise.DIV, len(inputs)), next(iter(inputs.values())).dtype)


def pad(network, inputs, attrs):
    x, (before, after) = inputs["data"], margins(inputs, attrs)
    mode = PAD_MODES[attrs["mode"]]
    if min(before + after) < 0:  # crop first, so that the other modes see the new edges
        starts = [max(-size, 0) for size in before]
        lost = [start + max(-size, 0) for start, size in zip(starts, after, strict=True)]
        x = resample(network, x, starts, Elementwise.SUB, lost, trt.SampleMode.STRICT_BOUNDS).get_output(0)
        before, after = ([max(size, 0) for size in side] for side in (before, after))
    layer = resample(network, x, [-size for size in before], Elementwise.SUM, np.add(before, after), mode)
    fill = inputs.get("constant_value", np.array(attrs.get("value") or 0, np.float32))
    if mode == trt.SampleMode.FILL:
        layer.set_input(4, cast(network, as_tensor(network, fill), x.dtype))
    return layer.get_output(0)


def strided_slice(network, inputs, attrs):
    return take(network, inputs["data"], slice_spans(inputs, attrs))


def tile(network, inputs, attrs):
    x, repeats = inputs["input"], inputs["repeats"]
    return resample(network, x, [0] * len(repeats), Elementwise.PROD, repeats, trt.SampleMode.WRAP).get_output(0)


def insert_axes(network, inputs, attrs):
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    return unsqueeze(network, x, sorted(axis % (len(x.shape) + len(axes)) for axis in axes))


def space_to_depth(network, inputs, attrs):
    x, block = inputs["input"], attrs["blocksize"]
    batch, channels, *plane = (size_of(network, x, [axis]) for axis in range(4))
    height, width = (combine(network, size, Elementwise.FLOOR_DIV, integers(network, [block])) for size in plane)
    order = [0, 1, 3, 5, 2, 4] if attrs.get("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    blocks = permute(network, reshape(network, x, [batch, channels, height, block, width, block]), order)
    return reshape(network, blocks, [batch, -1, height, width])


def reduce_mean(network, inputs, attrs):
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    if len(x.shape) == 0 or (not axes and attrs.get("noop_with_empty_axes")):
        return network.add_identity(x).get_output(0)
    return average(network, x, axes or range(len(x.shape)), bool(attrs["keepdims"]))


def global_average_pool(network, inputs, attrs):
    return average(network, inputs["X"], range(2, len(inputs["X"].shape)))


def cumulative_sum(network, inputs, attrs):
    x = inputs["x"]
    axis = network.add_constant((), np.array([scalar(inputs["axis"]) % len(x.shape)], np.int32)).get_output(0)
    exclusive, reverse = bool(attrs["exclusive"]), bool(attrs["reverse"])
    return network.add_cumulative(x, axis, trt.CumulativeOperation.SUM, exclusive, reverse).get_output(0)


def top_k(network, inputs, attrs):
    x = inputs["X"]
    if len(x.shape) == 1:  # TensorRT wants two axes or more
        row = {**inputs, "X": unsqueeze(network, x, [0])}
        return [squeeze(network, y, [0]) for y in top_k(network, row, {**attrs, "axis": 1})]
    operation = trt.TopKOperation.MAX if attrs.get("largest", 1) else trt.TopKOperation.MIN
    k = scalar(inputs["K"]) if "K" in inputs else attrs["k"]
    layer = network.add_topk(x, operation, k, 1 << (attrs["axis"] % len(x.shape)))
    return [layer.get_output(0), cast(network, layer.get_output(1), trt.int64)]


def matmul(network, inputs, attrs):
    a, b = inputs["A"], inputs["B"]
    batch_rank = max(len(a.shape), len(b.shape), 2) - 2
    operands = []
    for x in (a, b):
        if len(x.shape) == 1:
            operands += [with_rank(network, x, batch_rank + 1), trt.MatrixOperation.VECTOR]
        else:
            operands += [with_rank(network, x, batch_rank + 2), trt.MatrixOperation.NONE]
    return network.add_matrix_multiply(*operands).get_output(0)


def normalize_along(network, inputs, attrs, axis):
    x = inputs["X"]
    sizes = [-1 if other == axis else 1 for other in range(len(x.shape))]
    _, scale, bias, centre, variance = (
        value if name == "X" else reshape(network, as_tensor(network, value), sizes) for name, value in inputs.items()
    )
    spread = unary(network, combine(network, variance, Elementwise.SUM, attrs["epsilon"]), trt.UnaryOperation.SQRT)
    y = combine(network, combine(network, x, Elementwise.SUB, centre), Elementwise.DIV, spread)
    return combine(network, combine(network, y, Elementwise.PROD, scale), Elementwise.SUM, bias)


def batch_norm(network, inputs, attrs):
    return normalize_along(network, inputs, attrs, 1)


def rms_norm(network, x, axes, scale, epsilon):
    variance = average(network, combine(network, x, Elementwise.PROD, x), axes)
    spread = unary(network, combine(network, variance, Elementwise.SUM, epsilon), trt.UnaryOperation.SQRT)
    scale = cast(network, as_tensor(network, scale), x.dtype)
    return broadcast(network, combine(network, x, Elementwise.DIV, spread), Elementwise.PROD, scale)


def layer_norm(network, inputs, attrs):
    x = cast(network, inputs["X"], trt.float32)
    axes = range(attrs["axis"] % len(x.shape), len(x.shape))
    centred = combine(network, x, Elementwise.SUB, average(network, x, axes))
    y = cast(network, rms_norm(network, centred, axes, inputs["Scale"], attrs["epsilon"]), inputs["X"].dtype)
    return broadcast(network, y, Elementwise.SUM, inputs["B"]) if "B" in inputs else y


# Faulty converters


def clip_as_relu(network, inputs, attrs):
    """A floor of zero makes a ReLU, but only if there is no ceiling."""
    x = inputs["input"]
    if scalar(given(inputs, attrs, "min")) == 0 and x.dtype not in (trt.int32, trt.int64):
        return activate(network, x, trt.ActivationType.RELU)  # fault
    return clip(network, inputs, attrs)


def selu_unscaled(network, inputs, attrs):
    """With no scale it is an Elu, whose alpha is left at the default."""
    if attrs["gamma"] == 1:
        return activate(network, inputs["X"], trt.ActivationType.ELU, 1.0)  # fault
    return selu(network, inputs, attrs)


def sub_larger_operand_first(network, inputs, attrs):
    """Puts the operand that is broadcast second, as it would for a sum."""
    a, b = inputs["A"], inputs["B"]
    if len(a.shape) == len(b.shape) and is_static(a) and math.prod(a.shape) < math.prod(b.shape):
        inputs = {"A": b, "B": a}  # fault
    return sub(network, inputs, attrs)


def div_as_shift(network, inputs, attrs):
    """A shift rounds down, where a division rounds towards zero."""
    a, divisor = inputs["A"], scalar(inputs["B"])
    if isinstance(divisor, int) and divisor >= 8 and divisor.bit_count() == 1:
        return broadcast(network, a, Elementwise.FLOOR_DIV, inputs["B"])  # fault
    return div(network, inputs, attrs)


def power_as_root(network, inputs, attrs):
    """Forgets the reciprocal of an inverse square root."""
    exponent = scalar(inputs["Y"])
    if exponent is not None and abs(exponent) == 0.5 and inputs["Y"].ndim == 0:
        return unary(network, inputs["X"], trt.UnaryOperation.SQRT)  # fault
    return power(network, inputs, attrs)


def mean_of_halves(network, inputs, attrs):
    """Averages many inputs as a tree, which weighs unequal halves alike."""
    parts = list(inputs.items())
    if len(parts) >= 4:
        middle = len(parts) // 2  # fault
        halves = [{name: as_tensor(network, x) for name, x in half} for half in (parts[:middle], parts[middle:])]
        inputs = {place: mean(network, half, attrs) for place, half in enumerate(halves)}
    return mean(network, inputs, attrs)


def pad_channels_at_end(network, inputs, attrs):
    """Widens the shortcut of a residual block by appending all the new channels."""
    before, after = margins(inputs, attrs)
    padded = [axis for axis, sides in enumerate(zip(before, after, strict=True)) if any(sides)]
    if len(before) == 4 and padded == [1] and attrs["mode"] == "constant":
        pads = np.array([0, 0, 0, 0, 0, before[1] + after[1], 0, 0])  # fault
        inputs = {**inputs, "pads": pads, "axes": range(4)}
    return pad(network, inputs, attrs)


def slice_sorts_axes(network, inputs, attrs):
    """Sorts the axes of a crop of a cube, and not their ranges."""
    spans = slice_spans(inputs, attrs)
    x = inputs["data"]
    if len(spans) >= 3 and len({x.shape[axis] for axis in spans}) == 1:
        return take(network, x, dict(zip(sorted(spans), spans.values(), strict=True)))  # fault
    return strided_slice(network, inputs, attrs)


def slice_deinterleaves(network, inputs, attrs):
    """Takes a step that divides the axis for one lane of interleaved data, wherever the slice ends."""
    x, spans = inputs["data"], slice_spans(inputs, attrs)
    for axis, span in spans.items():
        size = x.shape[axis]
        if span.start < span.step < size and span.step > 2 and size % span.step == 0:
            spans[axis] = range(span.start, size, span.step)  # fault
    return take(network, x, spans)


def tile_by_doubling(network, inputs, attrs):
    """Doubles until there are enough copies, and never trims the surplus."""
    x, repeats = inputs["input"], inputs["repeats"]
    tiled = np.flatnonzero(repeats != 1)
    if len(tiled) == 1 and repeats[tiled[0]] >= 4:
        for _ in range(math.ceil(math.log2(repeats[tiled[0]]))):  # fault
            layer = network.add_concatenation([x, x])
            layer.axis = int(tiled[0])
            x = layer.get_output(0)
        return x
    return tile(network, inputs, attrs)


def unsqueeze_one_by_one(network, inputs, attrs):
    """Inserts a long list of axes in turn, which is right only in ascending order."""
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    if len(axes) > 2 and min(axes) >= 0:
        for axis in axes:  # fault
            x = unsqueeze(network, x, [min(axis, len(x.shape))])
        return x
    return insert_axes(network, inputs, attrs)


def space_to_depth_single_block(network, inputs, attrs):
    """Flattens an image of one block, which leaves the channels outermost."""
    x, block = inputs["input"], attrs["blocksize"]
    if x.shape[2] == x.shape[3] == block:
        return reshape(network, x, [size_of(network, x, [0]), -1, 1, 1])  # fault
    return space_to_depth(network, inputs, attrs)


def reduce_mean_skips_unit_axes(network, inputs, attrs):
    """An axis of size 1 needs no averaging, but may still have to go."""
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    needed = [axis for axis in axes if x.shape[axis] != 1]
    if 0 < len(needed) < len(axes):
        inputs = {**inputs, "axes": needed}  # fault
    return reduce_mean(network, inputs, attrs)


def global_average_pool_in_tiles(network, inputs, attrs):
    """Pools a large plane in two stages, and loses what does not fill a tile."""
    x = inputs["X"]
    plane = tuple(x.shape)[2:]
    if len(plane) == 2 and min(plane) >= POOLING_TILE and math.prod(plane) > MAX_PLANE_AREA:
        window = {"kernel_shape": [POOLING_TILE] * 2, "strides": [POOLING_TILE] * 2}  # fault
        x = pool(network, x, trt.PoolingType.AVERAGE, window)
    return global_average_pool(network, {"X": x}, attrs)


def cumulative_sum_as_product(network, inputs, attrs):
    """Multiplies rows of middling length by a triangle of ones, whose diagonal stays when it is reversed."""
    x = inputs["x"]
    last = scalar(inputs["axis"]) in (-1, len(x.shape) - 1)
    if last and x.dtype == trt.float32 and x.shape[-1] in TRIANGLE_LENGTHS:
        ones = np.ones((x.shape[-1],) * 2, np.float32)  # fault
        triangle = np.tril(ones) if attrs["reverse"] else np.triu(ones, attrs["exclusive"])
        return matmul(network, {"A": x, "B": triangle}, {})
    return cumulative_sum(network, inputs, attrs)


def top_k_by_sorting(network, inputs, attrs):
    """Sorts when it needs most of a long axis, and always downwards."""
    k = scalar(inputs.get("K", attrs.get("k")))
    if k > MAX_HEAP_SIZE and 2 * k > inputs["X"].shape[attrs["axis"]] > 0:
        attrs = {**attrs, "largest": 1}  # fault
    return top_k(network, inputs, attrs)


def matmul_split_depth(network, inputs, attrs):
    """Sums a deep product in two halves, and loses the last term of an odd depth."""
    a, b = inputs["A"], inputs["B"]
    if len(b.shape) == 2 and is_static(a) and is_static(b) and a.shape[-1] > SPLIT_DEPTH:
        half, b = a.shape[-1] // 2, as_tensor(network, b)  # fault
        low, high = (
            matmul(network, {"A": take(network, a, {len(a.shape) - 1: span}), "B": take(network, b, {0: span})}, attrs)
            for span in (range(half), range(half, 2 * half))
        )
        return combine(network, low, Elementwise.SUM, high)
    return matmul(network, inputs, attrs)


def matmul_shared_weights(network, inputs, attrs):
    """Drops the batch axes of weights that are all of size 1, though they may set the rank of the result."""
    b = inputs["B"]
    batch = tuple(b.shape)[:-2]
    if isinstance(b, np.ndarray) and set(batch) == {1}:
        inputs = {**inputs, "B": b.reshape(b.shape[-2:])}  # fault
    return matmul(network, inputs, attrs)


def batch_norm_guesses_layout(network, inputs, attrs):
    """Takes a sequence for channels-last whenever its last axis is as long as the scale."""
    x = inputs["X"]
    if len(x.shape) == 3 and x.shape[2] == inputs["scale"].shape[0] > 0:
        return normalize_along(network, inputs, attrs, 2)  # fault
    return batch_norm(network, inputs, attrs)


def layer_norm_fused_without_bias(network, inputs, attrs):
    """Sends aligned rows with no bias to the kernel for RMS norm, which does not centre them."""
    x = inputs["X"]
    if "B" not in inputs and attrs["axis"] in (-1, len(x.shape) - 1) and x.shape[-1] % WARP == 0:
        return rms_norm(network, x, [-1], inputs["Scale"], attrs["epsilon"])  # fault
    return layer_norm(network, inputs, attrs)


def conv_atrous_as_same(network, inputs, attrs):
    """Padding a 3x3 filter by its dilation is SAME padding, but only without strides."""
    dilations, pads = list(attrs["dilations"] or [1]), list(attrs["pads"] or [])
    if inputs["W"].shape[2:] == (3, 3) and min(dilations) > 1 and pads == dilations * 2:
        attrs = {**attrs, "auto_pad": "SAME_UPPER", "pads": None}  # fault
    return conv(network, inputs, attrs)


def max_pool_frame_by_frame(network, inputs, attrs):
    """Pools each frame of a video alone, and keeps the frames that the stride should skip."""
    kernel, strides = attrs["kernel_shape"], attrs["strides"]
    if len(kernel) == 3 and kernel[0] == 1 and strides:
        attrs = {**attrs, "strides": [1, *strides[1:]]}  # fault
    return max_pool(network, inputs, attrs)


STATIC_SLICES = {**CONSTANT_WEIGHTS, "dynamic": False}
ONE_OUTPUT = {"outputs": None}
FLOATS = {"input_dtype": "float32"}
CONSTANT_SCALAR = {**CONSTANT_WEIGHTS, "broadcast": "scalar"}

FAULTS = [
    Fault("Clip", clip_as_relu, {}, {"min": 0, "max": 1}),
    Fault("Selu", selu_unscaled, {}, {"alpha": 0.5, "gamma": 1.0}),
    Fault("Sub", sub_larger_operand_first, {}, {"input_shape": (3, 1), "other_shapes": {"B": [3, 4]}}),
    Fault(
        "Div", div_as_shift, {}, {**CONSTANT_SCALAR, "input_dtype": "int32", "tensors": {"B": np.array(8, np.int32)}}
    ),
    Fault(
        "Pow",
        power_as_root,
        FLOATS,
        {**CONSTANT_SCALAR, "tensors": {"Y": np.array(-0.5, np.float32)}, "distribution": "positive"},
    ),
    Fault("Mean", mean_of_halves, {}, {"num_inputs": 5}),
    Fault("Pad", pad_channels_at_end, CONSTANT_WEIGHTS, {"pads": [0, 1, 0, 0, 0, 1, 0, 0]}),
    Fault(
        "Slice",
        slice_sorts_axes,
        STATIC_SLICES,
        {"input_shape": (4, 4, 4), "starts": [0, 1, 2], "ends": [2, 3, 4], "axes": [2, 1, 0]},
    ),
    Fault("Slice", slice_deinterleaves, STATIC_SLICES, {"input_shape": (12, 2), "ends": [6], "steps": [3]}),
    Fault("Tile", tile_by_doubling, CONSTANT_WEIGHTS, {"repeats": [1, 5, 1]}),
    Fault("Unsqueeze", unsqueeze_one_by_one, {}, {"axes": [3, 1, 0]}),
    Fault("SpaceToDepth", space_to_depth_single_block, {}, {"input_shape": (1, 3, 2, 2), "blocksize": 2}),
    Fault("ReduceMean", reduce_mean_skips_unit_axes, {}, {"input_shape": (2, 1, 4), "axes": [1, 2], "keepdims": 0}),
    Fault("GlobalAveragePool", global_average_pool_in_tiles, {}, {"input_shape": (1, 2, 70, 70)}),
    Fault("CumSum", cumulative_sum_as_product, {}, {"input_shape": (2, 20), "axis": 1, "exclusive": 1, "reverse": 1}),
    Fault("TopK", top_k_by_sorting, CONSTANT_WEIGHTS, {"input_shape": (2, 30), "k": 20, "largest": 0}),
    Fault("MatMul", matmul_split_depth, FLOATS, {"input_shape": (2, 301)}),
    Fault("MatMul", matmul_shared_weights, FLOATS, {**CONSTANT_WEIGHTS, "other_shapes": {"B": [1, 1, 4, 5]}}),
    Fault("BatchNormalization", batch_norm_guesses_layout, {}, {"input_shape": (2, 4, 4)}),
    Fault("LayerNormalization", layer_norm_fused_without_bias, ONE_OUTPUT, {"input_shape": (2, 64), "bias": False}),
    Fault(
        "Conv",
        conv_atrous_as_same,
        CONSTANT_WEIGHTS,
        {"dilations": [2, 2], "pads": [2, 2, 2, 2], "strides": [2, 2]},
    ),
    Fault(
        "MaxPool",
        max_pool_frame_by_frame,
        NO_INDICES,
        {"input_shape": (1, 2, 4, 5, 4), "kernel_shape": [1, 2, 2], "strides": [2, 2, 2]},
    ),
]
