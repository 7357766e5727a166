"""The measure for an output of a whole model: its relative L2 error, its worst part, and its rows' winners."""

import math
from dataclasses import dataclass, replace

import numpy as np

from trtlab.core.dtypes import Array, is_float, peak_of
from trtlab.core.findings import PartError
from trtlab.judge.drift import MASK_LEVEL, Drift, drift_of
from trtlab.judge.parts import Compared, changed_winners, worst_part, worst_part_of_integers

_MASK_GAP = 20  # a mask is this many times as large as any value that it leaves
_MASK_WIDTH = 0.05  # and all of its values lie this near to multiples of one
_QUANTISED_FLOOR = 1 / 32  # of the peak: four steps of int8


@dataclass(frozen=True)
class Standard:
    """What one output is held to."""

    limit: float
    is_quantised: bool = False
    has_classes: bool = False  # its last axis holds class scores
    counts_steps: bool = False  # its integers are quantised values, so one that is a step off is nearly right


def mask_places(truth: Array) -> Array:
    """Where a tensor holds a huge value that hides a score. Huge values that vary are data, and no mask."""
    if peak_of(truth) < -MASK_LEVEL:
        return np.zeros(truth.shape, bool)
    huge = np.isfinite(truth) & (np.abs(truth) >= -MASK_LEVEL)
    rest = np.isfinite(truth) & ~huge
    if huge.any() and rest.any():
        sizes = np.abs(truth[huge]).astype(np.float64)
        multiples = sizes / sizes.min()
        is_level = (np.abs(multiples - multiples.round()) <= _MASK_WIDTH).all() and multiples.max() < 4
        if is_level and sizes.min() >= _MASK_GAP * np.abs(truth[rest]).max():
            return huge
    return np.zeros(truth.shape, bool)


def output_drift(truth: Array, actual: Array, standard: Standard, noise: Array | None = None) -> Drift:
    """The two must have one shape. An error counts only beyond `noise`, which is how far rounding moves the truth."""
    limit = standard.limit
    if not is_float(actual.dtype) and not standard.counts_steps:
        differs = truth != actual
        if noise is not None:
            differs &= noise == 0
        error = (
            max(float(differs.mean()) - (0 if noise is None else float((noise != 0).mean())), 0) if truth.size else 0
        )
        return _with_part(Drift(error), worst_part_of_integers(differs, limit) if differs.any() else None, limit)
    with np.errstate(all="ignore"):
        wanted, got = np.atleast_1d(truth.astype(np.float64)), np.atleast_1d(actual.astype(np.float64))
        hidden = mask_places(wanted)
        if hidden.any():
            hidden &= np.isfinite(got) & np.where(wanted < 0, got <= MASK_LEVEL, np.abs(got / wanted - 1) <= limit)
            wanted[hidden] = got[hidden] = 0
        drift = drift_of(wanted, got)
        counts = np.isfinite(wanted) & np.isfinite(got) & ~hidden
        if not counts.all():
            wanted[~counts] = got[~counts] = 0
        if not drift.error:
            return replace(drift, changed_winners=0 if standard.has_classes else None)
        if noise is not None:
            noise = np.where(counts & np.isfinite(noise), noise, 0)
            drift = replace(drift, error=max(drift.error - share_of(noise, wanted), 0))
        compared = Compared(wanted, np.subtract(got, wanted, out=got), counts, noise)
        # Without a floor, a slice of tiny probabilities would fail by rounding to zero.
        floor = max(limit * min(drift.peak or 1, 1), drift.peak * _QUANTISED_FLOOR if standard.is_quantised else 0)
        drift = _with_part(drift, worst_part(compared, limit, floor), limit)
        if standard.has_classes:
            changed, row = changed_winners(compared, limit, floor)
            drift = _with_part(replace(drift, changed_winners=changed), row, limit)
    return drift


def share_of(noise: Array, truth: Array) -> float:
    """The relative L2 size of some noise, over the places where both are finite."""
    counts = np.isfinite(noise) & np.isfinite(truth)
    noise, truth = noise[counts].astype(np.float64), truth[counts].astype(np.float64)
    return math.sqrt(float(noise @ noise) / (float(truth @ truth) or max(truth.size, 1)))


def _with_part(drift: Drift, part: PartError | None, limit: float) -> Drift:
    if part is None or (scaled := limit * part.error / part.limit) <= drift.part_error:
        return drift
    return replace(drift, part=part, part_error=scaled)
