"""Saying what is wrong with an output's values: shifted, scaled, transposed and so on."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from trtlab.core.dtypes import Array, Dims, Shape
from trtlab.core.status import Pattern
from trtlab.core.verdict import Symptom

_SLACK = 1.5  # a guess brings an error of its own
_SAMPLE = 64  # values that a guess must fit before it is tried on all
_PROBES = 8
_SHIFTS_PER_PROBE = 12
_MAX_AXES = 6
_TELLING_SIZE = 3
_MAX_FACTOR = 1e100


def symptom_of(expected: Array, actual: Array, ratios: Array, is_rounding: bool) -> Symptom:
    """`ratios` is each value's error over its tolerance. `is_rounding`: the layers match without 16-bit rounding."""
    with np.errstate(all="ignore"):
        pair = _Pair(expected.astype(np.float64), actual.astype(np.float64), ratios)
        if is_rounding:
            return _non_finite(pair) or Symptom(Pattern.ROUNDING)
        guesses = (_scaled, _offset, _reversed, _transposed, _shifted, _permuted, _non_finite, _edges)
        symptom = next(filter(None, (guess(pair) for guess in guesses)), Symptom(Pattern.OTHER))
    return replace(symptom, is_vague=expected.size < _TELLING_SIZE)


class _Pair:
    def __init__(self, expected: Array, actual: Array, ratios: Array) -> None:
        self.expected, self.actual, self.wrong = expected, actual, ratios > 1
        self.finite = np.isfinite(expected) & np.isfinite(actual)
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        self._typical = float(np.median(sizes)) if sizes.size else 0.0
        # The tolerance is read off the ratios, which is all that a saved run has.
        errors = np.abs(actual - expected) / (np.abs(expected) + self._typical)
        allowed = errors / ratios
        telling = allowed[np.isfinite(allowed) & (allowed > 0)]
        self._share = _SLACK * float(np.median(telling)) if telling.size else 0.0
        # A guess must also do far better than the expected values themselves.
        self._share = min(self._share, float(errors[self.wrong & np.isfinite(errors)].max(initial=0) or np.inf) / 2)
        self.axes = [axis for axis, length in enumerate(expected.shape) if length > 1][-_MAX_AXES:]

    def close(self, guess: Array | float, actual: Array | float) -> Array:
        near = np.abs(guess - actual) <= self._share * (np.abs(guess) + self._typical)
        return (near & np.isfinite(guess)) | (guess == actual) | (np.isnan(guess) & np.isnan(actual))

    def fits(self, guess: Array, actual: Array | None = None) -> bool:
        actual = self.actual if actual is None else actual
        some = np.linspace(0, guess.size - 1, min(guess.size, _SAMPLE)).astype(int)
        return bool(self.close(guess.flat[some], actual.flat[some]).all() and self.close(guess, actual).all())


def _along(axes: tuple[int, ...]) -> str:
    return f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(map(str, axes[:-1]))} and {axes[-1]}"


def _factor(value: float) -> str:
    """A factor as text, with a decimal point, and with enough digits to tell it from 1."""
    digits = max(3, 2 - int(np.floor(np.log10(abs(abs(value) - 1) or 1))))
    return str(float(f"{value:.{digits}g}"))


def _scaled(pair: _Pair) -> Symptom | None:
    expected, actual = pair.expected[pair.finite], pair.actual[pair.finite]
    if pair.actual.size > 1 and not pair.actual.any():
        return Symptom(Pattern.SCALED, "all zeros")
    if np.count_nonzero(expected) < 2:  # one value fits any factor
        return None
    unit = expected / np.abs(expected).max()
    factor = float(unit @ actual / (unit @ expected))
    if not 1 / _MAX_FACTOR < abs(factor) < _MAX_FACTOR or not pair.fits(pair.expected, pair.actual / factor):
        return None
    if factor < 0:
        return Symptom(Pattern.SCALED, "negated" if round(factor, 2) == -1 else f"scaled by {_factor(factor)}")
    detail = f"{_factor(factor)} times too large" if factor > 1 else f"{_factor(1 / factor)} times too small"
    return Symptom(Pattern.SCALED, detail)


def _offset(pair: _Pair) -> Symptom | None:
    differences = (pair.actual - pair.expected)[pair.finite]
    if differences.size < 2:
        return None
    offset = float(np.median(differences))
    if not offset or not pair.fits(pair.expected + offset):
        return None
    return Symptom(Pattern.OFFSET, f"too {'high' if offset > 0 else 'low'} by {abs(offset):.3g}")


def _reversed(pair: _Pair) -> Symptom | None:
    for count in range(1, len(pair.axes) + 1):
        for axes in itertools.combinations(pair.axes, count):
            if pair.fits(np.flip(pair.expected, axes)):
                return Symptom(Pattern.REVERSED, f"reversed along {_along(axes)}")
    return None


def _transposed(pair: _Pair) -> Symptom | None:
    """Tells a swap of two axes, also where they differ in length and the result was read in the expected shape."""
    expected, shape = pair.expected, pair.expected.shape
    for first, second in itertools.combinations(pair.axes, 2):
        swapped = expected.swapaxes(first, second)
        if pair.fits(swapped.reshape(shape)) or pair.fits(expected.reshape(swapped.shape).swapaxes(first, second)):
            return Symptom(Pattern.TRANSPOSED, f"transposed, with {_along((first, second))} swapped")
    for order in itertools.permutations(pair.axes[-4:]):
        moved = np.moveaxis(expected, order, pair.axes[-4:])
        if moved.shape == shape and pair.fits(moved):
            return Symptom(Pattern.TRANSPOSED, f"transposed, with its axes in the order {list(order)}")
    return None


