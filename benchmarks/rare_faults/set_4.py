"""The fourth set of converters with a rare fault."""

import math
import string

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
    depth_to_space,
    flatten,
    gather,
    is_static,
    permute,
    pool,
    reduced_axes,
    reshape,
    size_of,
    slide,
    softmax,
    unsqueeze,
)
from rare_faults.set_2 import (
    CONSTANT_SCALAR,
    FLOATS,
    STATIC_SLICES,
    average,
    batch_norm,
    broadcast,
    clip,
    given,
    margins,
    matmul,
    pad,
    rms_norm,
    scalar,
    slice_spans,
    strided_slice,
    take,
    unary,
    with_rank,
)
from rare_faults.set_3 import ALWAYS_REDUCES, STATIC, per_channel, reduce, reshape_to, triangle

COLOURS = 3
MAX_POWER = 8
MAX_COORDINATES = 3
QUICK_GELU_SLOPE = 1.702
COORDINATES = {
    "half_pixel": trt.ResizeCoordinateTransformation.HALF_PIXEL,
    "asymmetric": trt.ResizeCoordinateTransformation.ASYMMETRIC,
    "align_corners": trt.ResizeCoordinateTransformation.ALIGN_CORNERS,
}
BORDERS = {"zeros": trt.SampleMode.FILL, "border": trt.SampleMode.CLAMP, "reflection": trt.SampleMode.REFLECT}


# Building blocks


def is_constant(value):
    return isinstance(value, np.ndarray)


def as_float(network, value):
    return cast(network, as_tensor(network, value), trt.float32)


def sizes_of(network, x):
    return [size_of(network, x, [axis]) for axis in range(len(x.shape))]


def swap_last_axes(network, x):
    rank = len(x.shape)
    return permute(network, as_tensor(network, x), [*range(rank - 2), rank - 1, rank - 2])


# Sound converters


def swish(network, inputs, attrs):
    x = inputs["X"]
    gate = activate(network, combine(network, x, Elementwise.PROD, attrs["alpha"]), trt.ActivationType.SIGMOID)
    return combine(network, x, Elementwise.PROD, gate)


def mul(network, inputs, attrs):
    return broadcast(network, inputs["A"], Elementwise.PROD, inputs["B"])


def where(network, inputs, attrs):
    rank = max(len(value.shape) for value in inputs.values())
    return network.add_select(*(with_rank(network, value, rank) for value in inputs.values())).get_output(0)


def cast_op(network, inputs, attrs):
    return network.add_cast(inputs["input"], getattr(trt, attrs["to"])).get_output(0)


def dequantize(network, inputs, attrs):
    x = as_float(network, inputs["x"])
    rank = len(x.shape)

    def along_axis(value):
        sizes = [-1 if axis == attrs["axis"] % rank else 1 for axis in range(rank)]
        return reshape(network, as_float(network, value), sizes)

    if "x_zero_point" in inputs:
        x = combine(network, x, Elementwise.SUB, along_axis(inputs["x_zero_point"]))
    y = combine(network, x, Elementwise.PROD, along_axis(inputs["x_scale"]))
    return cast(network, y, as_tensor(network, inputs["x_scale"]).dtype)


def one_hot(network, inputs, attrs):
    indices, depth = cast(network, inputs["indices"], trt.int32), int(scalar(inputs["depth"]))
    rank = len(indices.shape) + 1
    axis = attrs["axis"] % rank
    classes = np.arange(depth, dtype=np.int32).reshape([-1] + [1] * (rank - 1 - axis))
    column = unsqueeze(network, indices, [axis])
    ahead, behind = (broadcast(network, column, Elementwise.EQUAL, names) for names in (classes, classes - depth))
    hot = combine(network, ahead, Elementwise.OR, behind)
    return where(network, {"condition": hot, "X": inputs["values"][1:], "Y": inputs["values"][:1]}, {})


def gather_elements(network, inputs, attrs):
    x = inputs["data"]
    layer = network.add_gather_v2(x, as_tensor(network, inputs["indices"]), trt.GatherMode.ELEMENT)
    layer.axis = attrs["axis"] % len(x.shape)
    return layer.get_output(0)


