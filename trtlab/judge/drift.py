"""How far a tensor of a model is from its truth: its relative L2 error, and any new NaN or infinity."""

import math
from dataclasses import dataclass

import numpy as np

from trtlab.core.dtypes import Array, is_float
from trtlab.core.findings import PartError

MAX_ERRORS = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2, "fp8": 5e-2}
MASK_LEVEL = -5e3  # what is added to a score to hide it lies below this
_CHUNK = 2**17  # the temporaries then stay in the cache


@dataclass(frozen=True, slots=True)
class Drift:
    """How far a tensor is from its truth."""

    error: float = 0.0  # relative L2 over the finite places; for integers, the share that differs
    peak: float = 0.0  # the truth's largest finite magnitude
    infinities: int = 0  # where the truth is finite
    nans: int = 0  # where the truth has none, or finite where the truth is not
    flushed: float = 0.0  # the share of the truth's non-zero values that became zero
    flushed_peak: float = 0.0  # the largest of those
    # The rest are set only where it was measured as an output is.
    part: PartError | None = None  # the worst
    part_error: float = 0.0  # the error of the whole that would be as far beyond its limit
    changed_winners: int | None = None  # for class scores

    @property
    def is_finite(self) -> bool:
        return not self.infinities and not self.nans

    @property
    def severity(self) -> float:
        """The error of the whole or of its worst part. A new NaN or infinity is worse than any."""
        return max(self.error, self.part_error) if self.is_finite else np.inf

    def exceeds(self, limit: float) -> bool:
        return self.severity > limit


def drift_of(truth: Array, actual: Array, holds_a_mask: bool = False) -> Drift:
    """The two must have one size. With `holds_a_mask`, places that both hide are left out."""
    if not is_float(actual.dtype):
        return Drift(float(np.mean(truth.ravel() != actual.ravel())) if truth.size else 0.0)
    truth, actual = truth.ravel(), actual.ravel()
    difference = size = peak = flushed_peak = 0.0
    infinities = nans = flushed = non_zero = 0
    with np.errstate(all="ignore"):
        for start in range(0, truth.size, _CHUNK):
            wanted, got = (array[start : start + _CHUNK].astype(np.float64) for array in (truth, actual))
            if holds_a_mask:
                shown = ~((wanted <= MASK_LEVEL) & (got <= MASK_LEVEL))
                wanted, got = wanted[shown], got[shown]
            errors = got - wanted
            if not math.isfinite(errors @ errors):
                finite = np.isfinite(errors)
                overflowed = np.isinf(got) & np.isfinite(wanted)
                same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
                infinities += int(overflowed.sum())
                nans += int((~finite & ~same & ~overflowed).sum())
                peak = max(peak, np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
                wanted, got, errors = wanted[finite], got[finite], errors[finite]
            difference, size = difference + float(errors @ errors), size + float(wanted @ wanted)
            peak = max(peak, wanted.max(initial=0), -wanted.min(initial=0))
            non_zero += int(np.count_nonzero(wanted != 0))
            lost = np.abs(wanted[(got == 0) & (wanted != 0)])
            flushed, flushed_peak = flushed + lost.size, max(flushed_peak, float(lost.max(initial=0)))
    # Zeros have no size, so they are held to what values near 1 are.
    error = math.sqrt(difference / (size or max(truth.size, 1)))
    return Drift(error, float(peak), infinities, nans, flushed / max(non_zero, 1), flushed_peak)
