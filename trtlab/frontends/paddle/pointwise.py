"""Ops that combine values position by position: elementwise, batch_norm, dropout and scale."""

import math

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.space.data import Operand, between, nonzero, positive
from trtlab.space.op import Op, Shapes
from trtlab.space.params import axis, size

_SHAPES = size((2, 3, 4), (7,), (3, 5), (2, 3, 4, 5))
_STATISTICS = ("scale", "bias", "mean", "variance")


def _start(c: Config, rank: int, lower_rank: int) -> int:
    """Where the operand of lower rank starts in the other."""
    return rank - lower_rank if c["axis"] == -1 else c["axis"]


def _elementwise_operands(c: Config) -> dict[str, Operand]:
    x = c["input_shape"]
    y_rank = len(x) if c["y_rank"] is None else c["y_rank"]
    require(y_rank <= len(x), "y_rank must not exceed the rank of x")
    start = _start(c, len(x), y_rank)
    y = (x[start : start + y_rank] + [1] * y_rank)[:y_rank]
    domains = {"div": (None, nonzero), "pow": (positive, between(-2, 2))}.get(c["kind"], (None, None))
    return {"x": Operand(x, domain=domains[0]), "y": Operand(tuple(y), domain=domains[1])}


def _elementwise_rule(c: Config, shapes: Shapes) -> None:
    short, long = sorted(shapes.values(), key=len)
    start = _start(c, len(long), len(short))
    require(0 <= start <= len(long) - len(short), f"axis must be -1, or from 0 to {len(long) - len(short)}")
    fits = all(a == b or 1 in (a, b) for a, b in zip(short, long[start:], strict=False))
    require(fits, f"{list(short)} does not broadcast to {list(long)} from axis {start}")


def _lower_elementwise(g: Graph, c: Config) -> str:
    full_rank = max(len(dims) for dims in g.dims.values())
    operands = []
    for name in ("x", "y"):
        rank = len(g.dims[name])
        trailing = full_rank - rank - _start(c, full_rank, rank) if rank < full_rank else 0
        operands.append(g.with_axes("Unsqueeze", name, range(rank, rank + trailing)) if trailing else name)
    return g.node(c["kind"].capitalize(), *operands)


def _channels(c: Config, shape: tuple[int, ...]) -> int:
    require(2 <= len(shape) <= 4, "x must have rank 2 to 4")
    return shape[1 if c["data_layout"] == "NCHW" else -1]


def _batch_norm_operands(c: Config) -> dict[str, Operand]:
    shape = (_channels(c, c["input_shape"]),)
    # Some variances are small, or a dropped epsilon would go unseen.
    domains = {"variance": between(0.01, 1), "scale": nonzero}
    return {"x": Operand(c["input_shape"])} | {name: Operand(shape, True, domains.get(name)) for name in _STATISTICS}


def _batch_norm_rule(c: Config, shapes: Shapes) -> None:
    channels = _channels(c, shapes["x"])
    require(c["epsilon"] >= 0, "epsilon must not be negative")
    for name in _STATISTICS:
        require(shapes[name] == (channels,), f"{name} must have shape [{channels}]")


def _lower_batch_norm(g: Graph, c: Config) -> str:
    rank = len(g.dims["x"])
    if c["data_layout"] == "NCHW" or rank == 2:
        return g.node("BatchNormalization", "x", *_STATISTICS, epsilon=c["epsilon"])
    x = g.node("Transpose", "x", perm=[0, rank - 1, *range(1, rank - 1)])
    y = g.node("BatchNormalization", x, *_STATISTICS, epsilon=c["epsilon"])
    return g.node("Transpose", y, perm=[0, *range(2, rank), 1])


def _lower_dropout(g: Graph, c: Config) -> str:
    if c["dropout_implementation"] == "upscale_in_train":
        return g.node("Identity", "x")
    return g.node("Mul", "x", g.constant(1 - c["dropout_prob"]))


def _lower_scale(g: Graph, c: Config) -> str:
    factor, bias = g.constant(c["scale"]), g.constant(c["bias"])
    if c["bias_after_scale"]:
        return g.node("Add", g.node("Mul", "x", factor), bias)
    return g.node("Mul", g.node("Add", "x", bias), factor)


OPS = [
    Op(
        "elementwise",
        "Binary arithmetic, with the operand of lower rank aligned at an axis",
        {
            "kind": axis("add", "sub", "mul", "div", "pow", "min", "max"),
            "axis": axis(-1, 0, 1, 2, doc="Where the operand of lower rank starts; -1 aligns right."),
            "input_shape": size((2, 3, 4), (4, 4), (3, 3, 3, 3)),
            "y_rank": size(None, 1, 2, doc="y is this many of x's dimensions; unset, all."),
        },
        _lower_elementwise,
        _elementwise_operands,
        _elementwise_rule,
    ),
    Op(
        "batch_norm",
        "Batch normalisation with stored statistics",
        {
            "epsilon": axis(1e-5, 1e-4, 1e-3),
            "data_layout": axis("NCHW", "NHWC"),
            "input_shape": size((2, 3, 4, 5), (3, 4), (2, 3, 5), (3, 3, 3, 3), (1, 32, 4, 16)),
        },
        _lower_batch_norm,
        _batch_norm_operands,
        _batch_norm_rule,
    ),
    Op(
        "dropout",
        "Dropout at inference time",
        {
            "dropout_prob": axis(0.5, 0.0, 0.1, 0.75, 1.0),
            "dropout_implementation": axis("downgrade_in_infer", "upscale_in_train"),
            "input_shape": _SHAPES,
        },
        _lower_dropout,
        rule=lambda c, _: require(0 <= c["dropout_prob"] <= 1, "dropout_prob must be from 0 to 1"),
    ),
    Op(
        "scale",
        "scale * x + bias, or scale * (x + bias)",
        {
            "scale": axis(1.0, -1.0, 0.1, 2.5),
            "bias": axis(0.0, 1.2, -0.5),
            "bias_after_scale": axis(True, False),
            "input_shape": _SHAPES,
        },
        _lower_scale,
        rule=lambda c, _: require(math.isfinite(c["scale"] + c["bias"]), "scale and bias must be finite"),
    ),
]
