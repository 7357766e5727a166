"""The third set of converters with a rare fault."""

import itertools
import math

import numpy as np
import tensorrt_rtx as trt

from rare_faults.set_1 import (
    CONSTANT_WEIGHTS,
    ONE_AXIS,
    PLAIN_WINDOWS,
    SAME_PADDING,
    Elementwise,
    Fault,
    activate,
    as_tensor,
    average_pool,
    cast,
    combine,
    concat,
    conv,
    first,
    gather,
    gemm,
    is_static,
    permute,
    reduced_axes,
    reshape,
    size_of,
    softmax,
    squeeze,
    transpose,
    unsqueeze,
)
from rare_faults.set_2 import (
    FLOATS,
    ONE_OUTPUT,
    STATIC_SLICES,
    average,
    broadcast,
    given,
    margins,
    matmul,
    pad,
    resample,
    rms_norm,
    scalar,
    take,
    tile,
    unary,
    with_rank,
)

VECTOR_WIDTH = 8
MAX_BYTE_CLASSES = 256
MIN_PATCH_SIZE = 4
MIN_HEAD_SIZE = 4
MAX_MASK_AREA = 1024
MAX_UNCHECKED_LOOKUPS = 64


# Building blocks


def reduce(network, x, operation, axes, keep=True):
    mask = sum({1 << (axis % len(x.shape)) for axis in axes})
    return network.add_reduce(x, operation, mask, keep).get_output(0)


def per_channel(network, values, rank):
    return reshape(network, as_tensor(network, values), [1, -1] + [1] * (rank - 2))


def split_lengths(inputs, attrs):
    lengths = given(inputs, attrs, "split")
    if lengths is not None:
        return [int(length) for length in lengths]
    size, count = inputs["input"].shape[attrs["axis"]], attrs["num_outputs"]
    chunk = math.ceil(size / count)
    return [chunk] * (count - 1) + [size - chunk * (count - 1)]


def triangle(shape, k, upper):
    ones = np.ones(shape, bool)
    return np.triu(ones, k) if upper else np.tril(ones, k)


def keep_where(network, x, mask):
    zero = cast(network, with_rank(network, np.array(0, np.float32), len(x.shape)), x.dtype)
    return network.add_select(with_rank(network, mask, len(x.shape)), x, zero).get_output(0)


# Sound converters


def add(network, inputs, attrs):
    return broadcast(network, inputs["A"], Elementwise.SUM, inputs["B"])


def maximum(network, inputs, attrs):
    best, *others = inputs.values()
    for part in others:
        best = broadcast(network, best, Elementwise.MAX, part)
    return network.add_identity(best).get_output(0)


def prelu(network, inputs, attrs):
    x = inputs["X"]
    return network.add_parametric_relu(x, with_rank(network, inputs["slope"], len(x.shape))).get_output(0)


def split(network, inputs, attrs):
    x, ends = inputs["input"], itertools.accumulate(split_lengths(inputs, attrs), initial=0)
    return [take(network, x, {attrs["axis"] % len(x.shape): range(*span)}) for span in itertools.pairwise(ends)]


def remove_axes(network, inputs, attrs):
    x = inputs["data"]
    axes = reduced_axes(inputs, attrs) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return reshape_to(network, x, np.delete(tuple(x.shape), axes))


def reshape_to(network, x, sizes, copy_zeros=False):
    layer = network.add_shuffle(x)
    layer.zero_is_placeholder = copy_zeros
    layer.reshape_dims = [int(size) for size in sizes]
    return layer.get_output(0)


def reshape_op(network, inputs, attrs):
    return reshape_to(network, inputs["data"], inputs["shape"], not attrs.get("allowzero"))


def expand(network, inputs, attrs):
    shape = np.broadcast_shapes(tuple(inputs["input"].shape), tuple(inputs["shape"]))
    x = with_rank(network, inputs["input"], len(shape))
    return network.add_slice(x, [0] * len(shape), shape, [int(size > 1) for size in x.shape]).get_output(0)


