"""Holding each part of an output to its own size, so that large or many right values hide no wrong ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.core.findings import PartError

SLICE_LEEWAY = 10  # the worst of many slices is some times further off than the whole
_ROW_LEEWAY = 50  # and the worst row or single value further still
_GROSS = 0.9  # a row that is zero or doubled is beyond this
_BY_CHANCE = 1e-3
_EQUAL = 1e-4
_FEW = 8  # values, whose spread says little


@dataclass(frozen=True, eq=False)
class Compared:
    """Arrays of one shape. The places that take no part are zero in all of them."""

    truth: Array
    errors: Array
    counts: Array  # true where a place takes part
    noise: Array | None  # how far rounding alone moves the truth


def worst_part(compared: Compared, limit: float, floor: float) -> PartError | None:
    """The slice, row or value that is furthest beyond what it may be off. `limit` is that of the whole.

    No part is held to a size below `floor`.
    """
    if compared.counts.sum() < 2:
        return None
    measure = _PartMeasure(compared, floor)
    parts = [measure.worst(axes, allowed) for axes, allowed in _families(compared.truth.shape, limit)]
    return max(parts, key=lambda part: part.error / part.limit)


def _families(shape: tuple[int, ...], limit: float) -> Iterator[tuple[tuple[int, ...], float]]:
    """The axes that each kind of part runs along, with the error that it may have."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    for_slices = SLICE_LEEWAY * limit
    for_rows = max(for_slices, min(_ROW_LEEWAY * limit, _GROSS))
    yield tuple(long_axes), for_slices  # the whole, without its offset
    if len(long_axes) > 1:
        for fixed in long_axes:
            yield tuple(axis for axis in long_axes if axis != fixed), for_slices
    if len(long_axes) > 2:
        for axis in long_axes:
            yield (axis,), for_rows
    yield (), for_rows


class _Sums:
    """The sums of an array over sets of axes. Each starts from that over fewer, so a large array is read less often."""

    def __init__(self, values: Array) -> None:
        self._sums: dict[tuple[int, ...], Array] = {(): values}

    def over(self, axes: tuple[int, ...]) -> Array:
        if axes not in self._sums:
            self._sums[axes] = self.over(axes[1:]).sum(axes[0], keepdims=True)
        return self._sums[axes]


class _PartMeasure:
    def __init__(self, compared: Compared, floor: float) -> None:
        self._floor = floor
        self._truth, self._counts = _Sums(compared.truth), _Sums(compared.counts)
        self._truth_squares, self._error_squares = _Sums(compared.truth**2), _Sums(compared.errors**2)
        self._is_set = _Sums(compared.truth != 0)
        self._noise_squares = None if compared.noise is None else _Sums(compared.noise**2)
        shown = compared.truth if compared.counts.all() else compared.truth[compared.counts]
        self._size = math.sqrt(self._truth_squares.over(()).sum() / shown.size)
        is_telling = shown.size >= _FEW and shown.min() < shown.max()
        self._spread = float(shown.std(dtype=np.float64)) if is_telling else self._size

    def worst(self, axes: tuple[int, ...], limit: float) -> PartError:
        counts = np.maximum(self._counts.over(axes), 1) if axes else 1

        def mean(sums: _Sums) -> Array:
            return sums.over(axes) / counts if axes else sums.over(())

        errors = np.sqrt(mean(self._error_squares))
        if squares := self._noise_squares:  # a small part's own noise may be low by chance
            errors = np.maximum(errors - np.sqrt(np.maximum(mean(squares), squares.over(()).mean() / counts)), 0)
        sizes = np.sqrt(mean(self._truth_squares))
        if axes:
            spreads = np.sqrt(np.maximum(sizes**2 - mean(self._truth) ** 2, 0))
            # A batch that was made by repeating one item gives parts of a few equal values, which have only a size.
            if np.any(is_small := counts < _FEW):
                is_repeated = is_small & (np.ptp(self._truth.over(()), axes, keepdims=True) <= _EQUAL * sizes)
                spreads = np.where(is_repeated, sizes, spreads)
            scales = self._scales(spreads, sizes, self._is_set.over(axes))
        else:  # these are as large as the output, so no more of them are made
            scales = np.maximum(sizes, self._size, out=sizes)
        shares = np.divide(errors, np.maximum(scales, self._floor, out=scales), out=errors)
        at = np.unravel_index(np.argmax(shares), shares.shape)
        place = tuple(None if axis in axes else int(index) for axis, index in enumerate(at))
        return PartError(place, float(shares[at]), limit)

    def _scales(self, spreads: Array, sizes: Array, set_counts: Array) -> Array:
        """What the error of each part is a share of: its spread, unless that is no fair measure."""
        # A nearly constant part of an output that varies, such as a saturated score, may round as its size does.
        scales = np.maximum(spreads, np.minimum(sizes, self._spread) / SLICE_LEEWAY)
        # Among many parts of few values, some are small by chance. Their errors are those of the usual part.
        usual = float(np.median(scales[scales > 0])) if scales.any() else 1.0
        ratios = np.clip(scales * math.sqrt(math.e) / usual, 0, 1)
        chances = np.power(ratios, np.maximum(set_counts - 1, 0), np.ones(ratios.shape), where=ratios < 1)
        return np.where(scales.size * chances > _BY_CHANCE, np.maximum(scales, usual), scales)


def changed_winners(compared: Compared, limit: float, floor: float) -> tuple[int, PartError | None]:
    """For class scores along the last axis: in how many rows another class wins, and the least close of them."""
    truth = np.where(compared.counts, compared.truth, -np.inf)
    winners = (truth + compared.errors).argmax(-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        leads = np.nan_to_num(truth.max(-1, keepdims=True) - np.take_along_axis(truth, winners, -1))
    if not (changed := int(np.count_nonzero(leads))):
        return 0, None
    if compared.noise is not None:
        leads = np.maximum(leads - 2 * compared.noise.max(-1, keepdims=True), 0)
    spreads = np.ma.array(compared.truth, mask=~compared.counts).std(-1, keepdims=True).filled(0)
    usual = np.median(spreads) if spreads.size >= _FEW or truth.shape[-1] >= _FEW else np.abs(compared.truth).mean()
    shares = leads / np.maximum(spreads, max(float(usual), floor))
    at = np.unravel_index(np.argmax(shares), shares.shape)
    return changed, PartError((*map(int, at[:-1]), None), float(shares[at]), SLICE_LEEWAY * limit)


def worst_part_of_integers(differs: Array, limit: float) -> PartError | None:
    """The slice or row in which the largest share of values differs. Single ones flip at every near tie."""
    worst = None
    for axes, _ in _families(differs.shape, limit):
        if math.prod(differs.shape[axis] for axis in axes) >= _FEW:
            shares = differs.mean(axes, keepdims=True)
            at = np.unravel_index(np.argmax(shares), shares.shape)
            if worst is None or shares[at] > worst.error:
                place = tuple(None if axis in axes else int(index) for axis, index in enumerate(at))
                worst = PartError(place, float(shares[at]), max(0.5, SLICE_LEEWAY * limit))
    return worst
