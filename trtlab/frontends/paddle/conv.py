"""conv2d."""

import math
from collections.abc import Sequence
from typing import Any

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.frontends.paddle import windows
from trtlab.space.data import Operand, weights
from trtlab.space.op import Op, Shapes
from trtlab.space.params import axis, size


def _as_nchw(c: Config, shape: Sequence[Any]) -> tuple[Any, ...]:
    require(len(shape) == 4, "x must have rank 4")
    return tuple(shape) if c["data_format"] == "NCHW" else (shape[0], shape[3], shape[1], shape[2])


def _dilations(c: Config) -> list[int]:
    return [1, 1] if c["padding_algorithm"] == "SAME" else c["dilations"]


def _extents(c: Config, weight: Sequence[Any]) -> list[int]:
    return [dilation * (kernel - 1) + 1 for dilation, kernel in zip(_dilations(c), weight[2:], strict=True)]


def _operands(c: Config) -> dict[str, Operand]:
    require(c["groups"] >= 1, "groups must be positive")
    per_filter = (_as_nchw(c, c["input_shape"])[1] // c["groups"], *c["kernel_size"])
    return {
        "x": Operand(c["input_shape"]),
        "weight": weights((c["out_channels"], *per_filter), math.prod(per_filter)),
    }


def _rule(c: Config, shapes: Shapes) -> None:
    (_, channels, *sizes), weight, groups = _as_nchw(c, shapes["x"]), shapes["weight"], c["groups"]
    windows.check_pair(c, "strides")
    windows.check_pair(c, "dilations")
    windows.check_paddings(c)
    require(channels % groups == 0, f"{groups} groups don't divide {channels} input channels")
    require(len(weight) == 4 and min(weight) >= 1, "weight must be [out, in / groups, height, width], not empty")
    require(weight[0] % groups == 0, f"{groups} groups don't divide {weight[0]} output channels")
    require(weight[1] * groups == channels, f"weight takes {weight[1] * groups} channels but x has {channels}")
    extents = _extents(c, weight)
    for n, extent, pad in zip(sizes, extents, windows.pads(c, sizes, extents), strict=True):
        require(n + sum(pad) >= extent, f"the kernel spans {extent} but the padded input only {n + sum(pad)}")


def _lower(g: Graph, c: Config) -> str:
    channels_last = c["data_format"] == "NHWC"
    x = g.node("Transpose", "x", perm=[0, 3, 1, 2]) if channels_last else "x"
    padding = windows.onnx_padding(c, _as_nchw(c, g.dims["x"])[2:], _extents(c, g.dims["weight"]))
    y = g.node("Conv", x, "weight", strides=c["strides"], dilations=_dilations(c), group=c["groups"], **padding)
    return g.node("Transpose", y, perm=[0, 2, 3, 1]) if channels_last else y


def _sizes_from(shapes: Shapes) -> Config:
    weight = shapes.get("weight")
    return {"out_channels": weight[0], "kernel_size": list(weight[2:])} if weight else {}


OPS = [
    Op(
        "conv2d",
        "2-D convolution without bias",
        {
            "strides": axis((1, 1), (2, 2), (1, 3)),
            "paddings": axis((0, 0), (1, 2), (1, 0, 2, 3), doc="[h, w] or [top, bottom, left, right]."),
            "dilations": axis((1, 1), (2, 1), (2, 2)),
            "groups": axis(1, 2, 4),
            "padding_algorithm": axis("EXPLICIT", "SAME", "VALID", doc="SAME resets dilations to 1."),
            "data_format": axis("NCHW", "NHWC"),
            "input_shape": size((1, 4, 9, 8), (2, 8, 7, 12)),
            "kernel_size": size((3, 3), (1, 1), (2, 3)),
            "out_channels": size(4),
        },
        _lower,
        _operands,
        _rule,
        sizes_from=_sizes_from,
    )
]
