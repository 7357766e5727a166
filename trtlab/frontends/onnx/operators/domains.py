"""The values that an ONNX operator's inputs must keep to, for declared ops and users' models alike."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trtlab.core.dtypes import BFLOAT16, Array, Shape
from trtlab.space.data import Domain, Rng, between, indices, nonzero, positive, times

_BF16_ONE = 0x3F80
_BF16_STEPS = 1500  # either sign; all within fp16's normal range


def untied(values: Array, _: Rng) -> Array:
    """The same order, in values that stay distinct in every precision as far as it has enough."""
    count = values.size
    if count > 2 * _BF16_STEPS or count == 0:
        return values
    rank = np.argsort(np.argsort(values, axis=None, kind="stable")).reshape(values.shape) - count * 2 // 5
    if count <= 256 or np.all(values == np.rint(values)):
        return rank * (1 if np.all(values == np.rint(values)) else 1 / 16)
    bits = (_BF16_ONE - min(count, _BF16_STEPS) // 2 + np.abs(rank)).astype(np.uint16)
    return np.where(rank < 0, -1, 1) * bits.view(BFLOAT16).astype(np.float64)


def _near_one(values: Array, rng: Rng) -> Array:
    return np.where(values < 0, -1, 1) * between(0.8, 1.25)(values, rng)


def _unique_along(axis: int, length: int) -> Domain:
    def draw(values: Array, rng: Rng) -> Array:
        shape = list(values.shape)
        shape[axis] = max(length, shape[axis])
        order = rng.random(shape).argsort(axis).take(range(values.shape[axis]), axis) % max(length, 1)
        return order - length * (values < 0)

    return draw


def _coordinates(shape: Shape) -> Domain:
    """Rows that each index the leading axes of `shape`, distinct as far as there are enough."""

    def draw(values: Array, rng: Rng) -> Array:
        space = shape[: values.shape[-1]]
        count, room = math.prod(values.shape[:-1]), math.prod(space)
        if not room or len(space) != values.shape[-1]:
            return np.zeros(values.shape)
        rows = np.unravel_index(rng.choice(room, count, replace=count > room), space)
        return np.stack(rows, axis=-1).reshape(values.shape) - np.array(space) * (values < 0)

    return draw


_FIXED: dict[tuple[str, int], Domain] = {
    **{(name, 0): positive for name in ("Log", "Sqrt", "Pow", "ReduceLogSum")},
    **{(name, 0): between(-0.95, 0.95) for name in ("Asin", "Acos", "Atanh")},
    **{(name, 0): untied for name in ("TopK", "ArgMax", "ArgMin", "Hardmax")},
    **{(name, 0): times(2) for name in ("HardSwish", "HardSigmoid")},
    ("Acosh", 0): between(1.05, 6),
    ("Tan", 0): between(-1.4, 1.4),
    ("Reciprocal", 0): nonzero,
    ("ReduceProd", 0): _near_one,
    ("Div", 1): nonzero,
    ("Mod", 1): nonzero,
    ("Pow", 1): between(0.1, 2.9),
    ("BitShift", 1): indices(0, 8),
    ("BatchNormalization", 4): between(0.01, 1),
    ("GridSample", 1): between(-1.3, 1.3),
    ("QuantizeLinear", 1): between(0.02, 0.1),
    ("DequantizeLinear", 1): between(0.02, 0.1),
    ("Dropout", 1): between(0.1, 0.9),
    ("OneHot", 0): indices(0, 2),
}


def domain_for(op_type: str, index: int, attrs: Mapping[str, Any], data: Shape | None) -> Domain | None:
    """The domain of input `index`, where `data` is the shape of the node's first input."""
    if (op_type, index) in _FIXED:
        return _FIXED[op_type, index]
    axis = attrs.get("axis") or 0
    if index == 1 and data and -len(data) <= axis < len(data):
        if op_type in ("Gather", "GatherElements"):
            return indices(-data[axis], data[axis])
        if op_type in ("Scatter", "ScatterElements"):
            return _unique_along(axis, data[axis])
        if op_type in ("GatherND", "ScatterND"):
            return _coordinates(data[attrs.get("batch_dims") or 0 :])
        if op_type == "ReverseSequence" and len(data) > 1:
            return indices(1, data[attrs.get("time_axis") or 0] + 1)
    return None
