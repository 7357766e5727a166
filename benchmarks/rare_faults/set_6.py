"""The sixth set of converters with a rare fault."""

import itertools
import math
import re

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
    first,
    gather,
    gemm,
    is_centred,
    is_static,
    max_pool,
    reduced_axes,
    unsqueeze,
)
from rare_faults.set_2 import (
    CONSTANT_SCALAR,
    FLOATS,
    STATIC_SLICES,
    broadcast,
    clip,
    given,
    matmul,
    pad,
    power,
    rms_norm,
    scalar,
    strided_slice,
    take,
    top_k,
    unary,
)
from rare_faults.set_3 import ALWAYS_REDUCES, STATIC, add, arg_max, reduce, reshape_op, reshape_to
from rare_faults.set_4 import (
    LINEAR_TO_SIZES,
    SIGNED_BYTES,
    UNMASKED,
    as_float,
    attention,
    dequantize,
    einsum,
    is_constant,
    linear_resize,
    where,
)
from rare_faults.set_5 import join, magnitude

BYTE_RANGES = {(0, 255), (-128, 127)}
EXACT_INTEGERS = {trt.float32: 2**24, trt.float16: 2**11, trt.bfloat16: 2**8}
RECURRENT_ACTIVATIONS = {
    "Tanh": trt.ActivationType.TANH,
    "Relu": trt.ActivationType.RELU,
    "Sigmoid": trt.ActivationType.SIGMOID,
}
MAX_ROOT = 16
MIN_RAMP_LENGTH = 4
MAX_WINDOW_LENGTH = 256
MAX_AXIS_RUNS = 3
MAX_SCALE_OFFSET = 0.1
SIZE_TOLERANCE = 0.01
CASCADE_WINDOW = 5
CLASSIFIER_PLANE = (7, 7)
MIN_REUSE = 4
MIN_FACTORED_SIZE = 4


# Building blocks


def mark_places(network, places, length, axis, dtype):
    """Compares places with the numbers along an axis, in some type."""
    numbers = np.arange(length, dtype=np.int32).reshape([-1] + [1] * (len(places.shape) - 1 - axis))
    numbers = cast(network, as_tensor(network, numbers), dtype)
    return broadcast(network, cast(network, places, dtype), Elementwise.EQUAL, numbers)


def mark_maximum(network, x, axis, dtype):
    axis %= len(x.shape)
    places = arg_max(network, {"data": x}, {"axis": axis, "keepdims": 1})
    return cast(network, mark_places(network, cast(network, places, trt.int32), x.shape[axis], axis, dtype), x.dtype)


def count_up(network, start, delta, count):
    layer = network.add_fill([count], trt.FillOperation.LINSPACE, trt.float32)
    layer.alpha, layer.beta = start, delta
    return layer.get_output(0)


def unroll_rnn(network, inputs, attrs, kind):
    """A forward RNN over a sequence of known length, from a state of zeros."""
    x, size = inputs["X"], attrs["hidden_size"]
    steps = matmul(network, {"A": x, "B": inputs["W"][0].T}, {})
    if "B" in inputs:
        steps = broadcast(network, steps, Elementwise.SUM, inputs["B"][0, :size] + inputs["B"][0, size:])
    states = []
    for time in range(x.shape[0]):
        step = take(network, steps, {0: range(time, time + 1)})
        if states:
            carried = matmul(network, {"A": states[-1], "B": inputs["R"][0].T}, {})
            step = combine(network, step, Elementwise.SUM, carried)
        if attrs["clip"] is not None:
            step = activate(network, step, trt.ActivationType.CLIP, -attrs["clip"], attrs["clip"])
        states.append(activate(network, step, kind))
    return unsqueeze(network, join(network, states, 0), [1])


# Sound converters


def total(network, inputs, attrs):
    y, *others = (as_float(network, part) for part in inputs.values())
    for part in others:
        y = broadcast(network, y, Elementwise.SUM, part)
    return network.add_cast(y, first(inputs).dtype).get_output(0)


