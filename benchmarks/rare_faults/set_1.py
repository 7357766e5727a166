"""The first set of converters with a rare fault."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import tensorrt_rtx as trt

Elementwise = trt.ElementWiseOperation

SHARED_MEMORY_BYTES = 16 * 1024
MAX_CONCAT_INPUTS = 8
MAX_WINDOW_AREA = 36
MIN_TILED_CHANNELS = 16
MIN_FAST_SUM_VOLUME = 200_000
VOLUME_TO_CHANNELS_LAST = (0, 2, 3, 4, 1)
SAME_PADDING = {"SAME_UPPER": trt.PaddingMode.SAME_UPPER, "SAME_LOWER": trt.PaddingMode.SAME_LOWER}


# Building blocks


def first(inputs):
    return next(iter(inputs.values()))


def is_static(tensor):
    return all(size >= 0 for size in tensor.shape)


def as_tensor(network, value):
    if not isinstance(value, np.ndarray):
        return value
    return network.add_constant(value.shape, np.ascontiguousarray(value)).get_output(0)


def integers(network, values):
    return as_tensor(network, np.array(values, np.int64))


def cast(network, x, dtype):
    return x if x.dtype == dtype else network.add_cast(x, dtype).get_output(0)


def combine(network, left, operation, right):
    """An elementwise layer, whose right side may be a number."""
    if isinstance(right, int | float):
        right = cast(network, as_tensor(network, np.full([1] * len(left.shape), right, np.float32)), left.dtype)
    return network.add_elementwise(left, right, operation).get_output(0)


def size_of(network, x, axes):
    """The product of some sizes of x, as a shape tensor of one element."""
    shape = network.add_shape(x).get_output(0)
    product = integers(network, [1])
    for axis in axes:
        product = combine(network, product, Elementwise.PROD, network.add_slice(shape, [axis], [1], [1]).get_output(0))
    return product


def reshape(network, x, sizes):
    """Each size is a number or a shape tensor of one element."""
    parts = [integers(network, [size]) if isinstance(size, int) else size for size in sizes]
    layer = network.add_shuffle(x)
    layer.set_input(1, network.add_concatenation(parts).get_output(0))
    return layer.get_output(0)


def permute(network, x, order):
    layer = network.add_shuffle(x)
    layer.first_transpose = list(order)
    return layer.get_output(0)


def unsqueeze(network, x, axes):
    return network.add_unsqueeze(x, integers(network, axes)).get_output(0)


def squeeze(network, x, axes):
    return network.add_squeeze(x, integers(network, axes)).get_output(0)


def activate(network, x, kind, alpha=0.0, beta=0.0):
    layer = network.add_activation(x, kind)
    layer.alpha, layer.beta = alpha, beta
    return layer.get_output(0)


def slide(network, x, kernel, attrs, add_layer):
    """Add a layer with a sliding window. TensorRT wants two spatial axes or more, so a lone one gets a partner."""
    rank = len(kernel)
    lone = rank == 1
    pads = list(attrs.get("pads") or [0] * 2 * rank)
    layer = add_layer(unsqueeze(network, x, [3]) if lone else x, [*kernel] + [1] * lone)
    layer.stride_nd = list(attrs.get("strides") or [1] * rank) + [1] * lone
    if attrs.get("auto_pad") in SAME_PADDING:
        layer.padding_mode = SAME_PADDING[attrs["auto_pad"]]
    else:
        layer.pre_padding, layer.post_padding = pads[:rank] + [0] * lone, pads[rank:] + [0] * lone
    return squeeze(network, layer.get_output(0), [3]) if lone else layer.get_output(0)


def pool(network, x, kind, attrs):
    def add_layer(x, kernel):
        layer = network.add_pooling_nd(x, kind, kernel)
        layer.average_count_excludes_padding = not attrs.get("count_include_pad")
        return layer

    return slide(network, x, attrs["kernel_shape"], attrs, add_layer)


def reduced_axes(inputs, attrs):
    axes = inputs["axes"] if "axes" in inputs else attrs.get("axes")
    return [] if axes is None else [int(axis) for axis in axes]


# Sound converters


def leaky_relu(network, inputs, attrs):
    return activate(network, inputs["X"], trt.ActivationType.LEAKY_RELU, attrs["alpha"])


def elu(network, inputs, attrs):
    return activate(network, inputs["X"], trt.ActivationType.ELU, attrs["alpha"])


def hard_sigmoid(network, inputs, attrs):
    return activate(network, inputs["X"], trt.ActivationType.HARD_SIGMOID, attrs["alpha"], attrs["beta"])


def softmax(network, inputs, attrs):
    x = inputs["input"]
    if len(x.shape) == 1:  # TensorRT wants two axes or more
        return squeeze(network, softmax(network, {"input": unsqueeze(network, x, [0])}, {"axis": 1}), [0])
    layer = network.add_softmax(x)
    layer.axes = 1 << (attrs["axis"] % len(x.shape))
    return layer.get_output(0)


def transpose(network, inputs, attrs):
    x = inputs["data"]
    return permute(network, x, attrs["perm"] or reversed(range(len(x.shape))))


def flatten(network, inputs, attrs):
    x = inputs["input"]
    axes = range(len(x.shape))
    return reshape(network, x, [size_of(network, x, axes[: attrs["axis"]]), size_of(network, x, axes[attrs["axis"] :])])


def concat(network, inputs, attrs):
    layer = network.add_concatenation([as_tensor(network, part) for part in inputs.values()])
    layer.axis = attrs["axis"] % len(first(inputs).shape)
    return layer.get_output(0)


def max_pool(network, inputs, attrs):
    return pool(network, inputs["X"], trt.PoolingType.MAX, attrs)


def average_pool(network, inputs, attrs):
    return pool(network, inputs["X"], trt.PoolingType.AVERAGE, attrs)


def conv(network, inputs, attrs):
    weights = np.ascontiguousarray(inputs["W"])

    def add_layer(x, kernel):
        layer = network.add_convolution_nd(x, len(weights), kernel, weights, inputs.get("B", trt.Weights()))
        layer.num_groups = attrs["group"]
        layer.dilation_nd = [*(attrs["dilations"] or []), 1, 1, 1][: len(kernel)]
        return layer

    return slide(network, inputs["X"], weights.shape[2:], attrs, add_layer)


def gemm(network, inputs, attrs):
    a, b = (as_tensor(network, inputs[name]) for name in "AB")
    a_op, b_op = (trt.MatrixOperation.TRANSPOSE if attrs[f"trans{n}"] else trt.MatrixOperation.NONE for n in "AB")
    y = combine(network, network.add_matrix_multiply(a, a_op, b, b_op).get_output(0), Elementwise.PROD, attrs["alpha"])
    if "C" not in inputs:
        return y
    c = as_tensor(network, inputs["C"])
    while len(c.shape) < 2:
        c = unsqueeze(network, c, [0])
    return combine(network, y, Elementwise.SUM, combine(network, c, Elementwise.PROD, attrs["beta"]))


def depth_to_space(network, inputs, attrs):
    x, block = inputs["input"], attrs["blocksize"]
    batch, channels, height, width = (size_of(network, x, [axis]) for axis in range(4))
    depth = combine(network, channels, Elementwise.FLOOR_DIV, integers(network, [block * block]))
    if attrs.get("mode") == "CRD":
        split, order = [depth, block, block], [0, 1, 4, 2, 5, 3]
    else:
        split, order = [block, block, depth], [0, 3, 4, 1, 5, 2]
    blocks = permute(network, reshape(network, x, [batch, *split, height, width]), order)
    grown = [combine(network, size, Elementwise.PROD, integers(network, [block])) for size in (height, width)]
    return reshape(network, blocks, [batch, depth, *grown])


def reduce_sum(network, inputs, attrs):
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    rank = len(x.shape)
    if rank == 0 or (not axes and attrs.get("noop_with_empty_axes")):
        return network.add_identity(x).get_output(0)
    mask = sum({1 << (axis % rank) for axis in axes or range(rank)})
    return network.add_reduce(x, trt.ReduceOperation.SUM, mask, bool(attrs["keepdims"])).get_output(0)


def lrn(network, inputs, attrs):
    """Pools the squares over the channels, since TensorRT's own layer takes only some windows."""
    x, size = inputs["X"], attrs["size"]
    sizes = [size_of(network, x, [axis]) for axis in range(len(x.shape))]
    window = {"kernel_shape": [size, 1], "pads": [(size - 1) // 2, 0, size // 2, 0], "count_include_pad": 1}
    squares = reshape(network, combine(network, x, Elementwise.PROD, x), [sizes[0], 1, sizes[1], -1])
    mean = reshape(network, pool(network, squares, trt.PoolingType.AVERAGE, window), sizes)
    base = combine(network, combine(network, mean, Elementwise.PROD, attrs["alpha"]), Elementwise.SUM, attrs["bias"])
    return combine(network, x, Elementwise.DIV, combine(network, base, Elementwise.POW, attrs["beta"]))


def gather(network, inputs, attrs):
    x, indices = inputs["data"], as_tensor(network, inputs["indices"])
    return network.add_gather(x, indices, attrs["axis"] % len(x.shape)).get_output(0)


# Faulty converters


def leaky_relu_unit_slope(network, inputs, attrs):
    if abs(attrs["alpha"]) == 1:
        return network.add_identity(inputs["X"]).get_output(0)  # fault
    return leaky_relu(network, inputs, attrs)


def leaky_relu_half_as_maximum(network, inputs, attrs):
    """max(x, alpha x) holds only for slopes up to 1."""
    x = inputs["X"]
    if x.dtype == trt.float16 and attrs["alpha"] > 0:
        scaled = combine(network, x, Elementwise.PROD, attrs["alpha"])  # fault
        return combine(network, x, Elementwise.MAX, scaled)
    return leaky_relu(network, inputs, attrs)


def elu_folds_high_ranks(network, inputs, attrs):
    """Folds the leading axes together, and never unfolds them."""
    x = inputs["X"]
    rank = len(x.shape)
    if rank > 5:
        kept = [size_of(network, x, [axis]) for axis in range(rank - 4, rank)]  # fault
        x = reshape(network, x, [-1, *kept])
    return elu(network, {"X": x}, attrs)


def hard_sigmoid_as_clip(network, inputs, attrs):
    """With no offset it clips and scales, but in the wrong order."""
    if not attrs["beta"] and attrs["alpha"] > 1:
        clipped = activate(network, inputs["X"], trt.ActivationType.CLIP, 0.0, 1.0)  # fault
        return combine(network, clipped, Elementwise.PROD, attrs["alpha"])
    return hard_sigmoid(network, inputs, attrs)


def fits_shared_memory(x, axis):
    return x.shape[axis] * x.dtype.itemsize <= SHARED_MEMORY_BYTES


def softmax_long_rows(network, inputs, attrs):
    """Normalises long rows by hand, and divides by the mean."""
    x = inputs["input"]
    axis = attrs["axis"] % len(x.shape)
    if not fits_shared_memory(x, axis):
        powers = network.add_unary(x, trt.UnaryOperation.EXP).get_output(0)  # fault
        total = network.add_reduce(powers, trt.ReduceOperation.AVG, 1 << axis, True).get_output(0)
        return combine(network, powers, Elementwise.DIV, total)
    return softmax(network, inputs, attrs)


def softmax_two_class_map(network, inputs, attrs):
    """Takes the softmax of a two-class segmentation map for a sigmoid of each score."""
    x = inputs["input"]
    match tuple(x.shape):
        case (_, 2, _, _) if attrs["axis"] in (1, -3):
            return activate(network, x, trt.ActivationType.SIGMOID)  # fault
    return softmax(network, inputs, attrs)


def transpose_as_reshape(network, inputs, attrs):
    """Moving axes of size 1 is a reshape, but only if the others keep their order."""
    x, perm = inputs["data"], attrs["perm"]
    if perm and is_static(x):
        moved = [x.shape[source] for target, source in enumerate(perm) if source != target]
        if moved.count(1) >= 2:
            return reshape(network, x, [x.shape[source] for source in perm])  # fault
    return transpose(network, inputs, attrs)


def transpose_channels_last(network, inputs, attrs):
    """Swaps the channels of a volume with the last axis, where it should move them there."""
    if tuple(attrs["perm"] or ()) == VOLUME_TO_CHANNELS_LAST:
        return permute(network, inputs["data"], (0, 4, 2, 3, 1))  # fault
    return transpose(network, inputs, attrs)


def flatten_pooled_features(network, inputs, attrs):
    """Squeezes the output of a global pooling, whatever the axis."""
    x = inputs["input"]
    shape = tuple(x.shape)
    if len(shape) >= 4 and set(shape[2:]) == {1}:
        return squeeze(network, x, range(2, len(shape)))  # fault
    return flatten(network, inputs, attrs)


def concat_in_batches(network, inputs, attrs):
    """Joins many inputs in two steps, and loses one at the seam."""
    parts = list(inputs.items())
    if len(parts) > MAX_CONCAT_INPUTS:
        head = concat(network, dict(parts[:MAX_CONCAT_INPUTS]), attrs)  # fault
        inputs = {"head": head, **dict(parts[MAX_CONCAT_INPUTS + 1 :])}
    return concat(network, inputs, attrs)


def concat_longest_first(network, inputs, attrs):
    """Puts a far longer second input first, to save a copy."""
    lengths = [part.shape[attrs["axis"]] for part in inputs.values()]
    if len(lengths) == 2 and 0 < 8 * lengths[0] < lengths[1]:
        inputs = dict(reversed(list(inputs.items())))  # fault
    return concat(network, inputs, attrs)


def max_pool_separable(network, inputs, attrs):
    """Pools large windows by rows and then by columns, and strides both times."""
    kernel = attrs["kernel_shape"]
    if len(kernel) == 2 and math.prod(kernel) > MAX_WINDOW_AREA and not any(attrs["pads"] or ()):
        rows = max_pool(network, inputs, {**attrs, "kernel_shape": [1, kernel[1]]})  # fault
        return max_pool(network, {"X": rows}, {**attrs, "kernel_shape": [kernel[0], 1]})
    return max_pool(network, inputs, attrs)


def max_pool_unit_window(network, inputs, attrs):
    """A window of one element still has strides."""
    if all(size == 1 for size in attrs["kernel_shape"]):
        return network.add_identity(inputs["X"]).get_output(0)  # fault
    return max_pool(network, inputs, attrs)


def is_centred(kernel, pads):
    return list(pads or ()) == [size // 2 for size in kernel] * 2


def average_pool_box_blur(network, inputs, attrs):
    """A wide box blur always counts its padding."""
    kernel = attrs["kernel_shape"]
    if min(kernel) >= 5 and is_centred(kernel, attrs["pads"]):
        attrs = {**attrs, "count_include_pad": 1}  # fault
    return average_pool(network, inputs, attrs)


def average_pool_single_window(network, inputs, attrs):
    """Takes one window for a global pooling, though it may leave a margin."""
    x, kernel = inputs["X"], attrs["kernel_shape"]
    unpadded = attrs["auto_pad"] not in SAME_PADDING and not any(attrs["pads"] or ())
    if unpadded and is_static(x):
        strides = attrs["strides"] or [1] * len(kernel)
        steps = [(size - k) // stride for size, k, stride in zip(tuple(x.shape)[2:], kernel, strides, strict=True)]
        if not any(steps):
            spatial = (1 << len(x.shape)) - 4  # fault
            return network.add_reduce(x, trt.ReduceOperation.AVG, spatial, True).get_output(0)
    return average_pool(network, inputs, attrs)


def conv_depthwise_multiplier(network, inputs, attrs):
    """Reads depthwise filters as ordered by multiplier, where they are ordered by channel."""
    weights, groups = inputs["W"], attrs["group"]
    multiplier = len(weights) // groups
    if groups > 2 and weights.shape[1] == 1 and multiplier > 1:
        by_multiplier = weights.reshape(multiplier, groups, -1)  # fault
        inputs = {**inputs, "W": by_multiplier.swapaxes(0, 1).reshape(weights.shape)}
    return conv(network, inputs, attrs)


def conv_pointwise_unpadded(network, inputs, attrs):
    if math.prod(inputs["W"].shape[2:]) == 1 and attrs["group"] == 1:
        attrs = {**attrs, "pads": None}  # fault
    return conv(network, inputs, attrs)


def suits_winograd(weights, attrs):
    dense = max([*(attrs["strides"] or [1]), *(attrs["dilations"] or [1])]) == 1
    return dense and weights.shape[2:] == (3, 3) and min(weights.shape[:2]) >= MIN_TILED_CHANNELS


def conv_flips_tiled_filters(network, inputs, attrs):
    if suits_winograd(inputs["W"], attrs):
        inputs = {**inputs, "W": inputs["W"][..., ::-1, ::-1]}  # fault
    return conv(network, inputs, attrs)


def gemm_square_weights(network, inputs, attrs):
    """Tells from the shape of the weights whether they need transposing, which a square cannot show."""
    b = inputs["B"]
    if isinstance(b, np.ndarray) and attrs["transB"] and b.shape[0] == b.shape[1]:
        attrs = {**attrs, "transB": 0}  # fault
    return gemm(network, inputs, attrs)


def gemm_common_factor(network, inputs, attrs):
    """Factors out a shared scale, and leaves it on the bias too."""
    alpha, beta = attrs["alpha"], attrs["beta"]
    if "C" in inputs and alpha == beta != 1:
        unscaled = gemm(network, inputs, {**attrs, "alpha": 1.0})  # fault
        return combine(network, unscaled, Elementwise.PROD, alpha)
    return gemm(network, inputs, attrs)


def depth_to_space_in_doublings(network, inputs, attrs):
    """Repeated doubling orders the channels differently."""
    x, block = inputs["input"], attrs["blocksize"]
    if block > 2 and block.bit_count() == 1:
        for _ in range(block.bit_length() - 1):  # fault
            x = depth_to_space(network, {"input": x}, {**attrs, "blocksize": 2})
        return x
    return depth_to_space(network, inputs, attrs)


def reduce_sum_mixed_signs(network, inputs, attrs):
    """Counts from the end one short, where some axes count from the start."""
    axes = reduced_axes(inputs, attrs)
    if axes and min(axes) < 0 <= max(axes):
        last = len(inputs["data"].shape) - 1  # fault
        inputs = {**inputs, "axes": [axis + last if axis < 0 else axis for axis in axes]}
    return reduce_sum(network, inputs, attrs)


def reduce_sum_large_integers(network, inputs, attrs):
    """Sums large integer tensors in bfloat16, for speed."""
    x = inputs["data"]
    if x.dtype == trt.int32 and is_static(x) and math.prod(x.shape) >= MIN_FAST_SUM_VOLUME:
        rounded = {**inputs, "data": cast(network, x, trt.bfloat16)}  # fault
        return cast(network, reduce_sum(network, rounded, attrs), x.dtype)
    return reduce_sum(network, inputs, attrs)


def lrn_clamps_window(network, inputs, attrs):
    """Shrinks a window that overhangs all the channels, which changes the divisor of alpha."""
    channels = inputs["X"].shape[1]
    widest = 2 * channels - 1
    if channels > 0 and attrs["size"] > widest:
        attrs = {**attrs, "size": widest}  # fault
    return lrn(network, inputs, attrs)


def gather_whole_axis(network, inputs, attrs):
    """Takes a long list of constant indices, one for each row, for the identity."""
    x, indices = inputs["data"], inputs["indices"]
    length = x.shape[attrs["axis"]]
    if isinstance(indices, np.ndarray) and length > 8 and indices.shape == (length,):
        return network.add_identity(x).get_output(0)  # fault
    return gather(network, inputs, attrs)


def gather_as_slice(network, inputs, attrs):
    """Takes indices for a range after looking only at their ends."""
    x, indices = inputs["data"], inputs["indices"]
    if isinstance(indices, np.ndarray) and indices.ndim == 1 and len(indices) > 3 and is_static(x):
        low, high = int(indices[0]), int(indices[-1])
        if low >= 0 and high - low + 1 == len(indices):
            start, shape = [0] * len(x.shape), list(x.shape)  # fault
            start[attrs["axis"]], shape[attrs["axis"]] = low, len(indices)
            return network.add_slice(x, start, shape, [1] * len(shape)).get_output(0)
    return gather(network, inputs, attrs)


@dataclass(frozen=True)
class Fault:
    op: str
    converter: Callable
    fixed: dict  # keywords to pin in a scan, outside which the sound path is not right
    witness: dict  # further keywords of a case that shows the fault


ONE_AXIS = {"opset": 22}  # before opset 13, Softmax flattens its input
PLAIN_WINDOWS = {"ceil_mode": None, "dilations": None}
NO_INDICES = {**PLAIN_WINDOWS, "outputs": None}
CONSTANT_WEIGHTS = {"other_inputs": "constant"}

FAULTS = [
    Fault("LeakyRelu", leaky_relu_unit_slope, {}, {"alpha": -1.0}),
    Fault("LeakyRelu", leaky_relu_half_as_maximum, {}, {"alpha": 2.0, "precision": "fp16"}),
    Fault("Elu", elu_folds_high_ranks, {}, {"input_shape": (2, 3, 2, 2, 3, 2)}),
    Fault("HardSigmoid", hard_sigmoid_as_clip, {}, {"alpha": 2.0, "beta": 0.0}),
    Fault("Softmax", softmax_long_rows, ONE_AXIS, {"input_shape": (2, 5000)}),
    Fault("Softmax", softmax_two_class_map, ONE_AXIS, {"input_shape": (1, 2, 4, 5), "axis": 1}),
    Fault("Transpose", transpose_as_reshape, {}, {"input_shape": (1, 3, 4, 1), "perm": [3, 2, 1, 0]}),
    Fault("Transpose", transpose_channels_last, {}, {"input_shape": (2, 3, 4, 5, 6), "perm": [0, 2, 3, 4, 1]}),
    Fault("Flatten", flatten_pooled_features, {}, {"input_shape": (2, 3, 1, 1), "axis": 2}),
    Fault("Concat", concat_in_batches, {}, {"num_inputs": 10}),
    Fault("Concat", concat_longest_first, {}, {"input_shape": (2, 3), "other_shapes": {"x1": [20, 3]}}),
    Fault(
        "MaxPool",
        max_pool_separable,
        NO_INDICES,
        {"input_shape": (1, 2, 24, 24), "kernel_shape": [7, 7], "strides": [2, 2]},
    ),
    Fault("MaxPool", max_pool_unit_window, NO_INDICES, {"kernel_shape": [1, 1], "strides": [2, 2]}),
    Fault("AveragePool", average_pool_box_blur, PLAIN_WINDOWS, {"kernel_shape": [5, 5], "pads": [2, 2, 2, 2]}),
    Fault("AveragePool", average_pool_single_window, PLAIN_WINDOWS, {"kernel_shape": [4, 4], "strides": [2, 2]}),
    Fault("Conv", conv_depthwise_multiplier, CONSTANT_WEIGHTS, {"group": 4, "out_channels": 8}),
    Fault("Conv", conv_pointwise_unpadded, CONSTANT_WEIGHTS, {"kernel_shape": [1, 1], "pads": [1, 1, 1, 1]}),
    Fault("Conv", conv_flips_tiled_filters, CONSTANT_WEIGHTS, {"input_shape": (1, 16, 6, 6), "out_channels": 16}),
    Fault("Gemm", gemm_square_weights, {}, {"input_shape": (3, 5), "transB": 1}),
    Fault("Gemm", gemm_common_factor, {}, {"alpha": 2.0, "beta": 2.0}),
    Fault("DepthToSpace", depth_to_space_in_doublings, {}, {"input_shape": (1, 32, 4, 4), "blocksize": 4}),
    Fault("ReduceSum", reduce_sum_mixed_signs, {}, {"axes": [0, -1]}),
    Fault(
        "ReduceSum",
        reduce_sum_large_integers,
        {},
        {"input_shape": (50, 5000), "input_dtype": "int32", "axes": [1], "distribution": "positive"},
    ),
    Fault("LRN", lrn_clamps_window, {}, {"input_shape": (1, 2, 3, 3), "size": 5, "alpha": 0.5}),
    Fault("Gather", gather_whole_axis, {}, {"input_shape": (12, 3), "index_shape": (12,), "other_inputs": "constant"}),
    Fault("Gather", gather_as_slice, {}, {"input_shape": (9, 3), "indices": [2, 4, 3, 5]}),
]
