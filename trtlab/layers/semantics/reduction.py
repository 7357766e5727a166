"""Layers that combine values along axes."""

import math

import numpy as np

from trtlab.dtypes import Array
from trtlab.layers.semantics.base import (
    Call,
    LayerError,
    Meaningless,
    along,
    axes_of,
    computes,
    no_nan,
    no_overflow,
)


@computes("REDUCE")
def reduce(call: Call) -> Array:
    x, op, axes, keep = call.x, call["op"], axes_of(call["axes"]), call["keep_dims"]
    count = math.prod(x.shape[axis] for axis in axes)
    if op in ("MAX", "MIN"):
        no_nan(f"a {op} reduction", x)
        lowest, highest = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.kind in "iu" else (-np.inf, np.inf)
        return (
            x.max(axes, keepdims=keep, initial=lowest) if op == "MAX" else x.min(axes, keepdims=keep, initial=highest)
        )
    combine = np.prod if op == "PROD" else np.sum
    no_overflow(np.asarray(combine(x, axes, np.float64)), call.dtype)
    total = combine(x, axes, keepdims=keep)
    if op != "AVG":
        return total
    if x.dtype.kind in "iu" and (not count or np.any(total % count)):
        raise Meaningless("neither TensorRT nor ONNX says how an integer average is rounded")
    return total // count if x.dtype.kind in "iu" else total / count


def softmax_along(x: Array, axis: int) -> Array:
    grown = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return grown / grown.sum(axis, keepdims=True)


@computes("SOFTMAX")
def softmax(call: Call) -> Array:
    return softmax_along(call.x, axes_of(call["axes"])[0])


@computes("RAGGED_SOFTMAX")
def ragged_softmax(call: Call) -> Array:
    inside = np.arange(call.x.shape[-1]) < call.inputs[1]
    return np.where(inside, softmax_along(np.where(inside, call.x, -np.inf), -1), 0)


@computes("TOPK")
def top_k(call: Call) -> tuple[Array, Array]:
    x, axis, k = call.x, axes_of(call["axes"])[0], int(np.asarray(call.input(1, call["k"])).item())
    no_nan("top-k", x)
    if not 0 <= k <= x.shape[axis]:
        raise LayerError(f"top-k takes {k} of {x.shape[axis]} values")
    # Of equal values the one with the smaller index comes first. ~x reverses integers without overflow.
    keys = x if call["op"] == "MIN" else -x if x.dtype.kind == "f" else ~x
    order = keys.argsort(axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


@computes("CUMULATIVE")
def cumulative(call: Call) -> Array:
    axis = int(call.inputs[1].item())
    x = np.flip(call.x, axis) if call["reverse"] else call.x
    no_overflow(x.cumsum(axis, np.float64), call.dtype)
    y = x.cumsum(axis)
    if call["exclusive"]:
        y = np.where(along(np.arange(x.shape[axis]) == 0, axis, x.ndim), 0, np.roll(y, 1, axis))
    return np.flip(y, axis) if call["reverse"] else y


@computes("NORMALIZATION")
def normalization(call: Call) -> Array:
    (x, scale, bias), groups, axes = call.inputs, call["num_groups"], axes_of(call["axes"])
    shape = x.shape
    if groups != 1:
        # Channels split into (group, member), and a group's members are normalised together.
        x = x.reshape(shape[0], groups, shape[1] // groups, *shape[2:])
        axes = (2, *(axis + 1 for axis in axes if axis > 1))
        scale, bias = (each.repeat(shape[1] // each.shape[1], 1) for each in (scale, bias))
    count = math.prod(x.shape[axis] for axis in axes)
    centred = x - x.sum(axes, keepdims=True) / count
    variance = (centred**2).sum(axes, keepdims=True) / count
    return (centred / np.sqrt(variance + call["epsilon"])).reshape(shape) * scale + bias