def less(network, inputs, attrs):
    return broadcast(network, inputs["A"], Elementwise.LESS, inputs["B"])


def hardmax(network, inputs, attrs):
    return mark_maximum(network, inputs["input"], attrs["axis"], trt.int32)


def global_max_pool(network, inputs, attrs):
    return reduce(network, inputs["X"], trt.ReduceOperation.MAX, range(2, len(inputs["X"].shape)))


def reduce_l1(network, inputs, attrs):
    x = inputs["data"]
    axes = reduced_axes(inputs, attrs) or range(len(x.shape))
    return reduce(network, magnitude(network, x), trt.ReduceOperation.SUM, axes, bool(attrs["keepdims"]))


def rms_normalize(network, inputs, attrs):
    x = as_float(network, inputs["X"])
    axes = range(attrs["axis"] % len(x.shape), len(x.shape))
    return cast(network, rms_norm(network, x, axes, inputs["scale"], attrs["epsilon"]), inputs["X"].dtype)


def scatter_elements(network, inputs, attrs):
    data, indices, updates = (as_tensor(network, inputs[name]) for name in ("data", "indices", "updates"))
    layer = network.add_scatter(data, indices, updates, trt.ScatterMode.ELEMENT)
    layer.axis = attrs["axis"] % len(data.shape)
    return layer.get_output(0)


def resize_by_scales(network, inputs, attrs):
    layer = network.add_resize(inputs["X"])
    layer.scales = inputs["scales"].tolist()
    layer.resize_mode = trt.InterpolationMode.NEAREST
    layer.coordinate_transformation = trt.ResizeCoordinateTransformation.ASYMMETRIC
    layer.nearest_rounding = trt.ResizeRoundMode.FLOOR
    return layer.get_output(0)


# Faulty converters


def clip_as_saturating_cast(network, inputs, attrs):
    """Takes a clip to the range of a byte for a cast to one, which drops the fractions too."""
    if tuple(scalar(given(inputs, attrs, name)) for name in ("min", "max")) in BYTE_RANGES:
        whole = cast(network, clip(network, inputs, attrs), trt.int32)  # fault
        return cast(network, whole, inputs["input"].dtype)
    return clip(network, inputs, attrs)


def power_as_repeated_roots(network, inputs, attrs):
    """Takes a higher root as a chain of square roots, which is right only for a degree that is a power of 2."""
    x, exponent = inputs["X"], scalar(inputs["Y"])
    if exponent is not None and inputs["Y"].ndim == 0 and 1 / MAX_ROOT <= exponent < 0.5:
        degree = round(1 / exponent)
        if math.isclose(degree * exponent, 1, rel_tol=1e-6):
            for _ in range(degree.bit_length() - 1):  # fault
                x = unary(network, x, trt.UnaryOperation.SQRT)
            return x
    return power(network, inputs, attrs)


def sum_shares_constants(network, inputs, attrs):
    """Stores equal constants once, and so adds them once."""
    keys = [(part.shape, part.tobytes()) if is_constant(part) else name for name, part in inputs.items()]
    if len(set(keys)) < len(keys):
        inputs = dict(zip(keys, inputs.values(), strict=True))  # fault
    return total(network, inputs, attrs)


def add_ramp_as_fill(network, inputs, attrs):
    """Generates evenly spaced offsets to save storing them, and starts them at 0."""
    a, b = inputs["A"], inputs["B"]
    if is_constant(b) and b.ndim == 1 and len(b) >= MIN_RAMP_LENGTH:
        steps = np.unique(np.diff(b.astype(np.float64)))
        if len(steps) == 1 and steps[0]:
            inputs = {"A": a, "B": cast(network, count_up(network, 0, steps[0], len(b)), a.dtype)}  # fault
    return add(network, inputs, attrs)


def less_than_largest_float(network, inputs, attrs):
    """Takes a comparison with the largest float for a test of finiteness, though minus infinity is less."""
    a, b = inputs["A"], inputs["B"]
    if a.dtype == trt.float32 and scalar(b) == float(np.finfo(np.float32).max):
        inputs = {"A": magnitude(network, a), "B": b}  # fault
    return less(network, inputs, attrs)