def _candidate_shifts(pair: _Pair) -> Iterator[tuple[int, ...]]:
    """For a few wrong values: how far they lie from the nearest places where they were expected."""
    wrong = np.flatnonzero(pair.wrong & np.isfinite(pair.actual))
    for flat in wrong[np.linspace(0, wrong.size - 1, min(wrong.size, _PROBES)).astype(int)]:
        place = np.unravel_index(flat, pair.actual.shape)
        shifts = np.array(place) - np.argwhere(pair.close(pair.expected, pair.actual[place]))
        nearest = np.argsort(np.count_nonzero(shifts, axis=1) * 4 + np.abs(shifts).sum(axis=1))[:_SHIFTS_PER_PROBE]
        yield from map(tuple, shifts[nearest].tolist())


def _shifted(pair: _Pair) -> Symptom | None:
    if not pair.axes:
        return None
    for shift in sorted(set(_candidate_shifts(pair)), key=lambda steps: (np.abs(steps).sum(), steps)):
        lengths = list(zip(shift, pair.actual.shape, strict=True))
        target = tuple(slice(max(step, 0), length + min(step, 0)) for step, length in lengths)
        source = pair.expected[tuple(slice(max(-step, 0), length - max(step, 0)) for step, length in lengths)]
        # What is moved out of view may wrap round or be lost, so only the overlap counts. It must be no coincidence.
        if not any(shift) or not pair.fits(source, pair.actual[target]):
            continue
        is_telling = 4 * source.size >= pair.actual.size and np.unique(source[pair.wrong[target]]).size >= 2
        if is_telling or pair.fits(np.roll(pair.expected, shift, range(len(shift)))):
            return Symptom(Pattern.SHIFTED, _shift_in_words(shift))
    return None


def _shift_in_words(shift: tuple[int, ...]) -> str:
    axes = tuple(axis for axis, step in enumerate(shift) if step)
    if len({shift[axis] for axis in axes}) == 1:
        return f"shifted by {shift[axes[0]]} along {_along(axes)}"
    return "shifted " + " and ".join(f"by {shift[axis]} along axis {axis}" for axis in axes)


def _permuted(pair: _Pair) -> Symptom | None:
    # Within a tolerance, any two large samples of one distribution look alike once sorted. Moved values are closer.
    expected, actual = np.sort(pair.expected, axis=None), np.sort(pair.actual, axis=None)
    if not pair.fits(expected, actual):
        return None
    moved = np.abs(pair.actual - pair.expected)[pair.wrong & pair.finite]
    left = np.abs(actual - expected)[np.isfinite(actual - expected)]
    if moved.size and left.size and left.max() > np.median(moved) / 16:
        return None
    return Symptom(Pattern.PERMUTED, "the right values in another order")


def _non_finite(pair: _Pair) -> Symptom | None:
    strays = pair.actual[pair.wrong & ~np.isfinite(pair.actual)]
    if not strays.size or 2 * strays.size < np.count_nonzero(pair.wrong):
        return None
    kinds = [word for word, test in (("NaN", np.isnan), ("infinite", np.isinf)) if test(strays).any()]
    return Symptom(Pattern.NON_FINITE, f"{' or '.join(kinds)} where it should not be")


def _edges(pair: _Pair) -> Symptom | None:
    """Peels off the border with most wrong values until none is left. Batch and channels have no borders."""
    wrong = pair.wrong
    axes = [axis for axis in pair.axes if axis >= wrong.ndim - 2 or axis >= 2]
    peeled = dict.fromkeys(itertools.product(axes, (0, -1)), 0)
    while wrong.any():
        thin = (side for side in peeled if peeled[side] < max(2, pair.wrong.shape[side[0]] // 4))
        shares = {(axis, end): wrong.take(end, axis).mean() for axis, end in thin if wrong.shape[axis] > 1}
        if not any(shares.values()):
            return None
        axis, end = max(shares, key=lambda side: shares[side])
        peeled[axis, end] += 1
        wrong = np.delete(wrong, end, axis)
    # In a small tensor, scattered errors lie on the border by chance.
    density = np.count_nonzero(pair.wrong) / max(pair.wrong.size - wrong.size, 1)
    is_one_rim = pair.wrong.ndim > 2 and all(peeled[axis, 0] + peeled[axis, -1] <= 1 for axis in axes)
    if not any(peeled.values()) or (wrong.size < 4 and not is_one_rim) or density < (0.2 if wrong.size >= 16 else 0.75):
        return None
    touched = tuple(sorted({axis for (axis, _), count in peeled.items() if count}))
    return Symptom(Pattern.EDGES, f"right except at the borders of {_along(touched)}")


def how_shapes_differ(actual: Dims, expected: Shape) -> str:
    """Worded to follow "the output"."""
    if len(actual) != len(expected):
        return "has another rank"
    if sorted(size or 0 for size in actual) == sorted(expected):
        return "has its axes in another order"
    larger = {
        size > wanted
        for size, wanted in zip(actual, expected, strict=True)
        if size is not None and size not in (-1, wanted)
    }
    return "has other sizes" if len(larger) != 1 else "is too large" if True in larger else "is too small"