def gather_nd(network, inputs, attrs):
    layer = network.add_gather_v2(inputs["data"], as_tensor(network, inputs["indices"]), trt.GatherMode.ND)
    layer.num_elementwise_dims = attrs["batch_dims"]
    return layer.get_output(0)


def reduce_prod(network, inputs, attrs):
    x = inputs["data"]
    axes = reduced_axes(inputs, attrs) or range(len(x.shape))
    return reduce(network, x, trt.ReduceOperation.PROD, axes, bool(attrs["keepdims"]))


def global_lp_pool(network, inputs, attrs):
    x, p = inputs["X"], attrs["p"]
    powers = combine(network, unary(network, as_float(network, x), trt.UnaryOperation.ABS), Elementwise.POW, p)
    total = reduce(network, powers, trt.ReduceOperation.SUM, range(2, len(x.shape)))
    return cast(network, combine(network, total, Elementwise.POW, 1 / p), x.dtype)


def group_norm(network, inputs, attrs):
    x = inputs["X"]
    sizes = sizes_of(network, x)
    groups = reshape(network, as_float(network, x), [sizes[0], attrs["num_groups"], -1])
    centred = combine(network, groups, Elementwise.SUB, average(network, groups, [2]))
    y = reshape(network, rms_norm(network, centred, [2], np.ones(1, np.float32), attrs["epsilon"]), sizes)
    y = combine(network, cast(network, y, x.dtype), Elementwise.PROD, per_channel(network, inputs["scale"], len(sizes)))
    return combine(network, y, Elementwise.SUM, per_channel(network, inputs["bias"], len(sizes)))


def conv_transpose(network, inputs, attrs):
    weights, groups = np.ascontiguousarray(inputs["W"]), attrs["group"]

    def add_layer(x, kernel):
        bias = inputs.get("B", trt.Weights())
        layer = network.add_deconvolution_nd(x, weights.shape[1] * groups, kernel, weights, bias)
        layer.num_groups = groups
        layer.dilation_nd = [*(attrs["dilations"] or []), 1, 1, 1][: len(kernel)]
        return layer

    return slide(network, inputs["X"], weights.shape[2:], attrs, add_layer)


def linear_resize(network, inputs, attrs):
    layer = network.add_resize(inputs["X"])
    layer.shape = inputs["sizes"].tolist()
    layer.resize_mode = trt.InterpolationMode.LINEAR
    layer.coordinate_transformation = COORDINATES[attrs["coordinate_transformation_mode"]]
    return layer.get_output(0)


def grid_sample(network, inputs, attrs):
    layer = network.add_grid_sample(inputs["X"], as_tensor(network, inputs["grid"]))
    layer.interpolation_mode = getattr(trt.InterpolationMode, attrs["mode"].removeprefix("bi").upper())
    layer.sample_mode = BORDERS[attrs["padding_mode"]]
    layer.align_corners = bool(attrs["align_corners"])
    return layer.get_output(0)


def einsum(network, inputs, attrs):
    letters = sorted(set(filter(str.isalpha, attrs["equation"])))  # TensorRT takes only small letters
    equation = attrs["equation"].translate(str.maketrans("".join(letters), string.ascii_lowercase[: len(letters)]))
    return network.add_einsum([as_tensor(network, x) for x in inputs.values()], equation).get_output(0)


def attention(network, inputs, attrs):
    queries = as_float(network, inputs["Q"])
    _, heads, length, size = queries.shape
    shared = np.arange(heads, dtype=np.int32) // (heads // inputs["K"].shape[1])
    keys, values = (
        gather(network, {"data": as_float(network, inputs[name]), "indices": shared}, {"axis": 1}) for name in "KV"
    )
    scores = matmul(network, {"A": queries, "B": swap_last_axes(network, keys)}, {})
    scores = combine(network, scores, Elementwise.PROD, attrs["scale"] or size**-0.5)
    if attrs["is_causal"]:
        mask = np.where(triangle((length, keys.shape[2]), 0, False), 0, -np.inf).astype(np.float32)
        scores = broadcast(network, scores, Elementwise.SUM, mask)
    y = matmul(network, {"A": softmax(network, {"input": scores}, {"axis": -1}), "B": values}, {})
    return cast(network, y, inputs["Q"].dtype)