def trilu(network, inputs, attrs):
    x = inputs["input"]
    return keep_where(network, x, triangle(tuple(x.shape)[-2:], scalar(inputs.get("k", 0)), attrs["upper"]))


def arg_max(network, inputs, attrs):
    x = inputs["data"]
    axis = attrs["axis"] % len(x.shape)
    column = unsqueeze(network, x, [len(x.shape)])  # TensorRT wants two axes or more
    indices = network.add_topk(column, trt.TopKOperation.MAX, 1, 1 << axis).get_output(1)
    return cast(network, squeeze(network, indices, [axis] * (not attrs["keepdims"]) + [len(x.shape)]), trt.int64)


def reduce_l2(network, inputs, attrs):
    x = inputs["data"]
    axes = reduced_axes(inputs, attrs) or range(len(x.shape))
    squares = combine(network, x, Elementwise.PROD, x)
    total = reduce(network, squares, trt.ReduceOperation.SUM, axes, bool(attrs["keepdims"]))
    return unary(network, total, trt.UnaryOperation.SQRT)


def instance_norm(network, inputs, attrs):
    x = inputs["input"]
    rank = len(x.shape)
    centred = combine(network, x, Elementwise.SUB, average(network, x, range(2, rank)))
    y = rms_norm(network, centred, range(2, rank), per_channel(network, inputs["scale"], rank), attrs["epsilon"])
    return combine(network, y, Elementwise.SUM, per_channel(network, inputs["B"], rank))


# Faulty converters


def add_bias_to_channels(network, inputs, attrs):
    """Takes a constant vector as long as the channels of an image for their bias, though it lines up with the width."""
    a, b = inputs["A"], inputs["B"]
    if isinstance(b, np.ndarray) and len(a.shape) == 4 and b.shape == (a.shape[1],):
        inputs = {"A": a, "B": b.reshape(-1, 1, 1)}  # fault
    return add(network, inputs, attrs)


def maximum_in_pairs(network, inputs, attrs):
    """Halves a long list of inputs pair by pair, and loses the odd one out."""
    parts = list(inputs.values())
    if len(parts) > 4:
        pairs = zip(parts[::2], parts[1::2], strict=False)  # fault
        inputs = {place: broadcast(network, a, Elementwise.MAX, b) for place, (a, b) in enumerate(pairs)}
    return maximum(network, inputs, attrs)


def prelu_shared_slope(network, inputs, attrs):
    """Takes slopes that end in two axes of size 1 for a single slope, though each channel may have its own."""
    slope = inputs["slope"]
    if isinstance(slope, np.ndarray) and slope.shape[-2:] == (1, 1):
        return activate(network, inputs["X"], trt.ActivationType.LEAKY_RELU, float(slope.flat[0]))  # fault
    return prelu(network, inputs, attrs)


