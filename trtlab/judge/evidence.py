"""A size-capped record of a comparison, for readers who have no TensorRT."""

import math
from typing import Any

import numpy as np

from trtlab.core.dtypes import Array, is_float
from trtlab.core.network import Network
from trtlab.judge.compare import Comparison

MAX_LAYERS = 200
MAX_VALUES = 1024


def _crop(array: Array, centre: tuple[int, ...]) -> dict[str, Any]:
    """At most MAX_VALUES values around `centre`, as JSON data."""
    lengths = list(array.shape)
    while math.prod(lengths) > MAX_VALUES:
        # Leading axes go first, so that what is left reads as whole rows.
        axis = next((i for i, n in enumerate(lengths[:-2]) if n > 1), int(np.argmax(lengths)))
        lengths[axis] = -(-lengths[axis] // 2)
    origin = [min(max(at - n // 2, 0), full - n) for at, n, full in zip(centre, lengths, array.shape, strict=True)]
    window = np.asarray(array[tuple(slice(start, start + n) for start, n in zip(origin, lengths, strict=True))])
    values = window.astype(np.float64 if is_float(array.dtype) else np.int64).ravel().tolist()
    if is_float(array.dtype):
        values = [float(f"{value:.9g}") for value in values]
    return {"shape": list(array.shape), "origin": origin, "window": lengths, "values": values}


def window_of(crop: dict[str, Any]) -> Array:
    return np.array(crop["values"], np.float64).reshape(crop["window"])


def as_data(evidence: dict[str, Any]) -> dict[str, Any]:
    """A network is described last, since most cases pass and keep no evidence."""
    return {key: item.describe(MAX_LAYERS) if isinstance(item, Network) else item for key, item in evidence.items()}


def of_comparison(comparison: Comparison) -> dict[str, Any]:
    if not comparison.ratios.size:
        return {}
    worst = comparison.worst
    return {
        "worst": list(worst),
        "expected": _crop(comparison.expected, worst),
        "actual": _crop(comparison.actual, worst),
        "ratios": _crop(comparison.ratios, worst),
    }


def of_arrays(expected: list[Array], actual: list[Array]) -> dict[str, Any]:
    """Evidence for outputs that could not be compared: the first pair that differs in shape, or else the first."""
    differing = (i for i, (a, b) in enumerate(zip(expected, actual, strict=False)) if a.shape != b.shape)
    index = next(differing, 0)
    sides = {"expected": expected, "actual": actual}
    return {name: _crop(arrays[index], (0,) * arrays[index].ndim) for name, arrays in sides.items() if arrays}
