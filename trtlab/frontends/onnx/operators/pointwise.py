"""Unary, binary and activation operators."""

from typing import Any

import numpy as np

from trtlab.core.dtypes import BOOL
from trtlab.core.endings import require
from trtlab.core.values import Config
from trtlab.frontends.onnx.operators.declaration import (
    ANY_RANK,
    ANY_TYPE,
    FEEDING,
    FLAG,
    NUMERIC,
    VALUES,
    Axes,
    Declaration,
    Operands,
    each,
    given,
)
from trtlab.space.data import Operand
from trtlab.space.op import Shapes

_SHAPES = [*ANY_RANK, ()]
_BROADCASTS = ["none", "scalar", "row", "column", "higher_rank"]
_TYPES = ["float32", "float16", "int32", "int64", "int8", "uint8", "bool"]


def broadcast_shape(c: Config) -> tuple[int, ...]:
    """A shape that broadcasts against the main input in the way that `broadcast` names."""
    x = tuple(c["input_shape"])
    shapes = {
        "none": x,
        "scalar": (),
        "row": x[-1:],
        "column": (*x[:-1], 1),
        "higher_rank": (2, *[1] * len(x)),
    }
    return shapes[c["broadcast"]]


def _unary(**axes: list[Any]) -> Declaration:
    return Declaration(_SHAPES, {"distribution": VALUES, "opset": [22, 13], **axes})


def _binary(second: str = "B", /, **axes: list[Any]) -> Declaration:
    return Declaration(
        _SHAPES,
        {"input_dtype": NUMERIC, "distribution": VALUES, "other_inputs": FEEDING[::-1], **axes},
        {"broadcast": _BROADCASTS},
        lambda c: {second: Operand(broadcast_shape(c))},
    )


def _prelu_rule(c: Config, shapes: Shapes) -> None:
    x, slope = shapes["X"], shapes["slope"]
    fits = len(slope) <= len(x) and all(a in (1, b) for a, b in zip(slope[::-1], x[::-1], strict=False))
    require(fits, "slope must broadcast to the shape of X")


def _where_operands(c: Config) -> Operands:
    return {"condition": Operand(c["input_shape"], dtype=BOOL), "Y": Operand(broadcast_shape(c))}


def _cast_like_operands(c: Config) -> Operands:
    return {"target_type": Operand((1,), constant=True, dtype=np.dtype(c["target"]))}


UNARY = {
    **each("Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh", _unary()),
    **each("Ceil Floor Round Erf Exp Log Reciprocal Sqrt IsNaN", _unary()),
    **each("Abs Neg Sign", _unary(input_dtype=[*NUMERIC, "int8"])),
    "Identity": _unary(input_dtype=[*ANY_TYPE, "float64", "uint8"]),
    "Not": Declaration(_SHAPES, {"opset": [22, 13]}),
    "IsInf": _unary(detect_negative=FLAG, detect_positive=FLAG),
    "Cast": _unary(to=_TYPES, input_dtype=_TYPES),
    "CastLike": Declaration(
        _SHAPES, {"input_dtype": _TYPES, "distribution": VALUES}, {"target": _TYPES}, _cast_like_operands
    ),
    "Dropout": Declaration(_SHAPES, {"ratio": [None, 0.3], "outputs": [None, 2], "opset": [22, 12, 10]}),
}
ACTIVATIONS = {
    **each("Sigmoid Softplus Softsign", _unary()),
    **each("Mish HardSwish", _unary(opset=[22, 18])),
    "Relu": _unary(input_dtype=[*NUMERIC, "int8"]),
    **each("Elu LeakyRelu ThresholdedRelu Celu", _unary(alpha=[None, 0.3, 2.0, -0.5])),
    "Selu": _unary(alpha=[None, 0.5], gamma=[None, 2.0]),
    "HardSigmoid": _unary(alpha=[None, 0.5, -0.3], beta=[None, 0.1]),
    "Gelu": _unary(approximate=[None, "none", "tanh"], opset=[22]),
    "Swish": _unary(alpha=[None, 0.5, 2.0], opset=[24]),
    "Shrink": _unary(lambd=[None, 1.5], bias=[None, 0.7], input_dtype=NUMERIC),
    "Clip": _unary(min=[None, -1, 2], max=[None, 1, 6], input_dtype=NUMERIC, opset=[22, 11, 10], other_inputs=FEEDING),
    "PRelu": Declaration(
        ANY_RANK,
        {"input_dtype": NUMERIC, "distribution": VALUES, "other_inputs": FEEDING},
        {"broadcast": _BROADCASTS[:-1]},
        lambda c: {"slope": Operand(broadcast_shape(c), constant=True)},
        _prelu_rule,
    ),
}
_VARIADIC: Axes = {"num_inputs": [2, 1, 3], "distribution": VALUES}
BINARY = {
    **each("Add Sub Mul Div Greater GreaterOrEqual Less LessOrEqual", _binary()),
    "Equal": _binary(input_dtype=ANY_TYPE),
    "Pow": _binary("Y"),
    "Mod": Declaration(
        _SHAPES,
        _binary(fmod=FLAG).axes,
        {"broadcast": _BROADCASTS},
        _binary().operands,
        lambda c, _: require(given(c, "fmod", 0) or "int" in given(c, "input_dtype", ""), "floats need fmod=1"),
    ),
    **each("And Or Xor", _binary(input_dtype=["bool"], distribution=["signed"])),
    **each("Max Min", _binary("x1", **_VARIADIC)),
    **each("Sum Mean", _binary("x1", input_dtype=["float32"], **_VARIADIC)),
    "Where": Declaration(
        _SHAPES,
        {"input_dtype": ANY_TYPE, "distribution": VALUES, "other_inputs": FEEDING[::-1]},
        {"broadcast": _BROADCASTS},
        _where_operands,
    ),
}