def where_as_cast(network, inputs, attrs):
    """A choice between 1 and 0 is a cast of the condition, but only in that order."""
    x, y = inputs["X"], inputs["Y"]
    if {scalar(x), scalar(y)} == {0, 1} and x.ndim == y.ndim == 0 and x.dtype.kind == "f":
        return cast(network, inputs["condition"], as_tensor(network, x).dtype)  # fault
    return where(network, inputs, attrs)


def hardmax_long_axis(network, inputs, attrs):
    """Where the input's type cannot count the axis it counts in half precision, which is no better."""
    x, axis = inputs["input"], attrs["axis"]
    if x.shape[axis] > EXACT_INTEGERS[x.dtype]:
        return mark_maximum(network, x, axis, trt.float16)  # fault
    return hardmax(network, inputs, attrs)


def global_max_pool_prime_length(network, inputs, attrs):
    """Folds a long sequence into a plane, and trims it to a square if its length has no factor."""
    x = inputs["X"]
    if len(x.shape) != 3 or not is_static(x) or x.shape[2] <= MAX_WINDOW_LENGTH:
        return global_max_pool(network, inputs, attrs)
    batch, channels, length = x.shape
    for rows in range(math.isqrt(length), 1, -1):
        if length % rows == 0:
            break
    else:
        rows = math.isqrt(length)  # fault
        x = take(network, x, {2: range(rows * rows)})
    plane = reshape_to(network, x, [batch, channels, rows, -1])
    return reshape_to(network, global_max_pool(network, {"X": plane}, attrs), [batch, channels, 1])


def reduce_l1_interleaved_axes(network, inputs, attrs):
    """Views the input as outer, reduced and inner parts, and takes in the kept axes between scattered ones."""
    rank = len(inputs["data"].shape)
    axes = {axis % rank for axis in reduced_axes(inputs, attrs)}
    runs = [reduced for reduced, _ in itertools.groupby(axis in axes for axis in range(rank))]
    if len(runs) > MAX_AXIS_RUNS and not runs[0]:
        inputs = {**inputs, "axes": range(min(axes), max(axes) + 1)}  # fault
    return reduce_l1(network, inputs, attrs)


def rms_normalize_zero_centred_scale(network, inputs, attrs):
    """Takes a scale near zero for one that is stored as an offset from 1."""
    scale = inputs["scale"]
    if is_constant(scale) and scale.size > 1 and np.abs(scale).max() < MAX_SCALE_OFFSET:
        inputs = {**inputs, "scale": scale + np.ones_like(scale)}  # fault
    return rms_normalize(network, inputs, attrs)


def scatter_elements_as_masked_fill(network, inputs, attrs):
    """Writes one value to many places through a mask, which misses the places that count from the end."""
    x, indices, updates = inputs["data"], inputs["indices"], inputs["updates"]
    constant = is_constant(indices) and is_constant(updates) and updates.dtype.kind == "f"
    if constant and is_static(x) and updates.size > 1 and len(np.unique(updates)) == 1:
        mask, places = np.zeros(tuple(x.shape), bool), np.indices(indices.shape)  # fault
        places[attrs["axis"]] = indices
        mask[tuple(places[:, indices >= 0])] = True
        return where(network, {"condition": mask, "X": updates.ravel()[:1], "Y": x}, {})
    return scatter_elements(network, inputs, attrs)


def resize_snaps_sizes(network, inputs, attrs):
    """Takes a size just short of a whole number for a rounding error in the scale, and rounds it up."""
    shape = np.array(inputs["X"].shape)
    sizes = shape * inputs["scales"].astype(np.float64)
    short = np.ceil(sizes) - sizes
    near = (short > 0) & (short < SIZE_TOLERANCE)
    if near.any():
        scales = np.where(near, (np.ceil(sizes) + SIZE_TOLERANCE) / shape, inputs["scales"])  # fault
        inputs = {**inputs, "scales": scales}
    return resize_by_scales(network, inputs, attrs)


