"""The operands of an op, and the seeded values that fill them."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import BOOL, Array, DType, Shape, is_float

Rng = np.random.Generator
Domain = Callable[[Array, Rng], Array]
"""Maps values drawn from the distribution into those that an op accepts."""


@dataclass(frozen=True, eq=False)
class Operand:
    """One input of an op, without its data unless `value` fixes them."""

    shape: Shape
    constant: bool = False
    domain: Domain | None = None
    dtype: DType | None = None  # None: the case's element type
    value: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))


def _spread(count: int, low: float, high: float, rng: Rng) -> Array:
    """One value from each of `count` equal slices of a range, shuffled: distinct, and covering it."""
    return low + (high - low) * (rng.permutation(count) + rng.uniform(0.1, 0.9, count)) / max(count, 1)


def _signed(count: int, dtype: DType, rng: Rng) -> Array:
    # Off centre, so that sums don't cancel and hide a wrong factor.
    if is_float(dtype):
        return _spread(count, -2, 3, rng)
    return _spread(count, 0 if dtype.kind == "u" else -20, 30, rng)


def _positive(count: int, dtype: DType, rng: Rng) -> Array:
    return _spread(count, 0.25, 3, rng) if is_float(dtype) else _spread(count, 1, 30, rng)


def _large(count: int, dtype: DType, rng: Rng) -> Array:
    """Whole numbers. Integer types get ones that don't survive a detour through fp32 or int32."""
    high = 100 if is_float(dtype) or dtype.itemsize < 4 else 2**26 if dtype.itemsize == 4 else 2**40
    return np.rint(_spread(count, 0 if dtype.kind == "u" else -high * 2 / 3, high, rng))


def _wide(count: int, dtype: DType, rng: Rng) -> Array:
    """Floats of either sign and of very different sizes. An 8-bit type's values cover its whole range."""
    if is_float(dtype):
        return 2 ** _spread(count, -8, 5, rng) * rng.choice((-1, 1), count)
    if dtype.itemsize == 1:
        return _spread(count, np.iinfo(dtype).min + 1, np.iinfo(dtype).max - 1, rng)
    return _spread(count, 0 if dtype.kind == "u" else -1000, 1000, rng)


DISTRIBUTIONS = {"signed": _signed, "positive": _positive, "large": _large, "wide": _wide, "nonfinite": _signed}


def fill(name: str, operand: Operand, dtype: DType, distribution: str, seed: int) -> Array:
    """The values of one operand. They depend on its name, so adding an operand changes no other."""
    if operand.value is not None and operand.value.shape == operand.shape:
        with np.errstate(over="ignore", invalid="ignore"):  # check_values objects to those
            return operand.value.astype(dtype)
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    count = math.prod(operand.shape)
    if dtype == BOOL:
        return (rng.permutation(count) % 2 == seed % 2).reshape(operand.shape)
    distribution = "signed" if operand.constant else distribution
    values = DISTRIBUTIONS[distribution](count, dtype, rng).reshape(operand.shape)
    if not is_float(dtype):
        values = np.rint(values)
    if operand.domain:
        values = operand.domain(values, rng)
    values = np.array(values, dtype=np.float64)
    if not is_float(dtype):
        # Away from zero, so that a positive or non-zero domain stays so.
        return np.asarray(np.sign(values) * np.ceil(np.abs(values))).astype(dtype)
    if distribution == "nonfinite":
        places = rng.permutation(count)[:3]
        values.flat[places] = np.array([np.nan, np.inf, -np.inf])[: len(places)]
    return values.astype(dtype)


def positive(values: Array, _: Rng) -> Array:
    return np.abs(values) + 0.25


def nonzero(values: Array, _: Rng) -> Array:
    return np.where(np.abs(values) < 0.25, np.where(values < 0, values - 0.25, values + 0.25), values)


def between(low: float, high: float) -> Domain:
    return lambda values, rng: _spread(values.size, low, high, rng).reshape(values.shape)


def indices(low: int, high: int) -> Domain:
    """Whole numbers from `low` up to but without `high`."""
    return lambda values, rng: np.floor(between(low, high)(values, rng))


def times(factor: float) -> Domain:
    return lambda values, _: values * factor


def weights(shape: Shape | list[int], fan_in: int) -> Operand:
    """A constant whose products keep the scale of the input, as trained weights do."""
    bound = 1.5 / math.sqrt(max(fan_in, 1))
    return Operand(tuple(shape), constant=True, domain=between(-bound, bound))


def drawn_like(name: str, values: Array, scale: float = 1) -> Array:
    """Drawn values that share nothing with these but their signs and, to a power of two, how far they reach."""
    rng, dtype = np.random.default_rng(zlib.crc32(name.encode())), values.dtype
    if dtype.kind in "OUSc":
        return np.full(values.shape, "" if dtype.kind != "c" else 0, dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(values.shape) < 0.5)
    wide = values.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    low, high = -_power_of_two_within(-finite.min(initial=0)), _power_of_two_within(finite.max(initial=0))
    if not is_float(dtype):  # indices then stay within their table
        return np.asarray(np.rint(rng.uniform(low, high, values.shape) * (1 - 2**-52))).astype(dtype)
    is_one_sided = finite.size and (finite.min() > 0 or finite.max() < 0)
    # Twice that covers the original's range, and a scale or divisor must stay away from zero.
    drawn = (
        rng.uniform(0.5, 2, values.shape) * (low + high)
        if is_one_sided
        else rng.uniform(2 * low, 2 * high, values.shape)
    )
    most = float(ml_dtypes.finfo(dtype).max)
    return np.asarray(np.clip(scale * drawn, -most, most)).astype(dtype)


def _power_of_two_within(size: float) -> float:
    return 2.0 ** math.floor(math.log2(size)) if size > 0 else 0.0