def split_fused_projections(network, inputs, attrs):
    """Cuts query, key and value into thirds, though grouped attention has more queries than keys."""
    lengths = split_lengths(inputs, attrs)
    if len(lengths) == 3 and lengths[1] == lengths[2] >= MIN_HEAD_SIZE and sum(lengths) % 3 == 0:
        inputs = {**inputs, "split": [sum(lengths) // 3] * 3}  # fault
    return split(network, inputs, attrs)


def squeeze_one_by_one(network, inputs, attrs):
    """Removes axes that count from the end in turn, without seeing that each removal moves the others."""
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    if len(axes) > 1 and max(axes) < 0:
        sizes = list(x.shape)  # fault
        for axis in axes:
            if -axis <= len(sizes) and sizes[axis] == 1:
                del sizes[axis]
        return reshape_to(network, x, sizes)
    return remove_axes(network, inputs, attrs)


def reshape_as_transpose(network, inputs, attrs):
    """Takes a reshape that swaps the last two sizes for a transpose."""
    x = inputs["data"]
    shape, rank = list(x.shape), len(x.shape)
    if rank >= 2 and min(shape) > 0 and inputs["shape"].tolist() == [*shape[:-2], shape[-1], shape[-2]]:
        return permute(network, x, [*range(rank - 2), rank - 1, rank - 2])  # fault
    return reshape_op(network, inputs, attrs)


def expand_same_volume(network, inputs, attrs):
    """Takes a target with as many elements for a reshape, though a column against a row makes a square."""
    x, target = inputs["input"], inputs["shape"]
    if len(target) == len(x.shape) > 1 and math.prod(target) == math.prod(x.shape):
        return reshape_to(network, x, target)  # fault
    return expand(network, inputs, attrs)


def trilu_shared_causal_mask(network, inputs, attrs):
    """Shares a large causal mask with attention, which aligns it with the last key and not the first."""
    x = inputs["input"]
    rows, columns = tuple(x.shape)[-2:]
    if not attrs["upper"] and not scalar(inputs.get("k", 0)) and rows * columns > MAX_MASK_AREA:
        return keep_where(network, x, triangle((rows, columns), columns - rows, False))  # fault
    return trilu(network, inputs, attrs)


def arg_max_byte_labels(network, inputs, attrs):
    """Saturates the labels of a segmentation map to a byte, but a signed one."""
    x, labels = inputs["data"], arg_max(network, inputs, attrs)
    if len(x.shape) == 4 and attrs["axis"] == 1 and 128 < x.shape[1] <= MAX_BYTE_CLASSES:
        return broadcast(network, labels, Elementwise.MIN, np.array([127], np.int64))  # fault
    return labels


def reduce_l2_single_element(network, inputs, attrs):
    """The norm of one element is its magnitude, not the element."""
    x, axes = inputs["data"], reduced_axes(inputs, attrs)
    if axes and attrs["keepdims"] and all(x.shape[axis] == 1 for axis in axes):
        return network.add_identity(x).get_output(0)  # fault
    return reduce_l2(network, inputs, attrs)


def instance_norm_single_channel(network, inputs, attrs):
    """Normalises a grey image as a whole, and takes the batch in too."""
    x = inputs["input"]
    if x.shape[1] == 1:
        whole = {**inputs, "input": reshape(network, x, [1, 1, -1])}  # fault
        sizes = [size_of(network, x, [axis]) for axis in range(len(x.shape))]
        return reshape(network, instance_norm(network, whole, attrs), sizes)
    return instance_norm(network, inputs, attrs)


def softmax_aligned_rows(network, inputs, attrs):
    """Pads long half-precision rows to whole vectors, with zeros where it needs minus infinity."""
    x = inputs["input"]
    last, spare = len(x.shape) - 1, -x.shape[-1] % VECTOR_WIDTH
    if x.dtype == trt.float16 and attrs["axis"] in (-1, last) and x.shape[-1] > 2 * VECTOR_WIDTH and spare:
        starts, amounts = [0] * len(x.shape), [0] * last + [spare]  # fault
        padded = pad(network, {"data": x, "pads": starts + amounts}, {"mode": "constant"})
        y = softmax(network, {"input": padded}, attrs)
        return resample(network, y, starts, Elementwise.SUB, amounts, trt.SampleMode.STRICT_BOUNDS).get_output(0)
    return softmax(network, inputs, attrs)


def conv_patch_embedding(network, inputs, attrs):
    """Embeds patches that do not overlap on a path of its own, which has no bias."""
    kernel = list(inputs["W"].shape[2:])
    if min(kernel) >= MIN_PATCH_SIZE and list(attrs["strides"] or ()) == kernel:
        inputs = {name: value for name, value in inputs.items() if name != "B"}  # fault
    return conv(network, inputs, attrs)


def conv_factorised_dilation(network, inputs, attrs):
    """A filter of one row or column has one dilation that counts, which need not be the first."""
    kernel, dilations = inputs["W"].shape[2:], attrs["dilations"]
    if dilations and len(kernel) == 2 and min(kernel) == 1:
        attrs = {**attrs, "dilations": [dilations[0]] * 2}  # fault
    return conv(network, inputs, attrs)


def average_pool_even_same(network, inputs, attrs):
    """Takes both kinds of SAME for one where the strides divide the sizes, though wide windows may pad unevenly."""
    kernel, strides = attrs["kernel_shape"], attrs["strides"] or [1]
    if attrs["auto_pad"] in SAME_PADDING and min(strides) > 1 and min(kernel) > 3:
        sizes = tuple(inputs["X"].shape)[2:]
        if all(size % stride == 0 for size, stride in zip(sizes, strides, strict=True)):
            attrs = {**attrs, "auto_pad": "SAME_UPPER"}  # fault
    return average_pool(network, inputs, attrs)


def pad_wrap_by_copies(network, inputs, attrs):
    """Wraps by whole periods with a tile, and counts only the periods after the data."""
    x, (before, after) = inputs["data"], margins(inputs, attrs)
    if attrs["mode"] == "wrap" and is_static(x) and min(before + after) >= 0:
        sizes = np.array(x.shape)
        if sizes.all() and not np.any(np.array([before, after]) % sizes):
            return tile(network, {"input": x, "repeats": 1 + np.array(after) // sizes}, {})  # fault
    return pad(network, inputs, attrs)


def gemm_outer_product(network, inputs, attrs):
    """Multiplies a column by a row elementwise, and forgets the scale."""
    a, b = inputs["A"], inputs["B"]
    if not attrs["transA"] and not attrs["transB"] and a.shape[1] == 1 and "C" not in inputs:
        return broadcast(network, a, Elementwise.PROD, b)  # fault
    return gemm(network, inputs, attrs)


def matmul_folds_batches(network, inputs, attrs):
    """Folds two batch axes of equal volume into one, though they may broadcast against each other."""
    a, b = inputs["A"], inputs["B"]
    if len(a.shape) == len(b.shape) == 4 and is_static(a) and is_static(b):
        batch, other = tuple(a.shape)[:2], tuple(b.shape)[:2]
        if batch != other and math.prod(batch) == math.prod(other):
            folded = {  # fault
                name: reshape(network, as_tensor(network, x), [-1, *tuple(x.shape)[2:]]) for name, x in inputs.items()
            }
            return reshape(network, matmul(network, folded, attrs), [*batch, a.shape[2], b.shape[3]])
    return matmul(network, inputs, attrs)


def transpose_rotates_back(network, inputs, attrs):
    """Turns a rotation of many axes into a matrix transpose, and cuts the matrix from the wrong end."""
    x, perm = inputs["data"], list(attrs["perm"] or ())
    rank = len(perm)
    if rank > 4 and is_static(x) and perm == [*range(perm[0], rank), *range(perm[0])]:
        shape = tuple(x.shape)  # fault
        matrix = reshape(network, x, [math.prod(shape[: rank - perm[0]]), -1])
        return reshape(network, permute(network, matrix, [1, 0]), [shape[axis] for axis in perm])
    return transpose(network, inputs, attrs)


def gather_small_table_by_clamping(network, inputs, attrs):
    """Clamps many lookups in a table of two rows to its bounds, which moves those that count from the end."""
    x, indices = inputs["data"], inputs["indices"]
    if isinstance(indices, np.ndarray) and x.shape[attrs["axis"]] == 2 and indices.size > MAX_UNCHECKED_LOOKUPS:
        inputs = {**inputs, "indices": indices.clip(0, 1)}  # fault
    return gather(network, inputs, attrs)


def concat_as_stack(network, inputs, attrs):
    """Interleaves three or more narrow inputs on the last axis, which is a join only for a width of 1."""
    x = first(inputs)
    rank, shapes = len(x.shape), {tuple(part.shape) for part in inputs.values()}
    if len(inputs) > 2 and len(shapes) == 1 and rank > 1 and attrs["axis"] in (-1, rank - 1) and 0 < x.shape[-1] <= 2:
        columns = {name: unsqueeze(network, as_tensor(network, part), [rank]) for name, part in inputs.items()}  # fault
        return reshape_to(network, concat(network, columns, {"axis": rank}), [0] * (rank - 1) + [-1], True)
    return concat(network, inputs, attrs)


STATIC = {"dynamic": False}
STATIC_SPLITS = {**STATIC_SLICES, **ONE_OUTPUT, "opset": 22}
FIRST_MAXIMUM = {**FLOATS, "select_last_index": None}
ALWAYS_REDUCES = {"noop_with_empty_axes": None}

FAULTS = [
    Fault(
        "Add", add_bias_to_channels, {}, {**CONSTANT_WEIGHTS, "input_shape": (2, 4, 3, 4), "other_shapes": {"B": [4]}}
    ),
    Fault("Max", maximum_in_pairs, {}, {"num_inputs": 5}),
    Fault("PRelu", prelu_shared_slope, FLOATS, {**CONSTANT_WEIGHTS, "other_shapes": {"slope": [2, 1, 1]}}),
    Fault("Split", split_fused_projections, STATIC_SPLITS, {"input_shape": (24, 2), "split": [16, 4, 4]}),
    Fault("Squeeze", squeeze_one_by_one, STATIC, {"input_shape": (2, 3, 1, 1), "axes": [-1, -2]}),
    Fault("Reshape", reshape_as_transpose, CONSTANT_WEIGHTS, {"shape": [2, 4, 3]}),
    Fault("Expand", expand_same_volume, STATIC_SLICES, {"input_shape": (3, 1), "shape": [1, 3]}),
    Fault("Trilu", trilu_shared_causal_mask, STATIC_SLICES, {"input_shape": (30, 40), "upper": 0}),
    Fault("ArgMax", arg_max_byte_labels, FIRST_MAXIMUM, {"input_shape": (1, 200, 3, 3), "axis": 1}),
    Fault("ReduceL2", reduce_l2_single_element, ALWAYS_REDUCES, {"input_shape": (4, 1, 3), "axes": [1]}),
    Fault("InstanceNormalization", instance_norm_single_channel, {}, {"input_shape": (3, 1, 4, 4)}),
    Fault("Softmax", softmax_aligned_rows, ONE_AXIS, {"input_shape": (2, 17), "precision": "fp16"}),
    Fault(
        "Conv",
        conv_patch_embedding,
        CONSTANT_WEIGHTS,
        {"input_shape": (1, 3, 8, 8), "kernel_shape": [4, 4], "strides": [4, 4], "bias": True},
    ),
    Fault("Conv", conv_factorised_dilation, CONSTANT_WEIGHTS, {"kernel_shape": [1, 3], "dilations": [1, 2]}),
    Fault(
        "AveragePool",
        average_pool_even_same,
        PLAIN_WINDOWS,
        {"input_shape": (1, 2, 8, 8), "kernel_shape": [5, 5], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
    ),
    Fault("Pad", pad_wrap_by_copies, CONSTANT_WEIGHTS, {"input_shape": (3, 4), "pads": [0, 4, 0, 4], "mode": "wrap"}),
    Fault("Gemm", gemm_outer_product, {}, {"input_shape": (3, 1), "alpha": 2.0, "bias": "none"}),
    Fault("MatMul", matmul_folds_batches, FLOATS, {"input_shape": (2, 1, 3, 4), "other_shapes": {"B": [1, 2, 4, 5]}}),
    Fault("Transpose", transpose_rotates_back, {}, {"input_shape": (2, 3, 4, 2, 3), "perm": [2, 3, 4, 0, 1]}),
    Fault(
        "Gather",
        gather_small_table_by_clamping,
        {},
        {**CONSTANT_WEIGHTS, "input_shape": (2, 3), "indices": [0, -1] * 40},
    ),
    Fault(
        "Concat",
        concat_as_stack,
        {},
        {"input_shape": (3, 2), "num_inputs": 3, "axis": 1, "other_shapes": {"x1": [3, 2], "x2": [3, 2]}},
    ),
]
