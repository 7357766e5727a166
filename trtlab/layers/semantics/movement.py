"""Layers that make, rearrange or measure tensors."""

import math

import numpy as np

from trtlab.dtypes import Array
from trtlab.layers.semantics.base import Call, LayerError, Undefined, along, computes, moves


@moves("CONSTANT")
def constant(call: Call) -> Array:
    return call.weights("weights").reshape(call["shape"])


@moves("SHAPE")
def shape(call: Call) -> Array:
    return np.array(call.x.shape, np.int64)


@moves("SHUFFLE")
def shuffle(call: Call) -> Array:
    x = call.x.transpose(call["first_transpose"])
    sizes = call.input(1, call["reshape_dims"])
    if sizes is not None:
        sizes = [int(each) for each in sizes]
        if call["zero_is_placeholder"]:
            sizes = [size or _copied_size(x, axis, len(sizes)) for axis, size in enumerate(sizes)]
        known = math.prod(size for size in sizes if size != -1)
        if -1 in sizes and not known:
            raise LayerError("a reshape has a -1 beside an empty dimension")
        x = x.reshape(sizes)
    return x.transpose(call["second_transpose"])


def _copied_size(x: Array, axis: int, rank: int) -> int:
    if axis >= x.ndim:
        raise LayerError(f"a reshape of rank {x.ndim} to rank {rank} copies a dimension that does not exist")
    return x.shape[axis]


@moves("SQUEEZE")
def squeeze(call: Call) -> Array:
    axes = call.input(1)
    return np.squeeze(call.x, None if axes is None else tuple(axes.ravel().tolist()))


@moves("UNSQUEEZE")
def unsqueeze(call: Call) -> Array:
    return np.expand_dims(call.x, tuple(call.inputs[1].ravel().tolist()))


@moves("CONCATENATION")
def concatenation(call: Call) -> Array:
    return np.concatenate(call.inputs, call["axis"])


def _slice_axis(x: Array, axis: int, positions: Array, mode: str, fill: Array) -> Array:
    length = x.shape[axis]
    outside = (positions < 0) | (positions >= length)
    if not outside.any():
        return x.take(positions, axis)
    if mode == "FILL":
        one = [1 if each == axis % x.ndim else size for each, size in enumerate(x.shape)]
        extended = np.concatenate([x, np.broadcast_to(fill, one)], axis)
        return extended.take(np.where(outside, length, positions), axis)
    if mode == "STRICT_BOUNDS" or not length:
        raise LayerError(f"a slice reads outside an axis of length {length}")
    if mode == "REFLECT":
        period = max(2 * length - 2, 1)
        folded = np.abs(positions) % period
        return x.take(np.where(folded < length, folded, period - folded), axis)
    return x.take(positions % length if mode == "WRAP" else positions.clip(0, length - 1), axis)


@moves("SLICE")
def slice_(call: Call) -> Array:
    x = call.x
    starts, sizes, strides = (call.input(slot, call[name]) for slot, name in enumerate(("start", "shape", "stride"), 1))
    axes = call.input(5, call["axes"] or range(x.ndim))
    fill = np.asarray(call.input(4, 0)).astype(x.dtype).reshape(())
    if min(sizes, default=0) < 0:
        raise LayerError(f"a slice has the negative size {min(sizes)}")
    for axis, start, size, stride in zip(axes, starts, sizes, strides, strict=True):
        mode = "FILL" if 0 in sizes else call["mode"]  # an empty result reads nothing
        x = _slice_axis(x, int(axis), int(start) + int(stride) * np.arange(size), mode, fill)
    return x


@moves("PADDING")
def padding(call: Call) -> Array:
    x, before, after = call.x, call["pre_padding_nd"], call["post_padding_nd"]
    for axis, first, last in zip(range(x.ndim - len(before), x.ndim), before, after, strict=True):
        x = _slice_axis(x, axis, np.arange(-first, x.shape[axis] + last), "FILL", np.zeros((), x.dtype))
    return x


@computes("FILL")
def fill(call: Call) -> Array:
    if call["operation"] != "LINSPACE":
        raise Undefined("the network draws random numbers")
    sizes = [int(each) for each in call.input(0, call["shape"])]
    if min(sizes, default=0) < 0:
        raise LayerError(f"a fill has the negative size {min(sizes)}")
    steps = np.broadcast_to(call.input(2, call["beta"]), len(sizes))
    result = np.broadcast_to(call.input(1, call["alpha"]), sizes)
    for axis, size in enumerate(sizes):
        result = result + along(np.arange(size) * steps[axis], axis, len(sizes))
    return result


@moves("ASSERTION")
def assertion(call: Call) -> tuple[()]:
    if not call.x.all():
        raise LayerError(f"an assertion layer fails: {call['message']}")
    return ()
