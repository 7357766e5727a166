"""Functions of one value at a time, and of pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtlab.core.dtypes import BOOL
from trtlab.core.values import Config
from trtlab.frontends.torch.functions.declaration import (
    ALL_TYPES,
    FLOATS,
    INTEGERS,
    LARGE,
    NUMBERS,
    FunctionGrid,
    declare,
    length,
    positional,
)
from trtlab.space.data import Domain, Operand, between, nonzero, positive, weights

_SHAPE = [(3, 8)]
_FLOAT_AND_INT = ("float32", "int64")


def _unary(domain: Domain | None = None, dtypes: Sequence[str] = NUMBERS, **arguments: Any) -> FunctionGrid:
    return declare(_SHAPE, dtypes, LARGE, domain=domain, **arguments)


def _activation(**arguments: Any) -> FunctionGrid:
    return declare(_SHAPE, FLOATS, LARGE, **arguments)


def _binary(
    scalars: Sequence[Any] = (2, 0.5),
    dtypes: Sequence[str] = NUMBERS,
    second: Domain | None = None,
    name: str = "other",
    **arguments: Any,
) -> FunctionGrid:
    """The second argument is a scalar or, where it is unset, a tensor that broadcasts."""

    def others(config: Config) -> dict[str, Operand]:
        dtype = np.dtype(config["other_dtype"]) if config["other_dtype"] else None
        return {name: Operand(config["input_shape"][-1:], domain=second, dtype=dtype)} if config[name] is None else {}

    arguments[name] = [None, *scalars]
    sizes: dict[str, Sequence[Any]] = {"other_dtype": [None, "float32" if "float32" in dtypes else "int32"]}
    return declare(_SHAPE, dtypes, LARGE, sizes=sizes, others=others, **arguments)


def _mask(config: Config) -> Operand:
    return Operand(config["input_shape"][-1:], dtype=BOOL)


def _where(config: Config) -> dict[str, Operand]:
    other = {"other": Operand(config["input_shape"])} if config["other"] is None else {}
    return {"condition": _mask(config), **other}


_COMPARISON = _binary((2, 2.5))
_BITWISE = _binary((5, True), INTEGERS)
_LOGICAL = _binary((), ("bool", "int64", "float32"))
_DIVISORS = (3, -3, 2.5)

FUNCTIONS = {
    **dict.fromkeys(["abs", "neg", "sign", "floor", "ceil", "trunc", "square"], _unary()),
    **dict.fromkeys(["exp", "expm1", "sin", "cos", "tan", "atan", "sinh", "cosh", "asinh", "erf"], _unary()),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "log1p"], _unary(positive)),
    **dict.fromkeys(["asin", "acos", "atanh"], declare(_SHAPE, ("float32", "int32"), domain=between(-0.95, 0.95))),
    **dict.fromkeys(["isnan", "isinf"], declare(_SHAPE, NUMBERS, ("nonfinite", "large"))),
    **dict.fromkeys(["sigmoid", "tanh", "relu"], _unary()),
    **dict.fromkeys(["silu", "mish", "selu", "hardswish", "hardsigmoid", "relu6", "logsigmoid"], _activation()),
    "reciprocal": _unary(nonzero),
    "round": _unary(decimals=[None, 1]),
    "logical_not": _unary(dtypes=ALL_TYPES),
    "bitwise_not": _unary(dtypes=INTEGERS),
    "nan_to_num": declare(_SHAPE, FLOATS, ("nonfinite",), nan=[None, 2.5], posinf=[None, 9]),
    "gelu": _activation(approximate=[None, "tanh"]),
    "elu": _activation(alpha=[None, 0.5, -1.5]),
    "celu": _activation(alpha=[None, 0.5]),
    "leaky_relu": _activation(negative_slope=[None, 0, -0.5, 2]),
    "softplus": _activation(beta=[None, 2, 0.5], threshold=[None, 1]),
    "hardtanh": _unary(min_val=[None, -2.5, 0], max_val=[None, 2.5]),
    "glu": declare([(4, 6)], dim=[None, 0]),
    "prelu": declare(
        [(2, 3, 4, 3), (2, 3), (2, 3, 5)],
        sizes={"per_channel": [True, False]},
        others=lambda config: {"weight": weights([length(config, 1) if config["per_channel"] else 1], 1)},
    ),
    "clamp": _unary(min=[None, -1, 0.5, 5], max=[None, 2, 2.5]),
    "add": _binary(dtypes=ALL_TYPES, alpha=[None, 2]),
    "sub": _binary(alpha=[None, -2]),
    "rsub": _binary(dtypes=_FLOAT_AND_INT, alpha=[None, 2]),
    "mul": _binary(dtypes=ALL_TYPES),
    "div": _binary(_DIVISORS, _FLOAT_AND_INT, nonzero, rounding_mode=[None, "floor", "trunc"]),
    **dict.fromkeys(["floor_divide", "remainder", "fmod"], _binary(_DIVISORS, second=nonzero)),
    "pow": _binary((2, 0.5, -1, 0), _FLOAT_AND_INT, between(0, 3), "exponent", domain=between(0.5, 4)),
    "atan2": _binary((), _FLOAT_AND_INT),
    **dict.fromkeys(["maximum", "minimum"], _binary((), ALL_TYPES)),
    **dict.fromkeys(["eq", "ne", "gt", "ge", "lt", "le"], _COMPARISON),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor"], _BITWISE),
    **dict.fromkeys(["logical_and", "logical_or", "logical_xor"], _LOGICAL),
    "where": declare(
        _SHAPE, ALL_TYPES, LARGE, others=_where, arrange=positional("condition", "x", "other"), other=[None, 2, 0.5]
    ),
    "masked_fill": declare(
        _SHAPE, NUMBERS, LARGE, others=lambda config: {"mask": _mask(config)}, value=[0, 2.5, float("-inf")]
    ),
    "to": declare(_SHAPE, ALL_TYPES, LARGE, dtype=["float16", "float32", "int32", "int64", "bool"]),
}
