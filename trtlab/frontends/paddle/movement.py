"""Ops that move values without changing them: concat, pad and the reshapes."""

import math
from dataclasses import replace

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.space.data import Operand
from trtlab.space.op import Op, Shapes, checked_axis
from trtlab.space.params import axis, size

_MAX_INPUTS = 1000


def _concat_operands(c: Config) -> dict[str, Operand]:
    require(1 <= c["num_inputs"] <= _MAX_INPUTS, f"num_inputs must be from 1 to {_MAX_INPUTS}")
    shape = c["input_shape"]
    along = checked_axis(c["axis"], len(shape))
    # Each input has its own length, so that their order shows.
    return {f"x{i}": Operand((*shape[:along], shape[along] + i, *shape[along + 1 :])) for i in range(c["num_inputs"])}


def _concat_rule(c: Config, shapes: Shapes) -> None:
    along = checked_axis(c["axis"], len(shapes["x0"]))
    others = {(len(shape), shape[:along], shape[along + 1 :]) for shape in shapes.values()}
    require(len(others) == 1, f"the inputs differ in more than axis {along}")


def _pad_rule(c: Config, shapes: Shapes) -> None:
    count = 2 * len(shapes["x"])
    require(count, "x must have at least one dimension")
    require(len(c["paddings"]) == count, f"paddings must be {count} numbers: before and after for each axis")
    require(min(c["paddings"]) >= 0, "paddings must not be negative")


def _lower_pad(g: Graph, c: Config) -> str:
    return g.node("Pad", "x", g.ints(c["paddings"][0::2] + c["paddings"][1::2]), g.constant(c["pad_value"]))


def _reshape_rule(c: Config, shapes: Shapes) -> None:
    x, target = shapes["x"], c["shape"]
    require(min(target, default=0) >= -1 and target.count(-1) <= 1, "shape may hold one -1 and no other negative")
    require(0 not in target[len(x) :], f"a 0 copies a dimension, but x has only {len(x)}")
    known = math.prod(x[i] if n == 0 else n for i, n in enumerate(target) if n != -1)
    fits = known and math.prod(x) % known == 0 if -1 in target else known == math.prod(x)
    require(fits, f"{math.prod(x)} elements don't fit the shape {target}")


_RESHAPE = Op(
    "reshape",
    "Reshape; 0 copies that dimension and -1 takes the rest",
    {
        "shape": axis((-1,), (0, -1), (0, 0, -1), (-1, 0), (4, 6), (3, -1, 1, 2), (0, 2, -1)),
        "input_shape": size((2, 3, 4), (24,), (2, 12), (4, 2, 3, 1)),
    },
    lambda g, c: g.node("Reshape", "x", g.ints(c["shape"])),
    rule=_reshape_rule,
)

OPS = [
    Op(
        "concat",
        "Join x0, x1, ... along an axis",
        {
            "axis": axis(0, 1, 2, -1, -2),
            "input_shape": size((2, 3, 4), (5,), (3, 3), (2, 3, 4, 5), doc="The shape of x0."),
            "num_inputs": size(2, 1, 3),
        },
        lambda g, c: g.node("Concat", *g.dims, axis=c["axis"]),
        _concat_operands,
        _concat_rule,
        sizes_from=lambda shapes: {"num_inputs": len(shapes)} if len(shapes) > 1 or "x0" in shapes else {},
        aliases={"x": "x0"},
    ),
    Op(
        "pad",
        "Pad with a constant; paddings are before/after pairs from axis 0",
        {
            "paddings": axis(
                (0, 0, 0, 0, 0, 1, 1, 2),
                (0, 0, 0, 0, 0, 0, 0, 0),
                (0, 0, 0, 0, 2, 2, 1, 1),
                (1, 0, 0, 2, 0, 0, 3, 0),
                (1, 2, 0, 0, 0, 2),
                (1, 0, 2, 1),
                (2, 3),
            ),
            "pad_value": axis(0.0, 1.5, -100.0),
            "input_shape": size((2, 3, 2, 2), (1, 2, 5, 4), (2, 3, 4), (3, 4), (5,)),
        },
        _lower_pad,
        rule=_pad_rule,
    ),
    _RESHAPE,
    replace(
        _RESHAPE,
        name="reshape2",
        summary="reshape that also reports XShape",
        note=lambda c, shapes: f"XShape has dims {[0, *shapes['x']]} and no data; it is no engine output.",
    ),
]