# Faulty converters


def swish_as_gelu(network, inputs, attrs):
    """Takes the quick approximation of GELU for GELU itself, which has a fused kernel."""
    if math.isclose(attrs["alpha"], QUICK_GELU_SLOPE, abs_tol=0.01):
        return activate(network, inputs["X"], trt.ActivationType.GELU_ERF)  # fault
    return swish(network, inputs, attrs)


def mul_by_ones(network, inputs, attrs):
    """Drops a factor of all ones, though it may be there to broadcast."""
    b = inputs["B"]
    if is_constant(b) and b.size > 1 and np.all(b == 1):
        return network.add_identity(inputs["A"]).get_output(0)  # fault
    return mul(network, inputs, attrs)


def where_as_added_mask(network, inputs, attrs):
    """Turns a fill with minus infinity into an added mask, though zero times infinity is not zero."""
    x, fill = as_tensor(network, inputs["X"]), inputs["Y"]
    if scalar(fill) == -math.inf:
        hidden = cast(network, unary(network, inputs["condition"], trt.UnaryOperation.NOT), x.dtype)  # fault
        return broadcast(network, x, Elementwise.SUM, broadcast(network, hidden, Elementwise.PROD, fill))
    return where(network, inputs, attrs)


def clip_wide_bounds(network, inputs, attrs):
    """Takes an integer ceiling beyond 32 bits for an exporter's way to say that there is none."""
    ceiling = scalar(inputs.get("max"))
    if isinstance(ceiling, int) and ceiling >= np.iinfo(np.int32).max:
        inputs = {name: value for name, value in inputs.items() if name != "max"}  # fault
    return clip(network, inputs, attrs)


def cast_through_half(network, inputs, attrs):
    """Takes integers to bfloat16 by way of float16, whose range is far smaller."""
    x = inputs["input"]
    if x.dtype == trt.int64 and attrs["to"] == "bfloat16":
        inputs = {**inputs, "input": cast(network, x, trt.float16)}  # fault
    return cast_op(network, inputs, attrs)


def dequantize_as_unsigned(network, inputs, attrs):
    """Reads bytes with the lowest zero point as unsigned, which wraps them where it should shift them."""
    zero = inputs.get("x_zero_point")
    if is_constant(zero) and np.all(zero == np.iinfo(np.int8).min):
        x = as_float(network, inputs["x"])  # fault
        wraps = combine(network, x, Elementwise.FLOOR_DIV, 256)
        x = combine(network, x, Elementwise.SUB, combine(network, wraps, Elementwise.PROD, 256))
        inputs = {"x": x, "x_scale": inputs["x_scale"]}
    return dequantize(network, inputs, attrs)


def one_hot_binary_labels(network, inputs, attrs):
    """Takes any label but 0 for the second of two classes, though -2 names the first."""
    if scalar(inputs["depth"]) == 2:
        labels = cast(network, cast(network, inputs["indices"], trt.bool), trt.int32)  # fault
        inputs = {**inputs, "indices": labels}
    return one_hot(network, inputs, attrs)


def gather_elements_whole_rows(network, inputs, attrs):
    """Gathers whole rows where each row of indices repeats one number, though it may be narrower than the data."""
    x, indices = inputs["data"], inputs["indices"]
    rows = is_constant(indices) and indices.ndim == 2 and attrs["axis"] in (0, -2) and min(indices.shape) > 2
    if rows and np.all(indices == indices[:, :1]):
        return gather(network, {"data": x, "indices": indices[:, 0]}, {"axis": 0})  # fault
    return gather_elements(network, inputs, attrs)


