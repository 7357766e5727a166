"""Layers that read or write by index."""

from typing import Any

import numpy as np

from trtlab.dtypes import Array
from trtlab.layers.semantics.base import Call, Undefined, along, moves


def _in_range(indices: Array, length: Any) -> Array:
    if ((indices < -length) | (indices >= length)).any():
        raise Undefined("an index is out of range")
    return np.where(indices < 0, indices + length, indices)


def _element_index(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = _in_range(indices, x.shape[axis])
    return tuple(index)


def _nd_index(x: Array, indices: Array, shared: int) -> tuple[Array, ...]:
    """The last axis of `indices` holds coordinates, after `shared` axes that pair up one to one."""
    lengths = np.array(x.shape[shared : shared + indices.shape[-1]])
    positions = np.indices(indices.shape[:-1], sparse=True)
    batch = [np.minimum(positions[axis], x.shape[axis] - 1) for axis in range(shared)]
    return (*batch, *np.moveaxis(_in_range(indices, lengths), -1, 0))


@moves("GATHER")
def gather(call: Call) -> Array:
    (x, indices), axis, shared = call.inputs, call["axis"], call["num_elementwise_dims"]
    if call["mode"] == "ELEMENT":
        return x[_element_index(x, indices, axis)]
    if call["mode"] == "ND":
        return x[_nd_index(x, indices, shared)]
    indices = _in_range(indices, x.shape[axis])
    if not shared:
        return x.take(indices, axis)
    batch = range(max(len(x), len(indices)))
    return np.stack([x[i % len(x)].take(indices[i % len(indices)], axis - 1) for i in batch])


@moves("SCATTER")
def scatter(call: Call) -> Array:
    x, indices, updates = call.inputs
    index = _element_index(x, indices, call["axis"]) if call["mode"] == "ELEMENT" else _nd_index(x, indices, 0)
    y = x.copy()
    y[index] = updates
    if not np.array_equal(y[index].astype(np.float64), updates.astype(np.float64), equal_nan=True):
        raise Undefined("a scatter writes different values to one place")
    return y


@moves("ONE_HOT")
def one_hot(call: Call) -> Array:
    indices, (off, on), depth = call.x, call.inputs[1], int(call.inputs[2].item())
    classes = along(np.arange(depth), call["axis"], indices.ndim + 1)
    hot = np.expand_dims(np.where(indices < 0, indices + depth, indices), call["axis"]) == classes
    return np.where(hot, on, off)


@moves("NON_ZERO")
def non_zero(call: Call) -> Array:
    return np.argwhere(call.x.astype(np.float64) != 0).T


@moves("REVERSE_SEQUENCE")
def reverse_sequence(call: Call) -> Array:
    x, axis = call.x, call["sequence_axis"]
    if ((call.inputs[1] < 0) | (call.inputs[1] > x.shape[axis])).any():
        raise Undefined("a sequence length is out of range")
    lengths = along(call.inputs[1], call["batch_axis"], x.ndim)
    steps = along(np.arange(x.shape[axis]), axis, x.ndim)
    return np.take_along_axis(x, np.where(steps < lengths, lengths - 1 - steps, steps), axis)
