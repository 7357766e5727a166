"""Layers that read or write by index."""

from typing import Any

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import (
    Arguments,
    Undefined,
    along,
    defined_except,
    moves,
    require_broadcast,
    require_fit,
)

_OUT_OF_RANGE = "an index is out of range"


def _in_range(indices: Array, length: Any) -> Array:
    if ((indices < -length) | (indices >= length)).any():
        raise Undefined(_OUT_OF_RANGE)
    return np.where(indices < 0, indices + length, indices)


def _element_index(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    others = (other for other in range(x.ndim) if other != axis % x.ndim)
    require_fit(all(indices.shape[other] <= x.shape[other] for other in others), "the indices are larger than the data")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _in_range(indices, x.shape[axis])
    return tuple(index)


def _nd_index(x: Array, indices: Array, shared: int) -> tuple[Array, ...]:
    """The last axis of `indices` holds coordinates, after `shared` axes that pair up one to one."""
    require_fit(shared + indices.shape[-1] <= x.ndim, "the indices have more coordinates than the data has axes")
    require_broadcast(x.shape[:shared], indices.shape[:shared])
    lengths = np.array(x.shape[shared : shared + indices.shape[-1]])
    positions = np.indices(indices.shape[:-1], sparse=True)
    batch = [np.minimum(positions[axis], x.shape[axis] - 1) for axis in range(shared)]
    return (*batch, *np.moveaxis(_in_range(indices, lengths), -1, 0))


@moves("GATHER")
def gather(args: Arguments) -> Array:
    (x, indices), axis, shared = args.inputs, args["axis"], args["num_elementwise_dims"]
    if args["mode"] == "ELEMENT":
        return x[_element_index(x, indices, axis)]
    if args["mode"] == "ND":
        return x[_nd_index(x, indices, shared)]
    if not shared and x.shape[axis]:
        outside = (indices < -x.shape[axis]) | (indices >= x.shape[axis])
        places = outside.reshape(outside.shape + (1,) * (x.ndim - axis - 1))
        return defined_except(places, Undefined, _OUT_OF_RANGE, x.take(np.where(outside, 0, indices), axis))
    indices = _in_range(indices, x.shape[axis])
    if not shared:
        return x.take(indices, axis)
    require_broadcast(x.shape[:1], indices.shape[:1])
    batch = range(max(len(x), len(indices)))
    return np.stack([x[i % len(x)].take(indices[i % len(indices)], axis - 1) for i in batch])


@moves("SCATTER")
def scatter(args: Arguments) -> Array:
    x, indices, updates = args.inputs
    index = _element_index(x, indices, args["axis"]) if args["mode"] == "ELEMENT" else _nd_index(x, indices, 0)
    y = x.copy()
    require_fit(y[index].shape == updates.shape, f"the updates must have shape {list(y[index].shape)}")
    y[index] = updates
    if not np.array_equal(y[index].astype(np.float64), updates.astype(np.float64), equal_nan=True):
        raise Undefined("a scatter writes different values to one place")
    return y


@moves("ONE_HOT")
def one_hot(args: Arguments) -> Array:
    indices, (off, on), depth = args.x, args.inputs[1], int(args.inputs[2].item())
    classes = along(np.arange(depth), args["axis"], indices.ndim + 1)
    hot = np.expand_dims(np.where(indices < 0, indices + depth, indices), args["axis"]) == classes
    return np.where(hot, on, off)


@moves("NON_ZERO")
def non_zero(args: Arguments) -> Array:
    return np.argwhere(args.x.astype(np.float64) != 0).T


@moves("REVERSE_SEQUENCE")
def reverse_sequence(args: Arguments) -> Array:
    x, axis = args.x, args["sequence_axis"]
    if ((args.inputs[1] < 0) | (args.inputs[1] > x.shape[axis])).any():
        raise Undefined("a sequence length is out of range")
    require_fit(args.inputs[1].shape == (x.shape[args["batch_axis"]],), "each sequence needs one length")
    lengths = along(args.inputs[1], args["batch_axis"], x.ndim)
    steps = along(np.arange(x.shape[axis]), axis, x.ndim)
    return np.take_along_axis(x, np.where(steps < lengths, lengths - 1 - steps, steps), axis)