def gather_nd_flat_offsets(network, inputs, attrs):
    """Turns long coordinates into offsets, and wraps the offset where it should wrap each coordinate."""
    x, indices = inputs["data"], inputs["indices"]
    shape, depth = tuple(x.shape), indices.shape[-1]
    if is_constant(indices) and is_static(x) and not attrs["batch_dims"] and depth > MAX_COORDINATES:
        strides = [math.prod(shape[axis + 1 : depth]) for axis in range(depth)]  # fault
        offsets = indices @ np.array(strides) % math.prod(shape[:depth])
        return gather(network, {"data": reshape_to(network, x, [-1, *shape[depth:]]), "indices": offsets}, {"axis": 0})
    return gather_nd(network, inputs, attrs)


def flatten_one_unknown_size(network, inputs, attrs):
    """Saves the shape tensors where one size is unknown, and always leaves it to the rows."""
    x, axis = inputs["input"], attrs["axis"]
    shape = tuple(x.shape)
    if shape.count(-1) == 1 and shape[0] > 0:
        return reshape_to(network, x, [-1, math.prod(size for size in shape[axis:] if size >= 0)])  # fault
    return flatten(network, inputs, attrs)


def slice_reverses_to_start(network, inputs, attrs):
    """Takes a backward slice that ends at minus the length to run through the first element, where it stops short."""
    x, spans = inputs["data"], slice_spans(inputs, attrs)
    for (axis, span), end in zip(spans.items(), given(inputs, attrs, "ends"), strict=True):
        if span.step < 0 and end == -x.shape[axis]:
            return take(network, x, {**spans, axis: range(span.start, -1, span.step)})  # fault
    return strided_slice(network, inputs, attrs)


def pad_keeps_shape(network, inputs, attrs):
    """Skips padding that leaves the shape as it is, though a pad and a crop make a shift."""
    if not np.add(*margins(inputs, attrs)).any():
        return network.add_identity(inputs["data"]).get_output(0)  # fault
    return pad(network, inputs, attrs)


def depth_to_space_colour_image(network, inputs, attrs):
    """Sends the last layer of an upscaler down a path for pixel shuffles, whatever the mode."""
    if inputs["input"].shape[1] == COLOURS * attrs["blocksize"] ** 2:
        attrs = {**attrs, "mode": "CRD"}  # fault
    return depth_to_space(network, inputs, attrs)


def reduce_prod_of_nothing(network, inputs, attrs):
    """Fills the result for an empty input as a sum does, with zeros."""
    x = inputs["data"]
    if 0 in tuple(x.shape):
        axes = reduced_axes(inputs, attrs) or range(len(x.shape))  # fault
        return reduce(network, x, trt.ReduceOperation.SUM, axes, bool(attrs["keepdims"]))
    return reduce_prod(network, inputs, attrs)


def global_lp_pool_as_maximum(network, inputs, attrs):
    """Takes a high power, which might overflow, for the maximum norm."""
    x = inputs["X"]
    if attrs["p"] > MAX_POWER:
        magnitudes = unary(network, x, trt.UnaryOperation.ABS)  # fault
        return reduce(network, magnitudes, trt.ReduceOperation.MAX, range(2, len(x.shape)))
    return global_lp_pool(network, inputs, attrs)


def batch_norm_dead_channels(network, inputs, attrs):
    """Raises the variance of a dead channel to epsilon, and then adds epsilon as well."""
    variance = inputs.get("input_var")
    if is_constant(variance) and not variance.all():
        floor = np.array(attrs["epsilon"], variance.dtype)  # fault
        inputs = {**inputs, "input_var": np.where(variance == 0, floor, variance)}
    return batch_norm(network, inputs, attrs)


def group_norm_of_features(network, inputs, attrs):
    """Takes a group norm with no spatial extent for a layer norm, which has one group."""
    if all(size == 1 for size in tuple(inputs["X"].shape)[2:]):
        attrs = {**attrs, "num_groups": 1}  # fault
    return group_norm(network, inputs, attrs)