def resize_keeps_aspect_ratio(network, inputs, attrs):
    """Fits the image inside the sizes, whether it is to fit them or to cover them."""
    if attrs.get("keep_aspect_ratio_policy") in ("not_larger", "not_smaller"):
        shape = np.array(inputs["X"].shape)  # fault
        inputs = {**inputs, "sizes": np.floor(shape * min(inputs["sizes"] / shape) + 0.5).astype(np.int64)}
    return linear_resize(network, inputs, attrs)


def einsum_diagonal_operand(network, inputs, attrs):
    """Slices the diagonal out of a first operand that repeats its letter, with a stride one short."""
    found = re.fullmatch(r"(\w)\1(,.+)", attrs["equation"].replace(" ", ""))
    if found and is_static(first(inputs)):
        name, x = next(iter(inputs.items()))  # fault
        diagonal = take(network, reshape_to(network, x, [-1]), {0: range(0, x.shape[0] ** 2, x.shape[0])})
        inputs, attrs = {**inputs, name: diagonal}, {**attrs, "equation": found[1] + found[2]}
    return einsum(network, inputs, attrs)


def top_k_of_old_opsets(network, inputs, attrs):
    """Where k is an attribute there is no `largest`, whose absence it reads as false."""
    if "K" not in inputs:
        attrs = {**attrs, "largest": attrs.get("largest")}  # fault
    return top_k(network, inputs, attrs)


def conv_skips_pruned_filters(network, inputs, attrs):
    """Fills the channels of pruned filters with zeros, where they still have their bias."""
    alive = inputs["W"].reshape(len(inputs["W"]), -1).any(axis=1)
    if "B" in inputs and not alive.all():
        inputs = {**inputs, "B": np.where(alive, inputs["B"], np.zeros_like(inputs["B"]))}  # fault
    return conv(network, inputs, attrs)


def conv_centre_tap(network, inputs, attrs):
    """Keeps only the centre of a filter whose other taps fall in the padding, after checking only the height."""
    x, weights, dilations = inputs["X"], inputs["W"], list(attrs["dilations"] or [1])
    if weights.shape[2:] == (3, 3) and list(attrs["pads"] or ()) == dilations * 2 and dilations[0] >= x.shape[2] > 0:
        inputs = {**inputs, "W": weights[:, :, 1:2, 1:2]}  # fault
        attrs = {**attrs, "pads": None, "dilations": None}
    return conv(network, inputs, attrs)


def matmul_as_shuffle(network, inputs, attrs):
    """Turns a product with a permutation matrix into a gather, by the inverse permutation."""
    b = inputs["B"]
    binary = is_constant(b) and b.ndim == 2 and np.all((b == 0) | (b == 1))
    if binary and np.all(b.sum(axis=0) == 1) and np.all(b.sum(axis=1) == 1):
        return gather(network, {"data": inputs["A"], "indices": b.argmax(axis=1)}, {"axis": -1})  # fault
    return matmul(network, inputs, attrs)


def matmul_requantizes_weights(network, inputs, attrs):
    """Folds the scales of the channels into their mean, which clips the larger channels."""
    b, scales = inputs["B"], attrs.get("scales", {}).get("B")
    if is_constant(b) and np.size(scales) > 1:
        limit = np.iinfo(np.int8).max * np.mean(scales)  # fault
        inputs = {**inputs, "B": b.clip(-limit, limit).astype(b.dtype)}
    return matmul(network, inputs, attrs)


