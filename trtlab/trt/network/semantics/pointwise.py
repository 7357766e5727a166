"""Layers that work position by position."""

import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import BOOL, Array, is_float
from trtlab.trt.network.semantics.base import (
    Arguments,
    Meaningless,
    Undefined,
    along,
    computes,
    defined_except,
    moves,
    require_broadcast,
    require_fit,
    unless_nan,
    unless_overflow,
)


def _erf(x: Array) -> Array:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


_ACTIVATIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "RELU": lambda x, a, b: np.maximum(x, 0),
    "SIGMOID": lambda x, a, b: 1 / (1 + np.exp(-x)),
    "TANH": lambda x, a, b: np.tanh(x),
    "LEAKY_RELU": lambda x, a, b: np.where(x >= 0, x, a * x),
    "ELU": lambda x, a, b: np.where(x >= 0, x, a * np.expm1(x)),
    "SELU": lambda x, a, b: b * np.where(x > 0, x, a * np.expm1(x)),
    "SOFTSIGN": lambda x, a, b: x / (1 + np.abs(x)),
    "SOFTPLUS": lambda x, a, b: a * np.logaddexp(b * x, 0),
    "CLIP": lambda x, a, b: np.maximum(a, np.minimum(b, x)),
    "HARD_SIGMOID": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "SCALED_TANH": lambda x, a, b: a * np.tanh(b * x),
    "THRESHOLDED_RELU": lambda x, a, b: np.where(x > a, x, 0),
    "GELU_ERF": lambda x, a, b: x / 2 * (1 + _erf(x * math.sqrt(0.5))),
    "GELU_TANH": lambda x, a, b: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (0.044715 * x**3 + x))),
}
_CLAMPING = ("RELU", "CLIP", "HARD_SIGMOID", "THRESHOLDED_RELU")

_UNARY: dict[str, Callable[[Array], Any]] = {
    **{name.upper(): getattr(np, name) for name in ("exp", "log", "sqrt", "abs", "ceil", "floor", "sign")},
    **{name.upper(): getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "isinf", "isnan")},
    **{f"A{name.upper()}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "RECIP": np.reciprocal,
    "NEG": np.negative,
    "ERF": _erf,
    "NOT": np.logical_not,
    "ROUND": np.rint,
}
_BINARY: dict[str, Callable[[Array, Array], Any]] = {
    "SUM": np.add,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "SUB": np.subtract,
    "DIV": np.divide,
    "POW": np.power,
    "FLOOR_DIV": lambda a, b: np.floor(a / b),
    "AND": np.logical_and,
    "OR": np.logical_or,
    "XOR": np.logical_xor,
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "LESS": np.less,
}


@computes("ACTIVATION")
def activation(args: Arguments) -> Array:
    y = _ACTIVATIONS[args["type"]](args.x, args["alpha"], args["beta"])
    return unless_nan(args["type"], np.isnan(args.x), y) if args["type"] in _CLAMPING else y


@computes("UNARY")
def unary(args: Arguments) -> Array:
    y = _UNARY[args["op"]](args.x)
    return unless_nan("SIGN", np.isnan(args.x), y) if args["op"] == "SIGN" else y


@computes("ELEMENTWISE")
def elementwise(args: Arguments) -> Array:
    (a, b), op = args.inputs, args["op"]
    require_broadcast(a.shape, b.shape)
    if op in ("MAX", "MIN"):
        return unless_nan(op, np.isnan(a) | np.isnan(b), _BINARY[op](a, b))
    if a.dtype.kind not in "iu":
        return _BINARY[op](a, b)
    if op in ("DIV", "FLOOR_DIV"):
        quotient = a // b if op == "FLOOR_DIV" else (a - np.fmod(a, b)) // b
        return defined_except(b == 0, Meaningless, "an integer is divided by zero", quotient)
    if op not in ("SUM", "SUB", "PROD", "POW"):
        return _BINARY[op](a, b)
    estimate = np.asarray(_BINARY[op](a.astype(np.float64), b.astype(np.float64)))
    if op == "POW" and (b < 0).any():
        places = (b < 0) | (np.abs(estimate) > np.iinfo(args.dtype).max)
        raise Meaningless("an integer is raised to a negative power", [np.asarray(a ** b.clip(0))], places)
    return unless_overflow(estimate, args.dtype, _BINARY[op](a, b))


@computes("PARAMETRIC_RELU")
def parametric_relu(args: Arguments) -> Array:
    require_broadcast(args.x.shape, args.inputs[1].shape)
    require_fit(
        np.broadcast_shapes(args.x.shape, args.inputs[1].shape) == args.x.shape, "the slope is larger than the input"
    )
    return np.where(args.x >= 0, args.x, args.x * args.inputs[1])


@computes("SCALE")
def scale(args: Arguments) -> Array:
    x, axis = args.x, args["channel_axis"]

    def coefficients(name: str, absent: float) -> Any:
        values = args.weights(name).astype(np.float64)
        if values.size <= 1:
            return values[0] if values.size else absent
        needed = x.shape[axis] if args["mode"] == "CHANNEL" else math.prod(x.shape[axis:])
        require_fit(values.size == needed, f"{name} has {values.size} values for {needed} places")
        return along(values, axis, x.ndim) if args["mode"] == "CHANNEL" else values.reshape(x.shape[axis:])

    return (x * coefficients("scale", 1) + coefficients("shift", 0)) ** coefficients("power", 1)


@moves("SELECT")
def select(args: Arguments) -> Array:
    require_broadcast(*(array.shape for array in args.inputs))
    return np.where(*args.inputs)


@computes("CAST", "IDENTITY")
def cast(args: Arguments) -> Array:
    x = args.x
    if args.dtype == BOOL:
        return unless_nan("a cast to bool", np.isnan(x), x != 0)
    if is_float(args.dtype):
        if args.dtype.itemsize > 1:
            return x
        reason = f"TensorRT does not document whether a cast to {args.dtype.name} saturates"
        return defined_except(np.abs(x) > float(ml_dtypes.finfo(args.dtype).max), Undefined, reason, x)
    x = np.trunc(x) if x.dtype.kind == "f" else x
    if args.dtype.kind not in "iu":
        return defined_except(np.isnan(x), Meaningless, "NaN is cast to an integer", x)
    limits = np.iinfo(args.dtype)
    if np.isnan(x).any():
        raise Meaningless("NaN is cast to an integer", [x], ~((x >= limits.min) & (x <= limits.max)))
    return unless_overflow(x.astype(np.float64), args.dtype, x)
