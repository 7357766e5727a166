"""Convolution, deconvolution, pooling and LRN, all on one walk over a window's taps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trtlab.core.dtypes import Array, Shape
from trtlab.trt.network.semantics.base import Arguments, LayerError, Undefined, along, computes, require_fit, unless_nan

_FEW_TAPS = 64
_VALUES_AT_ONCE = 2**20  # that a convolution copies out of its windows


@dataclass(frozen=True)
class _Axis:
    """One spatial axis of a sliding window."""

    length: int
    window: int
    stride: int
    dilation: int
    before: int
    after: int
    count: int  # window positions

    @property
    def span(self) -> int:
        return (self.count - 1) * self.stride + self.dilation * (self.window - 1) + 1


def _last(index: Sequence[Any]) -> Any:
    """An index into the last axes."""
    return (..., *index)


def _split(total: int, mode: str) -> tuple[int, int]:
    total = max(total, 0)
    return (total // 2, total - total // 2) if mode == "SAME_UPPER" else (total - total // 2, total // 2)


def _axes(args: Arguments, windows: Sequence[int], dilations: Sequence[int]) -> list[_Axis]:
    mode, axes = args["padding_mode"], []
    lengths = args.x.shape[-len(windows) :]
    for index, (n, window, dilation) in enumerate(zip(lengths, windows, dilations, strict=True)):
        stride, extent = args["stride_nd"][index], dilation * (window - 1) + 1
        before, after = args["pre_padding"][index], args["post_padding"][index]
        room = n + before + after - extent
        count = (-(-room // stride) if mode == "EXPLICIT_ROUND_UP" else room // stride) + 1
        if mode.startswith("SAME"):
            count = -(-n // stride)
            before, after = _split((count - 1) * stride + extent - n, mode)
        if count < 1:
            raise LayerError(f"a window of {extent} does not fit an axis of length {n}")
        axes.append(_Axis(n, window, stride, dilation, before, after, count))
    return axes


def _place(x: Array, offsets: Sequence[int], lengths: Sequence[int], fill: float) -> Array:
    """`x` shifted by `offsets` on a canvas whose last axes have `lengths`. What sticks out is cut."""
    canvas = np.full((*x.shape[: -len(lengths)], *lengths), fill, x.dtype)
    source, target = [], []
    for offset, length, n in zip(offsets, lengths, x.shape[-len(lengths) :], strict=True):
        first = max(-offset, 0)
        last = max(min(n, length - offset), first)
        source.append(slice(first, last))
        target.append(slice(first + offset, last + offset))
    canvas[_last(target)] = x[_last(source)]
    return canvas


def _windows(x: Array, axes: list[_Axis], fill: float) -> Array:
    """A view with the window's positions, then its taps, as last axes."""
    padded = _place(x, [axis.before for axis in axes], [axis.span for axis in axes], fill)
    extents = [axis.dilation * (axis.window - 1) + 1 for axis in axes]
    view = sliding_window_view(padded, extents, tuple(range(-len(axes), 0)))
    steps = [axis.stride for axis in axes] + [axis.dilation for axis in axes]
    return view[_last([slice(None, None, step) for step in steps])]


