"""Layers that combine values along axes."""

import math

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import (
    Arguments,
    LayerError,
    Meaningless,
    along,
    axes_of,
    computes,
    no_nan,
    require_broadcast,
    require_fit,
    unless_nan,
    unless_overflow,
)

_MOST_K = 3840


@computes("REDUCE")
def reduce(args: Arguments) -> Array:
    x, op, axes, keep = args.x, args["op"], axes_of(args["axes"]), args["keep_dims"]
    count = math.prod(x.shape[axis] for axis in axes)
    if op in ("MAX", "MIN"):
        lowest, highest = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else (-np.inf, np.inf)
        y = x.max(axes, keepdims=keep, initial=lowest) if op == "MAX" else x.min(axes, keepdims=keep, initial=highest)
        return unless_nan(f"a {op} reduction", np.isnan(y), y)
    combine = np.prod if op == "PROD" else np.sum
    total = combine(x, axes, keepdims=keep)
    if args.dtype.kind in "iu":
        unless_overflow(np.asarray(combine(x, axes, np.float64, keepdims=keep)), args.dtype, total)
    if op != "AVG":
        return total
    if x.dtype.kind in "iu" and not count:
        return np.full_like(total, -128 if x.dtype == np.int8 else 0)
    if x.dtype.kind in "iu" and np.any(total % count):
        raise Meaningless("neither TensorRT nor ONNX says how an integer average is rounded")
    return total // count if x.dtype.kind in "iu" else total / count


def softmax_along(x: Array, axis: int) -> Array:
    grown = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(grown, out=grown)
    grown /= grown.sum(axis, keepdims=True)
    return grown


@computes("SOFTMAX")
def softmax(args: Arguments) -> Array:
    return softmax_along(args.x, axes_of(args["axes"])[0])


@computes("RAGGED_SOFTMAX")
def ragged_softmax(args: Arguments) -> Array:
    inside = np.arange(args.x.shape[-1]) < args.inputs[1]
    return np.where(inside, softmax_along(np.where(inside, args.x, -np.inf), -1), 0)


@computes("TOPK")
def top_k(args: Arguments) -> tuple[Array, Array]:
    x, axis, k = args.x, axes_of(args["axes"])[0], int(np.asarray(args.input(1, args["k"])).item())
    no_nan("top-k", x)
    if not 0 <= k <= x.shape[axis]:
        raise LayerError(f"top-k takes {k} of {x.shape[axis]} values")
    if k > _MOST_K and args.input(1) is not None:
        raise LayerError(f"top-k takes {k} values, and {_MOST_K} at most")
    # Of equal values the one with the smaller index comes first. ~x reverses integers without overflow.
    keys = x if args["op"] == "MIN" else -x if x.dtype.kind == "f" else ~x
    order = keys.argsort(axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


@computes("CUMULATIVE")
def cumulative(args: Arguments) -> Array:
    axis = int(args.inputs[1].item())
    x = np.flip(args.x, axis) if args["reverse"] else args.x
    y = x.cumsum(axis)
    if args.dtype.kind in "iu":
        unless_overflow(np.abs(x.cumsum(axis, np.float64)).max(axis, keepdims=True, initial=0), args.dtype, y)
    if args["exclusive"]:
        y = np.where(along(np.arange(x.shape[axis]) == 0, axis, x.ndim), 0, np.roll(y, 1, axis))
    return np.flip(y, axis) if args["reverse"] else y


@computes("NORMALIZATION")
def normalization(args: Arguments) -> Array:
    (x, scale, bias), groups, axes = args.inputs, args["num_groups"], axes_of(args["axes"])
    shape = x.shape
    if groups != 1:
        require_fit(shape[1] % groups == 0, f"{groups} groups don't divide {shape[1]} channels")
        # Channels split into (group, member), and a group's members are normalised together.
        x = x.reshape(shape[0], groups, shape[1] // groups, *shape[2:])
        axes = (2, *(axis + 1 for axis in axes if axis > 1))
        scale, bias = (array.repeat(shape[1] // array.shape[1], 1) for array in (scale, bias))
    require_broadcast(shape, scale.shape, bias.shape)
    count = math.prod(x.shape[axis] for axis in axes)
    centred = x - x.sum(axes, keepdims=True) / count
    variance = (centred**2).sum(axes, keepdims=True) / count
    return (centred / np.sqrt(variance + args["epsilon"])).reshape(shape) * scale + bias
