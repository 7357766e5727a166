"""Reductions, and the normalisations built on them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.core.dtypes import INT64
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import (
    ANY_RANK,
    FEEDING,
    FLAG,
    NUMERIC,
    VALUES,
    Axes,
    Declaration,
    Operands,
    axis_rule,
    checked_axes,
    each,
    fixed,
    given,
    main_shape,
)
from trtlab.space.data import Operand
from trtlab.space.op import Shapes, checked_axis

_AXIS = [None, 0, 1, -1]
_IMAGES = [(2, 4, 3, 5), (2, 6, 7), (1, 4, 2, 3, 4)]
_EPSILON = [None, 0.1]
_SIGNS = ["signed", "positive", "large"]


def _reduce(**axes: list[Any]) -> Declaration:
    common: Axes = {
        "axes": [None, (0,), (-1,), (1, 2), (2, 0)],
        "keepdims": FLAG,
        "noop_with_empty_axes": [None, 1],
        "opset": [22, 13, 11],
        "input_dtype": NUMERIC,
        "distribution": _SIGNS,
    }
    return Declaration(ANY_RANK, common | axes, rule=_reduce_rule)


def _reduce_rule(c: Config, shapes: Shapes) -> None:
    checked_axes(given(c, "axes", ()), len(main_shape(shapes)))


def _top_k_rule(c: Config, shapes: Shapes) -> None:
    length = shapes["X"][checked_axis(given(c, "axis", -1), len(shapes["X"]))]
    require(1 <= np.max(given(c, "k", 1)) <= length, f"k must be from 1 to {length}")


def _constants(shape_of: Callable[[Config], Any], *names: str) -> Callable[[Config], Operands]:
    def operands(c: Config) -> Operands:
        wanted = [name for name in names if name != "B" or c.get("bias", True)]
        return {name: Operand(shape_of(c), constant=True) for name in wanted}

    return operands


def _channels(c: Config) -> list[int]:
    require(len(c["input_shape"]) >= 2, "the input must have a channel axis")
    return c["input_shape"][1:2]


def _normalised_shape(c: Config) -> list[int]:
    shape = c["input_shape"][checked_axis(given(c, "axis", -1), len(c["input_shape"])) :]
    return shape[-1:] if c["scale_broadcasts"] else shape


def _group_rule(c: Config, shapes: Shapes) -> None:
    groups = given(c, "num_groups", 0)
    require(groups >= 1 and shapes["X"][1] % groups == 0, "num_groups must divide the channels")


def _variance_rule(c: Config, shapes: Shapes) -> None:
    checked_axes(given(c, "axes", [0, 2, 3]), len(shapes["X"]))


REDUCTIONS = {
    **each("ReduceSum ReduceMean ReduceL1 ReduceSumSquare", _reduce()),
    **each("ReduceMax ReduceMin", _reduce(distribution=VALUES, input_dtype=[*NUMERIC, "bool"])),
    "ReduceProd": _reduce(distribution=["signed"]),
    **each("ReduceL2 ReduceLogSum ReduceLogSumExp", _reduce(input_dtype=["float32"])),
    **each(
        "ArgMax ArgMin",
        Declaration(
            ANY_RANK,
            {
                "axis": _AXIS,
                "keepdims": FLAG,
                "select_last_index": FLAG,
                "input_dtype": NUMERIC,
                "opset": [22, 11],
            },
            rule=axis_rule(0),
        ),
    ),
    "TopK": Declaration(
        [*ANY_RANK, (2, 300)],
        {
            "k": [1, 2, 3],
            "axis": _AXIS,
            "largest": FLAG,
            "sorted": [None, 1],
            "input_dtype": NUMERIC,
            "other_inputs": FEEDING,
        },
        operands=lambda c: {"K": fixed(np.ravel(given(c, "k", 1)), INT64)},
        rule=_top_k_rule,
        batch_may_shrink=False,
    ),
    "CumSum": Declaration(
        ANY_RANK,
        {
            "axis": [0, 1, -1],
            "exclusive": FLAG,
            "reverse": FLAG,
            "input_dtype": NUMERIC,
            "distribution": VALUES,
        },
        rule=axis_rule(0),
    ),
}
NORMALISATIONS = {
    **each(
        "Softmax LogSoftmax Hardmax",
        Declaration(
            ANY_RANK,
            {"axis": [*_AXIS, -2], "opset": [22, 12], "distribution": _SIGNS},
            rule=lambda c, shapes: axis_rule(-1 if c["opset"] >= 13 else 1)(c, shapes),
        ),
    ),
    "BatchNormalization": Declaration(
        [*_IMAGES, (3, 4)],
        {"epsilon": _EPSILON, "momentum": [None, 0.5], "opset": [22, 14], "other_inputs": FEEDING},
        operands=_constants(_channels, "scale", "B", "input_mean", "input_var", "mean", "var"),
    ),
    "InstanceNormalization": Declaration(
        _IMAGES,
        {"epsilon": _EPSILON, "distribution": _SIGNS, "other_inputs": FEEDING},
        operands=_constants(_channels, "scale", "B"),
        sizes_are_tied=True,
    ),
    "GroupNormalization": Declaration(
        _IMAGES,
        {"num_groups": [2, 1, 4], "epsilon": _EPSILON, "distribution": _SIGNS, "other_inputs": FEEDING},
        operands=_constants(_channels, "scale", "bias"),
        rule=_group_rule,
    ),
    "LayerNormalization": Declaration(
        ANY_RANK,
        {
            "axis": _AXIS,
            "epsilon": _EPSILON,
            "outputs": [None, 3],
            "distribution": _SIGNS,
            "other_inputs": FEEDING,
        },
        {"bias": [True, False], "scale_broadcasts": [False, True]},
        _constants(_normalised_shape, "Scale", "B"),
        sizes_are_tied=True,
    ),
    "RMSNormalization": Declaration(
        ANY_RANK,
        {"axis": _AXIS, "epsilon": _EPSILON, "distribution": _SIGNS, "other_inputs": FEEDING},
        {"scale_broadcasts": [False, True]},
        _constants(_normalised_shape, "scale"),
        sizes_are_tied=True,
    ),
    "LpNormalization": Declaration(
        ANY_RANK, {"axis": _AXIS, "p": [None, 1, 2], "distribution": _SIGNS}, rule=axis_rule(-1)
    ),
    "MeanVarianceNormalization": Declaration(
        _IMAGES, {"axes": [None, (1,), (0, 2), (-1,)], "distribution": _SIGNS}, rule=_variance_rule
    ),
    "LRN": Declaration(
        [(2, 5, 3, 4), (1, 8, 2, 2)],
        {"size": [3, 1, 5, 2], "alpha": [None, 0.5], "beta": [None, 0.4], "bias": [None, 2.0]},
    ),
}
