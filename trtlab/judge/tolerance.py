"""How far a value may be from the reference: `atol + rtol * |expected|`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import Array, DType, is_float
from trtlab.core.program import ErrorModel

# The low precisions allow four roundings; fp32 also allows for approximated functions.
BASE = {"fp32": 1e-5, "tf32": 2e-3, "fp16": 2e-3, "bf16": 1.6e-2}
# Whatever rounding could explain, an error beyond this share of the outputs' size is never a pass.
MAX_SHARE = 1 / 8

# A median above this is huge, and says nothing of the values that are this many times smaller.
_FAR = 32
_FP8_STEP, _FP8_SMALLEST = 2.0**-3, 2.0**-9
_SLACK = 1.001  # a step is itself computed in fp32
_FP32_EPSILON = 2.0**-23


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: Array | float  # an array where it differs from place to place

    def allowed(self, expected: Array) -> Array:
        return self.atol + self.rtol * np.abs(expected)

    def plus(self, other: "Tolerance") -> "Tolerance":
        return Tolerance(self.rtol + other.rtol, self.atol + other.atol)


@dataclass(frozen=True)
class Bounds:
    """The errors of one output that mean something."""

    passing: Tolerance
    rounding: Tolerance  # what rounding in the output's precision could do, however large that is
    fp32_rounding: Tolerance  # what fp32 could do, in the reference as well
    drift: Tolerance  # the worst that a long fp32 sum can do, when every term rounds the same way

    @classmethod
    def all(cls, tolerance: Tolerance) -> "Bounds":
        return cls(tolerance, tolerance, tolerance, tolerance)


def needs_term_sizes(error: ErrorModel, atol: float | None) -> bool:
    return error.terms > 1 and error.precision in BASE and atol is None


def bounds_for(
    error: ErrorModel,
    expected: Array,
    actual: Array,
    term_sizes: Array,
    reach: Callable[[], Array | None],
    rtol: float | None,
    atol: float | None,
) -> Bounds:
    """`rtol` and `atol` are the user's, and each replaces its part.

    `reach` is slow. It gives a generous bound on each value's terms, or None if there is none.
    """
    dtype = actual.dtype
    if not is_float(dtype) or error.precision == "exact":
        return Bounds.all(Tolerance(0.0, 0.0))
    if error.step:
        return Bounds.all(_one_step(error.precision, error.step, rtol, atol))
    growth = 1 + math.log2(error.terms) / 4
    base, fp32_base = BASE[error.precision] * growth, BASE["fp32"] * growth
    drift = max(max(error.terms, error.longest_sum) * _FP32_EPSILON, fp32_base)
    rtol = base if rtol is None else rtol
    magnitudes = _finite(np.abs(expected.astype(np.float64)))
    typical = _typical(magnitudes)
    sizes = np.maximum(magnitudes, term_sizes) if error.terms > 1 else magnitudes
    typical_size = _typical(sizes) if error.terms > 1 else typical

    def size_given(median: Array | float) -> Array | float:
        size = np.maximum(median, term_sizes) if error.terms > 1 else np.minimum(median, 1)
        return np.maximum(size, 1.0) if error.unit_sized else size

    widest = size_given(typical_size)
    floor = _floor(dtype)
    if atol is not None:
        return replace(Bounds.all(Tolerance(rtol, atol)), drift=Tolerance(drift, drift * widest))
    peer_typical: Array | float = typical
    size = widest
    if typical > _FAR and (sizes < typical_size / _FAR).any() and (terms := reach()) is not None:
        peer_typical, peer_size = _medians_among_peers(magnitudes, sizes, np.maximum(sizes, terms))
        peer_typical = np.maximum(peer_typical, 1.0) if error.unit_sized else peer_typical
        size = size_given(peer_size)
    # Outputs that are all zero have no size, so they are held to what a value near 1 is.
    ceiling = MAX_SHARE * np.maximum(peer_typical, magnitudes) if typical else base
    usual = np.minimum(base * size, ceiling)
    own = np.inf if error.unit_sized or error.makes_weights else _own_ceiling(expected, actual, sizes, usual, reach)
    return Bounds(
        passing=Tolerance(rtol, np.minimum(usual, own) + floor),
        # Constants are not nudged, so a value that looks unrelated to the huge ones may still have cancelled them.
        rounding=Tolerance(rtol, base * widest + floor),
        fp32_rounding=Tolerance(rtol, np.minimum(fp32_base * size, own) + floor),
        drift=Tolerance(drift, drift * widest + floor),
    )


def _own_ceiling(
    expected: Array, actual: Array, sizes: Array, usual: Array, reach: Callable[[], Array | None]
) -> Array | float:
    """The error beyond which a value is wrong even though it is so small that the `usual` atol would cover it.

    A zero is held to the smallest of the other values.
    """
    least_normal = float(ml_dtypes.finfo(actual.dtype).smallest_normal)
    with np.errstate(invalid="ignore"):
        errors = np.abs(actual.astype(np.float64) - expected.astype(np.float64))
    is_hidden = (errors > MAX_SHARE * sizes + least_normal) & (errors <= usual)
    if not is_hidden.any() or not sizes.any() or (terms := reach()) is None:
        return np.inf
    own = np.maximum(sizes, terms)
    return MAX_SHARE * np.maximum(own, own[own > 0].min()) + least_normal


def _medians_among_peers(magnitudes: Array, sizes: Array, reach: Array) -> tuple[Array, Array]:
    """For each value, the median magnitude and size without the huge values that it is unrelated to, such as a mask."""
    magnitude, size = _typical(magnitudes), _typical(sizes)
    peer_magnitude, peer_size = np.full(sizes.shape, magnitude), np.full(sizes.shape, size)
    while size > _FAR and (peers := reach < size / _FAR).any():
        # Peers that are all zero are held to what a value near 1 is.
        size = _typical(sizes[peers]) or 1.0
        magnitude = min(magnitude, _typical(magnitudes[peers]) or size)
        peer_magnitude[peers], peer_size[peers] = magnitude, size
    return peer_magnitude, peer_size


def _one_step(precision: str, scale: float, rtol: float | None, atol: float | None) -> Tolerance:
    """A value near the edge between two steps may fall either way."""
    relative, absolute = (_FP8_STEP, _FP8_SMALLEST * scale) if precision == "fp8" else (0.0, scale)
    return Tolerance(relative * _SLACK if rtol is None else rtol, absolute * _SLACK if atol is None else atol)


def _finite(values: Array) -> Array:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def _typical(magnitudes: Array) -> float:
    telling = magnitudes[magnitudes > 0]
    return float(np.partition(telling, telling.size // 2)[telling.size // 2]) if telling.size else 0.0


def _floor(dtype: DType) -> float:
    """Below the smallest normal number a type loses digits, and kernels may flush to zero."""
    smallest = float(ml_dtypes.finfo(dtype).smallest_subnormal) if dtype.itemsize == 2 else 0.0
    return max(smallest, float(np.finfo(np.float32).tiny))


def accepts_zeros(expected: Array, dtype: DType, tolerance: Tolerance, limit: float) -> bool:
    """Whether zeros, and so also doubled values, would pass although the output's type can tell them apart."""
    if not is_float(dtype):
        return False
    with np.errstate(all="ignore"):
        wanted = _finite(expected.astype(np.float64))
        return bool((np.abs(wanted) <= limit * tolerance.allowed(wanted)).all() and wanted.astype(dtype).any())
