"""Pooling and convolution."""

import math
from functools import partial

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import FEEDING, Axes, Declaration, Operands, each, given
from trtlab.space.data import Operand, weights
from trtlab.space.op import Shapes

_AUTO_PAD = [None, "SAME_UPPER", "SAME_LOWER", "VALID"]
_POOL_SHAPES = [(1, 2, 5, 5), (2, 3, 6, 7), (1, 2, 9), (1, 2, 4, 5, 4)]
_POOL: Axes = {
    "kernel_shape": [(2, 2), (3, 3), (1, 2), (3,), (2, 2, 2)],
    "strides": [None, (2, 2), (1, 3), (3, 3), (2,), (2, 1, 2)],
    "pads": [None, (1, 1, 1, 1), (0, 0, 1, 1), (0, 1, 0, 0), (1, 0, 1, 1), (1, 2)],
    "ceil_mode": [None, 1],
    "auto_pad": _AUTO_PAD,
    "dilations": [None, (1, 1), (2, 2)],
}


def _per_axis(c: Config, name: str, count: int, default: int, least: int) -> list[int]:
    values = given(c, name, [default] * count)
    require(len(values) == count, f"{name} must be {count} numbers for this rank")
    require(min(values) >= least, f"{name} must be at least {least}")
    return values


def _geometry(c: Config, shape: tuple[int, ...], kernel: list[int]) -> list[tuple[int, int, int, int, int]]:
    """Length, stride, extent, and padding before and after, for each spatial axis."""
    count = len(shape) - 2
    require(count >= 1, "X must have a batch, a channel and a spatial axis")
    require(
        len(kernel) == count and min(kernel) >= 1,
        f"the kernel must be {count} positive numbers for this rank",
    )
    require(c["pads"] is None or c["auto_pad"] in (None, "NOTSET"), "pads and auto_pad exclude each other")
    strides, dilations = _per_axis(c, "strides", count, 1, 1), _per_axis(c, "dilations", count, 1, 1)
    pads = _per_axis(c, "pads", 2 * count, 0, 0)
    extents = [dilation * (window - 1) + 1 for dilation, window in zip(dilations, kernel, strict=True)]
    return list(zip(shape[2:], strides, extents, pads[:count], pads[count:], strict=True))


def _is_same(c: Config) -> bool:
    return given(c, "auto_pad", "").startswith("SAME")


def _check_fit(c: Config, shape: tuple[int, ...], kernel: list[int]) -> None:
    for n, _, extent, before, after in _geometry(c, shape, kernel):
        fits = _is_same(c) or n + before + after >= extent
        require(fits, f"the kernel spans {extent} but the padded input only {n + before + after}")


def _pool_rule(c: Config, shapes: Shapes) -> None:
    kernel = given(c, "kernel_shape", [])
    _check_fit(c, shapes["X"], kernel)
    require(
        all(pad < window for pad, window in zip(c["pads"] or (), kernel * 2, strict=False)),
        "a pad fills the window",
    )


def _conv_operands(c: Config, transposed: bool) -> Operands:
    shape, group = c["input_shape"], given(c, "group", 1)
    require(len(shape) >= 3 and group >= 1, "X must have a spatial axis, and group must be positive")
    kernel, outputs = given(c, "kernel_shape", [3] * (len(shape) - 2)), c["out_channels"]
    require(min(kernel, default=0) >= 1, "kernel_shape must be positive")
    channels = (shape[1], outputs // group) if transposed else (outputs, shape[1] // group)
    return {
        "W": weights((*channels, *kernel), shape[1] // group * math.prod(kernel)),
        "B": Operand((outputs,), constant=True) if c["bias"] else None,
    }


def _check_channels(c: Config, shapes: Shapes, inputs: int, outputs: int) -> None:
    group = given(c, "group", 1)
    require(shapes["X"][1] == inputs and shapes["W"][0] % group == 0, f"the channels don't fit {group} groups")
    require(min(shapes["W"]) >= 1, "W must not be empty")
    require(shapes.get("B", (outputs,)) == (outputs,), f"B must have shape [{outputs}]")
    require(c["kernel_shape"] in (None, list(shapes["W"][2:])), "kernel_shape differs from the shape of W")


def _conv_rule(c: Config, shapes: Shapes) -> None:
    weight = shapes["W"]
    _check_fit(c, shapes["X"], list(weight[2:]))
    _check_channels(c, shapes, weight[1] * given(c, "group", 1), weight[0])


def _transposed_rule(c: Config, shapes: Shapes) -> None:
    weight = shapes["W"]
    geometry = _geometry(c, shapes["X"], list(weight[2:]))
    _check_channels(c, shapes, weight[0], weight[1] * given(c, "group", 1))
    count = len(geometry)
    extras, wanted = _per_axis(c, "output_padding", count, 0, 0), _per_axis(c, "output_shape", count, 1, 1)
    for (n, stride, extent, before, after), extra, size in zip(geometry, extras, wanted, strict=True):
        require(extra < stride, "output_padding must be below the stride")
        full = stride * (n - 1) + extra + extent
        if c["output_shape"] is None:
            size = n * stride if _is_same(c) else full - before - after
        require(1 <= size <= full, f"an output length of {size} can't be cropped from {full}")


_CONV: Axes = {
    "kernel_shape": [None, (2, 2), (3, 2), (2,)],
    "strides": [None, (2, 2), (1, 3), (2,)],
    "dilations": [None, (1, 1), (2, 2), (1, 2)],
    "pads": [None, (1, 1, 1, 1), (0, 1, 2, 0)],
    "auto_pad": _AUTO_PAD,
    "group": [None, 2],
}
_CONV_SIZES: Axes = {"out_channels": [4], "bias": [False, True]}

POOLS = {
    "MaxPool": Declaration(_POOL_SHAPES, _POOL | {"outputs": [None, 1, 2]}, rule=_pool_rule),
    "AveragePool": Declaration(_POOL_SHAPES, _POOL | {"count_include_pad": [None, 1]}, rule=_pool_rule),
    "LpPool": Declaration(_POOL_SHAPES, _POOL | {"p": [None, 1, 3]}, rule=_pool_rule),
    **each("GlobalAveragePool GlobalMaxPool", Declaration([*_POOL_SHAPES, (1, 2, 64, 64)], {"opset": [22, 11]})),
    "GlobalLpPool": Declaration(_POOL_SHAPES, {"p": [None, 1, 2, 3], "distribution": ["signed", "positive"]}),
}
CONVOLUTIONS = {
    "Conv": Declaration(
        [(1, 4, 7, 8), (2, 2, 6, 6), (1, 4, 9), (1, 2, 4, 5, 4)],
        _CONV | {"other_inputs": FEEDING},
        _CONV_SIZES,
        partial(_conv_operands, transposed=False),
        _conv_rule,
    ),
    "ConvTranspose": Declaration(
        [(1, 4, 4, 4), (2, 2, 5, 4), (1, 4, 6)],
        _CONV | {"output_padding": [None, (1, 1)], "output_shape": [None, (8, 8), (5, 5)]},
        _CONV_SIZES,
        partial(_conv_operands, transposed=True),
        _transposed_rule,
    ),
}