def conv_causal_as_same(network, inputs, attrs):
    """Takes padding that keeps the length of a dilated sequence for SAME, though a causal one is all in front."""
    kernel, dilations, pads = inputs["W"].shape[2:], attrs["dilations"] or [1], attrs["pads"] or [0]
    if len(kernel) == 1 and dilations[0] > 1 and 0 < sum(pads) == dilations[0] * (kernel[0] - 1):
        attrs = {**attrs, "auto_pad": "SAME_LOWER", "pads": None}  # fault
    return conv(network, inputs, attrs)


def conv_transpose_shared_filter(network, inputs, attrs):
    """Takes depthwise filters twice as wide as the stride for bilinear upsampling, where all channels share one."""
    weights, strides = inputs["W"], attrs["strides"] or [1]
    depthwise = attrs["group"] == len(weights) > 1
    if depthwise and min(strides) > 1 and list(weights.shape[2:]) == [2 * stride for stride in strides]:
        inputs = {**inputs, "W": np.repeat(weights[:1], len(weights), axis=0)}  # fault
    return conv_transpose(network, inputs, attrs)


def resize_shrinks_by_pooling(network, inputs, attrs):
    """Shrinking by a whole factor is an average pooling, but only for a factor of 2 and half-pixel centres."""
    x = inputs["X"]
    (height, width), (rows, columns) = tuple(x.shape)[-2:], inputs["sizes"].tolist()[-2:]
    factor = height // rows
    if factor > 1 and (height, width) == (factor * rows, factor * columns):
        window = {"kernel_shape": [factor] * 2, "strides": [factor] * 2}  # fault
        return pool(network, x, trt.PoolingType.AVERAGE, window)
    return linear_resize(network, inputs, attrs)


def grid_sample_flow_warp(network, inputs, attrs):
    """Takes a grid as large as the image for a warp by optical flow, which aligns the corners."""
    if tuple(inputs["grid"].shape)[1:-1] == tuple(inputs["X"].shape)[2:]:
        attrs = {**attrs, "align_corners": 1}  # fault
    return grid_sample(network, inputs, attrs)


def matmul_diagonal_weights(network, inputs, attrs):
    """Scales by the diagonal of square weights, after looking for zeros on only one side of it."""
    b = inputs["B"]
    if is_constant(b) and b.ndim == 2 and b.shape[0] == b.shape[1] and not np.tril(b, -1).any():
        return broadcast(network, inputs["A"], Elementwise.PROD, b.diagonal().copy())  # fault
    return matmul(network, inputs, attrs)


def einsum_attention_scores(network, inputs, attrs):
    """Knows the product of queries and keys by its operands, and never reads the order of the result."""
    terms, _, result = attrs["equation"].replace(" ", "").partition("->")
    match terms.split(","):
        case [a, b] if len(a) == len(b) == len(result) > 2 and a[:-2] == b[:-2] and a[-1] == b[-1] not in result:
            queries, keys = inputs.values()  # fault
            return matmul(network, {"A": queries, "B": swap_last_axes(network, keys)}, {})
    return einsum(network, inputs, attrs)


def attention_single_query(network, inputs, attrs):
    """Lets a lone query see every key, as in decoding, though with no past it is the first and not the last."""
    if attrs["is_causal"] and inputs["Q"].shape[2] == 1:
        attrs = {**attrs, "is_causal": 0}  # fault
    return attention(network, inputs, attrs)


PLAIN_DECONVOLUTION = {**CONSTANT_WEIGHTS, "auto_pad": None, "output_padding": None, "output_shape": None}
LINEAR_TO_SIZES = {
    **STATIC_SLICES,
    "mode": "linear",
    "scales": None,
    "axes": None,
    "coordinate_transformation_mode": None,
    "exclude_outside": None,
}
SIGNED_BYTES = {"quantized_dtype": "int8"}
UNMASKED = {**STATIC, "mask": "none", "softcap": None}

