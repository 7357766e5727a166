"""Matrix products: mul and fc."""

import math

from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.graph import Graph
from trtlab.space.data import Operand, weights
from trtlab.space.op import Op, Shapes
from trtlab.space.params import axis, size


def _check_fold(name: str, count: int, shape: tuple[int, ...]) -> None:
    require(1 <= count < len(shape), f"{name} must be at least 1 and below the rank, {len(shape)}")


def _mul_operands(c: Config) -> dict[str, Operand]:
    inner = c["input_shape"][c["x_num_col_dims"] :]
    count = min(max(c["y_num_col_dims"], 1), 8)
    padded = [1] * count + inner
    rows = [math.prod(padded[: len(padded) - count + 1]), *padded[len(padded) - count + 1 :]]
    return {"x": Operand(c["input_shape"]), "y": Operand((*rows, *c["out_dims"]))}


def _mul_rule(c: Config, shapes: Shapes) -> None:
    _check_fold("x_num_col_dims", c["x_num_col_dims"], shapes["x"])
    _check_fold("y_num_col_dims", c["y_num_col_dims"], shapes["y"])
    columns = math.prod(shapes["x"][c["x_num_col_dims"] :])
    rows = math.prod(shapes["y"][: c["y_num_col_dims"]])
    require(columns == rows, f"x folds to {columns} columns but y to {rows} rows")


def _lower_mul(g: Graph, c: Config) -> str:
    x_fold, y_fold = c["x_num_col_dims"], c["y_num_col_dims"]
    product = g.node("MatMul", g.node("Flatten", "x", axis=x_fold), g.node("Flatten", "y", axis=y_fold))
    shape = g.node("Concat", g.sizes("x", 0, x_fold), g.sizes("y", y_fold, len(g.dims["y"])), axis=0)
    return g.node("Reshape", product, shape)


def _fc_operands(c: Config) -> dict[str, Operand]:
    columns = math.prod(c["input_shape"][c["in_num_col_dims"] :])
    return {
        "x": Operand(c["input_shape"]),
        "weight": weights((columns, c["out_features"]), columns),
        "bias": Operand((c["out_features"],), constant=True),
    }


def _fc_rule(c: Config, shapes: Shapes) -> None:
    _check_fold("in_num_col_dims", c["in_num_col_dims"], shapes["x"])
    columns, weight = math.prod(shapes["x"][c["in_num_col_dims"] :]), shapes["weight"]
    require(len(weight) == 2 and weight[0] == columns, f"weight must be [{columns}, out], not {list(weight)}")
    require(shapes["bias"] in (weight[1:], (1, weight[1])), f"bias must be [{weight[1]}]")


def _lower_fc(g: Graph, c: Config) -> str:
    fold = c["in_num_col_dims"]
    y = g.node("Add", g.node("MatMul", g.node("Flatten", "x", axis=fold), "weight"), "bias")
    if c["activation_type"] == "relu":
        y = g.node("Relu", y)
    return g.node("Reshape", y, g.node("Concat", g.sizes("x", 0, fold), g.sizes("weight", 1, 2), axis=0))


OPS = [
    Op(
        "mul",
        "Matrix product of x and y, each folded to two dimensions",
        {
            "x_num_col_dims": axis(1, 2, 3),
            "y_num_col_dims": axis(1, 2),
            "input_shape": size((2, 3, 4), (5, 7), (2, 3, 4, 5), (3, 4, 64)),
            "out_dims": size((5,), (1,), (3, 4), doc="The dimensions of y that come back in the output."),
        },
        _lower_mul,
        _mul_operands,
        _mul_rule,
    ),
    Op(
        "fc",
        "Fully connected layer; weight is [in, out]",
        {
            "in_num_col_dims": axis(1, 2, 3),
            "activation_type": axis("", "relu"),
            "input_shape": size((2, 3, 4), (5, 7), (2, 3, 4, 5), (3, 4, 64)),
            "out_features": size(5, 1, 4, 64),
        },
        _lower_fc,
        _fc_operands,
        _fc_rule,
        sizes_from=lambda shapes: {"out_features": shapes["weight"][-1]} if shapes.get("weight") else {},
    ),
]
