"""Comparing one output with what was expected."""

from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

from trtlab.core.dtypes import Array, DType, is_float
from trtlab.core.facts import Facts, fact
from trtlab.judge.tolerance import Tolerance


@dataclass(frozen=True, eq=False)
class Comparison:
    expected: Array
    actual: Array
    ratios: Array  # error over tolerance; infinite where no tolerance could excuse it
    max_abs: float
    max_rel: float

    @cached_property
    def ratio(self) -> float:
        return float(self.ratios.max(initial=0))

    @property
    def worst(self) -> tuple[int, ...]:
        return tuple(int(index) for index in np.unravel_index(self.ratios.argmax(), self.ratios.shape))

    def facts(self, limit: float) -> Facts:
        """What is wrong, where each tolerance is multiplied by `limit`."""
        expected, actual = (_number(array[self.worst]) for array in (self.expected, self.actual))
        return (
            fact("wrong_count", wrong=int((self.ratios > limit).sum()), size=self.ratios.size),
            fact("worst_value", place=self.worst, expected=expected, actual=actual),
            *([fact("times_tolerance", ratio=self.ratio / limit)] if np.isfinite(self.ratio) else []),
        )


def _number(value: np.generic) -> str:
    return f"{float(value):.6g}" if is_float(value.dtype) else str(int(value))


def _rounds_to_infinity_from(dtype: DType) -> float:
    """Half a step past the largest number."""
    limits = ml_dtypes.finfo(dtype)
    return float(limits.max) + 2.0 ** (limits.maxexp - limits.nmant - 2)


def compare(expected: Array, actual: Array, tolerance: Tolerance) -> Comparison:
    """The two must have one shape."""
    with np.errstate(all="ignore"):
        wanted, got = expected.astype(np.float64), actual.astype(np.float64)
        error = np.abs(got - wanted)
        if is_float(actual.dtype) and np.isfinite(worst := float(error.max(initial=0))):  # the usual case, and quick
            ratios = np.divide(error, tolerance.allowed(wanted), np.zeros(error.shape), where=error != 0)
            relative = np.divide(error, np.abs(wanted), np.zeros(error.shape), where=wanted != 0)
            return Comparison(expected, actual, ratios, worst, float(relative.max(initial=0)))
        if is_float(actual.dtype):
            allowed = tolerance.allowed(wanted)
            # A value at the edge of a narrow type's range rightly becomes infinite there.
            edge = np.abs(wanted) + allowed >= _rounds_to_infinity_from(actual.dtype)
            overflowed = np.isinf(got) & edge & (np.sign(got) == np.sign(wanted))
            same = (got == wanted) | (np.isnan(got) & np.isnan(wanted)) | overflowed
            ratios = np.where(same, 0, np.where(np.isfinite(error), error / allowed, np.inf))
        else:
            # float64 shows a fraction, and int64 what float64 is too coarse for.
            same = (got == wanted) & (expected.astype(np.int64) == actual.astype(np.int64))
            ratios = np.where(same, 0, np.inf)
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
        relative = (error / np.abs(wanted))[np.isfinite(wanted) & (wanted != 0)]
    return Comparison(expected, actual, ratios, float(error.max(initial=0)), float(relative.max(initial=0)))
