"""Layers that make, rearrange or measure tensors."""

import math

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.trt.network.semantics.base import Arguments, LayerError, Undefined, along, computes, moves, require_fit


@moves("CONSTANT")
def constant(args: Arguments) -> Array:
    return args.weights("weights").reshape(args["shape"])


@moves("SHAPE")
def shape(args: Arguments) -> Array:
    return np.array(args.x.shape, np.int64)


@moves("SHUFFLE")
def shuffle(args: Arguments) -> Array:
    x = args.x.transpose(args["first_transpose"])
    sizes = args.input(1, args["reshape_dims"])
    if sizes is not None:
        sizes = [int(size) for size in sizes]
        if args["zero_is_placeholder"]:
            sizes = [size or _copied_size(x, axis, len(sizes)) for axis, size in enumerate(sizes)]
        given = math.prod(size for size in sizes if size != -1)
        if -1 in sizes and not given:
            raise LayerError("a reshape has a -1 beside an empty dimension")
        is_shape = min(sizes, default=0) >= -1 and sizes.count(-1) <= 1
        holds_all = x.size % given == 0 if -1 in sizes else x.size == given
        require_fit(is_shape and holds_all, f"{x.size} elements don't fit the shape {sizes}")
        x = x.reshape(sizes)
    return x.transpose(args["second_transpose"])


def _copied_size(x: Array, axis: int, rank: int) -> int:
    if axis >= x.ndim:
        raise LayerError(f"a reshape of rank {x.ndim} to rank {rank} copies a dimension that does not exist")
    return x.shape[axis]


@moves("SQUEEZE")
def squeeze(args: Arguments) -> Array:
    if args.input(1) is None:
        return np.squeeze(args.x)
    axes = tuple(args.inputs[1].ravel().tolist())
    require_fit(all(args.x.shape[axis] == 1 for axis in axes), "a squeezed axis must have length 1")
    return np.squeeze(args.x, axes)


@moves("UNSQUEEZE")
def unsqueeze(args: Arguments) -> Array:
    return np.expand_dims(args.x, tuple(args.inputs[1].ravel().tolist()))


@moves("CONCATENATION")
def concatenation(args: Arguments) -> Array:
    others = {tuple(np.delete(array.shape, args["axis"])) for array in args.inputs}
    require_fit(len(others) == 1, f"they differ in more than axis {args['axis']}")
    return np.concatenate(args.inputs, args["axis"])


def _slice_axis(x: Array, axis: int, positions: Array, mode: str, fill: Array) -> Array:
    length = x.shape[axis]
    outside = (positions < 0) | (positions >= length)
    if not outside.any():
        return x.take(positions, axis)
    if mode == "FILL":
        one = [1 if other == axis % x.ndim else size for other, size in enumerate(x.shape)]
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
def slice_(args: Arguments) -> Array:
    x = args.x
    starts, sizes, strides = (args.input(slot, args[name]) for slot, name in enumerate(("start", "shape", "stride"), 1))
    axes = args.input(5, args["axes"] or range(x.ndim))
    fill = np.asarray(args.input(4, 0)).astype(x.dtype).reshape(())
    if min(sizes, default=0) < 0:
        raise LayerError(f"a slice has the negative size {min(sizes)}")
    for axis, start, size, stride in zip(axes, starts, sizes, strides, strict=True):
        if size and not x.shape[int(axis)] and args["mode"] in ("CLAMP", "REFLECT"):
            raise LayerError("a slice that clamps or reflects can't lengthen an empty axis")
        mode = "FILL" if 0 in sizes else args["mode"]  # an empty result reads nothing
        x = _slice_axis(x, int(axis), int(start) + int(stride) * np.arange(size), mode, fill)
    return x


@moves("PADDING")
def padding(args: Arguments) -> Array:
    x, before, after = args.x, args["pre_padding_nd"], args["post_padding_nd"]
    for axis, first, last in zip(range(x.ndim - len(before), x.ndim), before, after, strict=True):
        x = _slice_axis(x, axis, np.arange(-first, x.shape[axis] + last), "FILL", np.zeros((), x.dtype))
    return x


@computes("FILL")
def fill(args: Arguments) -> Array:
    if args["operation"] != "LINSPACE":
        raise Undefined("the network draws random numbers")
    sizes = [int(size) for size in args.input(0, args["shape"])]
    if min(sizes, default=0) < 0:
        raise LayerError(f"a fill has the negative size {min(sizes)}")
    steps = np.broadcast_to(args.input(2, args["beta"]), len(sizes))
    result = np.broadcast_to(args.input(1, args["alpha"]), sizes)
    for axis, size in enumerate(sizes):
        result = result + along(np.arange(size) * steps[axis], axis, len(sizes))
    return result


@moves("ASSERTION")
def assertion(args: Arguments) -> tuple[()]:
    if not args.x.all():
        raise LayerError(f"an assertion layer fails: {args['message']}")
    return ()