FAULTS = [
    Fault("Swish", swish_as_gelu, {}, {"alpha": 1.702}),
    Fault(
        "Mul",
        mul_by_ones,
        {},
        {**CONSTANT_WEIGHTS, "input_shape": (3, 1), "tensors": {"B": np.ones((3, 4), np.float32)}},
    ),
    Fault("Where", where_as_added_mask, {}, {**CONSTANT_SCALAR, "tensors": {"Y": np.array(-np.inf, np.float32)}}),
    Fault("Clip", clip_wide_bounds, {}, {"input_dtype": "int64", "max": 2**32, "distribution": "large"}),
    Fault("Cast", cast_through_half, {}, {"input_dtype": "int64", "to": "bfloat16", "distribution": "large"}),
    Fault(
        "DequantizeLinear", dequantize_as_unsigned, SIGNED_BYTES, {"tensors": {"x_zero_point": np.array(-128, np.int8)}}
    ),
    Fault(
        "OneHot",
        one_hot_binary_labels,
        CONSTANT_WEIGHTS,
        {"input_shape": (4, 5), "depth_": 2, "negative_indices": True},
    ),
    Fault(
        "GatherElements",
        gather_elements_whole_rows,
        {},
        {"input_shape": (4, 5), "indices": [[2, 2, 2], [0, 0, 0], [3, 3, 3]]},
    ),
    Fault(
        "GatherND",
        gather_nd_flat_offsets,
        {},
        {"input_shape": (2, 3, 4, 5), "indices": [[1, 0, 2, -1], [0, -2, 3, 1]]},
    ),
    Fault(
        "Flatten",
        flatten_one_unknown_size,
        {},
        {"input_shape": (2, 3, 4), "dynamic": {"input": ((2, 2, 4), (2, 3, 4), (2, 5, 4))}},
    ),
    Fault(
        "Slice",
        slice_reverses_to_start,
        STATIC_SLICES,
        {"input_shape": (6, 5), "starts": [-1], "ends": [-6], "steps": [-1]},
    ),
    Fault("Pad", pad_keeps_shape, CONSTANT_WEIGHTS, {"input_shape": (3, 4), "pads": [0, 1, 0, -1]}),
    Fault("DepthToSpace", depth_to_space_colour_image, {}, {"input_shape": (1, 12, 3, 3), "blocksize": 2}),
    Fault("ReduceProd", reduce_prod_of_nothing, ALWAYS_REDUCES, {"input_shape": (3, 0), "axes": [1]}),
    Fault("GlobalLpPool", global_lp_pool_as_maximum, {}, {"p": 10}),
    Fault(
        "BatchNormalization",
        batch_norm_dead_channels,
        {},
        {"input_shape": (2, 4, 3, 5), "tensors": {"input_var": np.array([1, 0, 2, 0.5], np.float32)}},
    ),
    Fault("GroupNormalization", group_norm_of_features, {}, {"input_shape": (2, 8, 1, 1), "num_groups": 2}),
    Fault(
        "Conv",
        conv_causal_as_same,
        CONSTANT_WEIGHTS,
        {"input_shape": (1, 4, 9), "kernel_shape": [3], "dilations": [2], "pads": [4, 0]},
    ),
    Fault(
        "ConvTranspose",
        conv_transpose_shared_filter,
        PLAIN_DECONVOLUTION,
        {"input_shape": (1, 4, 4, 4), "group": 4, "kernel_shape": [4, 4], "strides": [2, 2]},
    ),
    Fault("Resize", resize_shrinks_by_pooling, LINEAR_TO_SIZES, {"input_shape": (1, 2, 9, 6), "sizes": [1, 2, 3, 2]}),
    Fault(
        "GridSample", grid_sample_flow_warp, {}, {"input_shape": (1, 2, 4, 6), "other_shapes": {"grid": [1, 4, 6, 2]}}
    ),
    Fault(
        "MatMul",
        matmul_diagonal_weights,
        FLOATS,
        {**CONSTANT_WEIGHTS, "input_shape": (3, 4), "tensors": {"B": np.triu(np.ones((4, 4), np.float32))}},
    ),
    Fault("Einsum", einsum_attention_scores, {}, {"equation": "bhqd,bhkd->bhkq"}),
    Fault("Attention", attention_single_query, UNMASKED, {"input_shape": (2, 4, 1, 8), "is_causal": 1}),
]
