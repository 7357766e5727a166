"""Layers that read or write by index."""

import operator
from functools import reduce

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import (
    Arguments,
    NegativeIndex,
    Undefined,
    along,
    defined_except,
    moves,
    require_broadcast,
    require_fit,
)

_NEGATIVE = "TensorRT leaves a negative index undefined on an axis of dynamic length"

Index = tuple[Array, ...]
"""For each of some first axes, the coordinates along it. They broadcast together."""


def _element_index(x: Array, indices: Array, axis: int) -> Index:
    others = (other for other in range(x.ndim) if other != axis % x.ndim)
    require_fit(all(indices.shape[other] <= x.shape[other] for other in others), "the indices are larger than the data")
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def _nd_index(x: Array, indices: Array, shared: int) -> Index:
    """The last axis of `indices` holds coordinates, after `shared` axes that pair up one to one."""
    require_fit(shared + indices.shape[-1] <= x.ndim, "the indices have more coordinates than the data has axes")
    require_fit(x.shape[:shared] == indices.shape[:shared], "the data and the indices differ in their first sizes")
    return (*np.indices(indices.shape[:-1], sparse=True)[:shared], *np.moveaxis(indices, -1, 0))


def _axis_index(x: Array, indices: Array, axis: int, shared: int) -> Index:
    """With a `shared` axis, each item of the batch has indices of its own."""
    own = indices.shape[shared:]
    before = [along(np.arange(x.shape[other]), other, axis + len(own)) for other in range(axis)]
    if shared:
        require_broadcast(x.shape[:1], indices.shape[:1])
    return (*before, indices.reshape((*indices.shape[:shared], *[1] * (axis - shared), *own)))


def _outside(x: Array, index: Index) -> Array:
    beyond = ((own < -length) | (own >= length) for own, length in zip(index, x.shape, strict=False))
    return np.asarray(reduce(operator.or_, beyond, np.False_))


@moves("GATHER")
def gather(args: Arguments) -> Array:
    (x, indices), axis, shared = args.inputs, args["axis"], args["num_elementwise_dims"]
    if args["mode"] == "ELEMENT":
        index = _element_index(x, indices, axis)
    else:
        index = _nd_index(x, indices, shared) if args["mode"] == "ND" else _axis_index(x, indices, axis, shared)
    kept = x.shape[len(index) :]
    outside = _outside(x, index)
    if outside.any():  # TensorRT stores zero there
        y = np.zeros((*outside.shape, *kept), x.dtype)
        y[~outside] = x[tuple(np.broadcast_to(own, outside.shape)[~outside] for own in index)]
    else:
        y = np.asarray(x[index])
    negative = (own < 0 for own, size in zip(index, args.declared, strict=False) if size == -1)
    places = np.asarray(reduce(operator.or_, negative, np.False_))
    return defined_except(places.reshape(places.shape + (1,) * len(kept)), NegativeIndex, _NEGATIVE, y)


@moves("SCATTER")
def scatter(args: Arguments) -> Array:
    x, indices, updates = args.inputs
    index = _element_index(x, indices, args["axis"]) if args["mode"] == "ELEMENT" else _nd_index(x, indices, 0)
    if _outside(x, index).any():
        raise Undefined("a scatter's index is out of range")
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