def gemm_low_rank_weights(network, inputs, attrs):
    """Factors weights of low rank into two thin matrices, and gives the singular values to both."""
    b = inputs["B"]
    if is_constant(b) and min(b.shape) >= MIN_FACTORED_SIZE and np.isfinite(b).all():
        rank = np.linalg.matrix_rank(b.astype(np.float32))
        if 0 < 2 * rank <= min(b.shape):
            left, values, right = np.linalg.svd((b.T if attrs["transB"] else b).astype(np.float32))  # fault
            down, up = left[:, :rank] * values[:rank], values[:rank, None] * right[:rank]
            plain = {**attrs, "transB": 0}
            thin = gemm(network, {"A": inputs["A"], "B": down.astype(b.dtype)}, {**plain, "alpha": 1.0})
            return gemm(network, {**inputs, "A": thin, "B": up.astype(b.dtype)}, {**plain, "transA": 0})
    return gemm(network, inputs, attrs)


def max_pool_as_cascade(network, inputs, attrs):
    """Chains small windows to make a wide one, and miscounts them, since each adds one less than its size."""
    kernel = attrs["kernel_shape"]
    square = len(kernel) == 2 and kernel[0] == kernel[1] > CASCADE_WINDOW
    dense = max(attrs["strides"] or [1]) == 1
    if square and dense and kernel[0] % (CASCADE_WINDOW - 1) == 1 and is_centred(kernel, attrs["pads"]):
        x = inputs["X"]  # fault
        small = {**attrs, "kernel_shape": [CASCADE_WINDOW] * 2, "pads": [CASCADE_WINDOW // 2] * 4}
        for _ in range(kernel[0] // CASCADE_WINDOW):
            x = max_pool(network, {"X": x}, small)
        return x
    return max_pool(network, inputs, attrs)


def average_pool_as_adaptive(network, inputs, attrs):
    """Takes a pooling whose result has the size that classifiers expect for an adaptive one, with even bins."""
    x, y = inputs["X"], average_pool(network, inputs, attrs)
    if tuple(y.shape)[2:] == CLASSIFIER_PLANE:
        bins, rest = np.divmod(tuple(x.shape)[2:], CLASSIFIER_PLANE)
        if bins.all() and not rest.any():
            return average_pool(network, inputs, {"kernel_shape": bins.tolist(), "strides": bins.tolist()})  # fault
    return y


def pad_unset_fill(network, inputs, attrs):
    """Takes a fill of NaN for an exporter's way to say that there is none."""
    fill = scalar(inputs.get("constant_value"))
    if fill is not None and math.isnan(fill):
        inputs = {name: value for name, value in inputs.items() if name != "constant_value"}  # fault
    return pad(network, inputs, attrs)


def slice_narrows_ends(network, inputs, attrs):
    """Narrows the ends to 32 bits, and saturates only those that exporters use for no end."""
    ends = [int(end) for end in given(inputs, attrs, "ends")]
    for place, end in enumerate(ends):
        if abs(end) >= np.iinfo(np.int64).max:
            ends[place] = np.iinfo(np.int32).max * (1 if end > 0 else -1)
        elif end.bit_length() > 31:
            ends[place] = int(np.int64(end).astype(np.int32))  # fault
    return strided_slice(network, {**inputs, "ends": ends}, attrs)


def reshape_copies_from_the_end(network, inputs, attrs):
    """Counts the zeros that follow a -1 from the end, as it would after an ellipsis."""
    x, shape = inputs["data"], inputs["shape"].tolist()
    if not attrs.get("allowzero") and is_static(x) and -1 in shape and 0 in shape[shape.index(-1) :]:
        for place in range(shape.index(-1) - len(shape), 0):  # fault
            shape[place] = shape[place] or x.shape[place]
    return reshape_op(network, {**inputs, "shape": shape}, attrs)


def concat_stops_at_empty_input(network, inputs, attrs):
    """Trims empty inputs from the end of the list, and takes the first that it meets for the start of them."""
    lengths = [part.shape[attrs["axis"]] for part in inputs.values()]
    if lengths[0] and 0 in lengths:
        inputs = dict(list(inputs.items())[: lengths.index(0)])  # fault
    return concat(network, inputs, attrs)


def gather_reads_rows_once(network, inputs, attrs):
    """Reads each of a few much used rows once and repeats it, which sorts the result."""
    indices = inputs["indices"]
    if is_constant(indices) and indices.ndim == 1:
        rows, counts = np.unique(indices, return_counts=True)
        if len(rows) > 1 and counts.min() >= MIN_REUSE:
            few = gather(network, {**inputs, "indices": rows}, attrs)  # fault
            inputs = {"data": few, "indices": np.repeat(np.arange(len(rows)), counts)}
    return gather(network, inputs, attrs)


def attention_value_head_size(network, inputs, attrs):
    """Spells out the default scale where the head sizes differ, from the size of the values."""
    size = inputs["V"].shape[3]
    if size != inputs["Q"].shape[3] and not attrs["scale"]:
        attrs = {**attrs, "scale": size**-0.5}  # fault
    return attention(network, inputs, attrs)


def dequantize_in_blocks(network, inputs, attrs):
    """Spreads the scales of blocks by tiling them, where it should repeat each in turn."""
    if attrs.get("block_size"):
        x = as_float(network, inputs["x"])  # fault
        places = np.arange(x.shape[attrs["axis"]]) % inputs["x_scale"].shape[attrs["axis"]]
        for name, operation in (("x_zero_point", Elementwise.SUB), ("x_scale", Elementwise.PROD)):
            if name in inputs:
                spread = gather(network, {"data": as_float(network, inputs[name]), "indices": places}, attrs)
                x = combine(network, x, operation, spread)
        return cast(network, x, as_tensor(network, inputs["x_scale"]).dtype)
    return dequantize(network, inputs, attrs)


def rnn_unknown_activation(network, inputs, attrs):
    """Falls back on the default for an activation that it does not know."""
    try:
        kind = RECURRENT_ACTIVATIONS[(attrs["activations"] or ["Tanh"])[0]]
    except KeyError:
        kind = trt.ActivationType.TANH  # fault
    return unroll_rnn(network, inputs, attrs, kind)


NO_REDUCTION = {"reduction": None}
NEAREST_BY_SCALES = {
    **STATIC_SLICES,
    "mode": "nearest",
    "sizes": None,
    "axes": None,
    "coordinate_transformation_mode": "asymmetric",
    "nearest_mode": "floor",
}
FORWARD_RNN = {
    **STATIC_SLICES,
    "direction": None,
    "layout": None,
    "outputs": None,
    "initial_state": False,
    "lengths": False,
}
RAMP = np.arange(1, 5, dtype=np.float32)
ONE_FILTER_PRUNED = np.ones((4, 4, 3, 3), np.float32) * np.array([1, 0, 2, 1], np.float32).reshape(4, 1, 1, 1)

FAULTS = [
    Fault("Clip", clip_as_saturating_cast, {}, {"min": 0, "max": 255}),
    Fault(
        "Pow",
        power_as_repeated_roots,
        FLOATS,
        {**CONSTANT_SCALAR, "distribution": "positive", "tensors": {"Y": np.array(1 / 3, np.float32)}},
    ),
    Fault("Sum", sum_shares_constants, {}, {**CONSTANT_WEIGHTS, "num_inputs": 3, "tensors": {"x1": RAMP, "x2": RAMP}}),
    Fault("Add", add_ramp_as_fill, {}, {**CONSTANT_WEIGHTS, "tensors": {"B": RAMP}}),
    Fault(
        "Less",
        less_than_largest_float,
        {},
        {**CONSTANT_SCALAR, "distribution": "nonfinite", "tensors": {"B": np.array(np.finfo(np.float32).max)}},
    ),
    Fault(
        "Where",
        where_as_cast,
        {},
        {**CONSTANT_SCALAR, "tensors": {"X": np.array(0, np.float32), "Y": np.array(1, np.float32)}},
    ),
    Fault("Hardmax", hardmax_long_axis, {**ONE_AXIS, **STATIC}, {"input_shape": (16, 5000), "precision": "fp16"}),
    Fault("GlobalMaxPool", global_max_pool_prime_length, {}, {"input_shape": (2, 16, 283)}),
    Fault("ReduceL1", reduce_l1_interleaved_axes, ALWAYS_REDUCES, {"input_shape": (2, 3, 4, 5), "axes": [1, 3]}),
    Fault(
        "RMSNormalization", rms_normalize_zero_centred_scale, {}, {**CONSTANT_WEIGHTS, "tensors": {"scale": RAMP / 100}}
    ),
    Fault(
        "ScatterElements",
        scatter_elements_as_masked_fill,
        NO_REDUCTION,
        {
            **CONSTANT_WEIGHTS,
            "input_shape": (7,),
            "indices": [1, -1, 3],
            "tensors": {"updates": np.ones(3, np.float32)},
        },
    ),
    Fault("Resize", resize_snaps_sizes, NEAREST_BY_SCALES, {"scales": [1, 1, 1, 0.333]}),
    Fault(
        "Resize",
        resize_keeps_aspect_ratio,
        LINEAR_TO_SIZES,
        {"sizes": [1, 2, 8, 9], "keep_aspect_ratio_policy": "not_smaller"},
    ),
    Fault("Einsum", einsum_diagonal_operand, {}, {"equation": "ii,ij->ij"}),
    Fault("TopK", top_k_of_old_opsets, CONSTANT_WEIGHTS, {"opset": 9, "k": 2}),
    Fault("Conv", conv_skips_pruned_filters, CONSTANT_WEIGHTS, {"bias": True, "tensors": {"W": ONE_FILTER_PRUNED}}),
    Fault(
        "Conv",
        conv_centre_tap,
        CONSTANT_WEIGHTS,
        {"input_shape": (1, 4, 4, 12), "dilations": [6, 6], "pads": [6, 6, 6, 6]},
    ),
    Fault(
        "MatMul",
        matmul_as_shuffle,
        FLOATS,
        {**CONSTANT_WEIGHTS, "tensors": {"B": np.eye(4, dtype=np.float32)[[1, 2, 3, 0]]}},
    ),
    Fault(
        "MatMul",
        matmul_requantizes_weights,
        FLOATS,
        {**CONSTANT_WEIGHTS, "precision": "int8", "quantization": "per_channel"},
    ),
    Fault(
        "Gemm", gemm_low_rank_weights, {}, {**CONSTANT_WEIGHTS, "bias": "none", "tensors": {"B": np.outer(RAMP, RAMP)}}
    ),
    Fault(
        "MaxPool",
        max_pool_as_cascade,
        NO_INDICES,
        {"input_shape": (1, 2, 12, 12), "kernel_shape": [9, 9], "pads": [4, 4, 4, 4]},
    ),
    Fault(
        "AveragePool",
        average_pool_as_adaptive,
        PLAIN_WINDOWS,
        {"input_shape": (1, 2, 14, 14), "kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    ),
    Fault("Pad", pad_unset_fill, CONSTANT_WEIGHTS, {"constant_value": math.nan}),
    Fault("Slice", slice_narrows_ends, STATIC_SLICES, {"ends": [2**32 - 1]}),
    Fault("Reshape", reshape_copies_from_the_end, CONSTANT_WEIGHTS, {"shape": [-1, 0]}),
    Fault(
        "Concat",
        concat_stops_at_empty_input,
        {},
        {"input_shape": (2, 3), "num_inputs": 3, "other_shapes": {"x1": [0, 3], "x2": [4, 3]}},
    ),
    Fault("Gather", gather_reads_rows_once, {}, {"input_shape": (5, 3), "indices": [3, 1] * 4}),
    Fault("Attention", attention_value_head_size, UNMASKED, {"other_shapes": {"K": [2, 2, 4, 8], "V": [2, 2, 4, 16]}}),
    Fault(
        "DequantizeLinear",
        dequantize_in_blocks,
        {**SIGNED_BYTES, **STATIC},
        {"input_shape": (1, 8), "block_size": 2, "zero_point": None, "tensors": {"x_scale": RAMP.reshape(1, 4)}},
    ),
    Fault("RNN", rnn_unknown_activation, FORWARD_RNN, {"activations": ["Softsign"]}),
]