def _taps(windows: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return np.ndindex(*windows)


def _kernel(args: Arguments, shape: Shape) -> Array:
    kernel = args.weights("kernel").astype(np.float64) if args.input(1) is None else args.inputs[1]
    require_fit(kernel.size == math.prod(shape), f"the kernel has {kernel.size} weights, and needs {math.prod(shape)}")
    return kernel.reshape(shape)


def _with_bias(args: Arguments, y: Array, spatial: int) -> Array:
    bias = args.input(2)
    bias = args.weights("bias").astype(np.float64) if bias is None else bias
    require_fit(bias.size in (0, 1, y.shape[-spatial - 1]), "each output channel needs one bias")
    return y + along(bias, -spatial - 1, y.ndim) if bias.size else y


@computes("CONVOLUTION")
def convolution(args: Arguments) -> Array:
    windows, groups, maps = args["kernel_size_nd"], args["num_groups"], args["num_output_maps"]
    spatial, axes = len(windows), _axes(args, windows, args["dilation_nd"])
    batch, per_group = args.x.shape[: -spatial - 1], args.x.shape[-spatial - 1] // groups
    counts = [axis.count for axis in axes]
    terms = per_group * math.prod(windows)
    kernel = _kernel(args, (groups, maps // groups, terms))
    # With the taps before the positions, each position is one column of a product.
    view = np.moveaxis(_windows(args.x, axes, 0), range(-spatial, 0), range(-2 * spatial, -spatial))
    y, inner = np.empty((*batch, maps, *counts)), [slice(None)] * (spatial - 1)
    rows = max(_VALUES_AT_ONCE * counts[0] // max(view.size, 1), 1)
    for start in range(0, counts[0], rows):
        places = _last([slice(start, start + rows), *inner])
        positions = math.prod(y[places].shape[-spatial:])
        y[places] = (kernel @ view[places].reshape(*batch, groups, terms, positions)).reshape(y[places].shape)
    return _with_bias(args, y, spatial)


@computes("DECONVOLUTION")
def deconvolution(args: Arguments) -> Array:
    windows, groups, maps = args["kernel_size_nd"], args["num_groups"], args["num_output_maps"]
    strides, dilations, spatial = args["stride_nd"], args["dilation_nd"], len(windows)
    batch, (channels, *lengths) = args.x.shape[: -spatial - 1], args.x.shape[-spatial - 1 :]
    extents = [dilation * (window - 1) + 1 for dilation, window in zip(dilations, windows, strict=True)]
    full = [(n - 1) * stride + extent for n, stride, extent in zip(lengths, strides, extents, strict=True)]
    kernel = _kernel(args, (groups, channels // groups, maps // groups, *windows))
    x = args.x.reshape(*batch, groups, channels // groups, math.prod(lengths))
    y = np.zeros((*batch, maps, *full))
    for tap in _taps(windows):
        places = zip(tap, dilations, lengths, strides, strict=True)
        target = [slice(t * dilation, t * dilation + (n - 1) * s + 1, s) for t, dilation, n, s in places]
        y[_last(target)] += (np.ascontiguousarray(kernel[_last(tap)]).swapaxes(-1, -2) @ x).reshape(
            *batch, maps, *lengths
        )
    pads = list(zip(args["pre_padding"], args["post_padding"], strict=True))
    if args["padding_mode"].startswith("SAME"):
        pads = [_split(extent - s, args["padding_mode"]) for extent, s in zip(extents, strides, strict=True)]
    kept = [n - before - after for n, (before, after) in zip(full, pads, strict=True)]
    require_fit(min(kept) >= 0, "the padding is larger than the output")
    return _with_bias(args, _place(y, [-before for before, _ in pads], kept, 0), spatial)


@computes("POOLING")
def pooling(args: Arguments) -> Array:
    windows = args["window_size_nd"]
    axes, taps = _axes(args, windows, [1] * len(windows)), tuple(range(-len(windows), 0))
    real = _windows(np.ones([axis.length for axis in axes]), axes, 0).sum(taps)
    x, share = args.x.astype(np.float64), {"MAX": 0, "AVERAGE": 1}.get(args["type"], args["blend_factor"])
    excludes_padding = args["average_count_excludes_padding"]
    overhangs = _padded_count(axes) < math.prod(windows)
    # Padding is minus infinity for a maximum, and zero for an average. Of an overhang beyond it, nothing is said.
    if not real.all() and ((share != 1 and overhangs[real == 0].any()) or (share != 0 and excludes_padding)):
        raise Undefined("a pooling window holds only padding", [np.zeros(x.shape[: taps[0]] + real.shape)])
    y = np.zeros(())
    if share != 1:
        y = y + (1 - share) * _largest(_windows(x, axes, -np.inf), windows)
        unless_nan("max pooling", np.isnan(y), y)
    if share != 0:
        y = y + share * _windows(x, axes, 0).sum(taps) / (real if excludes_padding else _padded_count(axes))
    return y


def _largest(view: Array, windows: Sequence[int]) -> Array:
    """NumPy is slow to reduce many small windows, so those go tap by tap."""
    if math.prod(windows) > _FEW_TAPS:
        return view.max(tuple(range(-len(windows), 0)))
    return reduce(np.maximum, (view[_last(tap)] for tap in _taps(windows)))


def _padded_count(axes: list[_Axis]) -> Array:
    """How much of each window lies within the padded input. Overhang from rounding up does not count."""
    count = np.ones(())
    for axis in axes:
        room = axis.before + axis.length + axis.after - axis.stride * np.arange(axis.count)
        count = np.multiply.outer(count, room.clip(0, axis.window))
    return count


@computes("LRN")
def lrn(args: Arguments) -> Array:
    size, x = args["window_size"], np.moveaxis(args.x, -3, -1)
    channels = _Axis(x.shape[-1], size, 1, 1, size // 2, size // 2, x.shape[-1])
    mean_square = _windows(x * x, [channels], 0).mean(-1)
    return np.moveaxis(x / (args["k"] + args["alpha"] * mean_square) ** args["beta"], -1, -3)
