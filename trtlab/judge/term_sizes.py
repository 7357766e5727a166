"""The size of the terms behind each value, which a sum that cancels does not show.

Nudging every input by one small fraction, with random signs, moves a sum by that fraction of its terms' root sum
of squares. That holds for any op, so none needs a rule of its own.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from trtlab.core.dtypes import Array, Feed, Shape, is_float, widen
from trtlab.core.endings import InvalidCase
from trtlab.core.program import NoReference

_PROBES = 3
_STEP = 2.0**-10
_WIDE_PROBES = 4
_WIDE_STEP = 2.0**-3  # far more than any rounding
_MAX_CACHED_SIGNS = 2**14


def term_sizes(run: Callable[[Feed], list[Array]], feed: Feed, outputs: list[Array], may_jump: bool) -> list[Array]:
    """`outputs` is what `run` itself gives for `feed`."""
    floats = _floats(feed)
    shapes = tuple(array.shape for array in floats.values())
    is_small = sum(array.size for array in floats.values()) <= _MAX_CACHED_SIGNS
    before = [output.astype(np.float64) for output in outputs]
    sizes = [np.zeros(output.shape) for output in outputs]

    with np.errstate(all="ignore"), suppress(InvalidCase, NoReference):
        for signs in (_cached_signs if is_small else _signs)(shapes):
            moved = _movements(run, feed, before, signs, _STEP)
            if may_jump:  # a slope shows in both directions, and a jump in only one
                moved = list(map(np.minimum, moved, _movements(run, feed, before, signs, -_STEP)))
            sizes = list(map(np.maximum, sizes, moved))
    return sizes


def reaches(run: Callable[[Feed], list[Array]], feed: Feed, outputs: list[Array]) -> list[Array]:
    """Term sizes that err on the large side, to tell whether a small value can have come from large ones.

    The nudges differ in size, so that two terms can't cancel in every probe, and are wide enough to cross a kink.
    Raises what `run` does.
    """
    rng = np.random.default_rng(0)
    before = [output.astype(np.float64) for output in outputs]
    sizes = [np.zeros(output.shape) for output in outputs]
    with np.errstate(all="ignore"):
        for _ in range(_WIDE_PROBES):
            weights = [rng.uniform(-2, 2, array.shape) for array in _floats(feed).values()]
            for step in (_WIDE_STEP, -_WIDE_STEP):
                sizes = list(map(np.maximum, sizes, _movements(run, feed, before, weights, step)))
    return sizes


def _floats(feed: Feed) -> Feed:
    return {name: wide for name, array in feed.items() if (wide := widen(array)).dtype.kind == "f"}


def _movements(
    run: Callable[[Feed], list[Array]], feed: Feed, before: list[Array], weights: list[Array], step: float
) -> list[Array]:
    nudged = {
        name: np.asarray(array * (1 + step * weight)).astype(array.dtype)
        for (name, array), weight in zip(_floats(feed).items(), weights, strict=True)
    }
    return [_movement(old, new, abs(step)) for old, new in zip(before, run(feed | nudged), strict=False)]


def _signs(shapes: tuple[Shape, ...]) -> list[list[Array]]:
    """The direction of each nudge, for each probe and each input."""
    rng = np.random.default_rng(0)
    return [[rng.integers(0, 2, shape, np.int8) * 2 - 1 for shape in shapes] for _ in range(_PROBES)]


_cached_signs = lru_cache(maxsize=64)(_signs)


def _movement(before: Array, after: Array, step: float) -> Array:
    if before.shape != after.shape or not is_float(after.dtype):
        return np.zeros(before.shape)
    moved = after.astype(np.float64)
    moved -= before
    np.abs(moved, out=moved)
    moved /= step
    return moved if np.isfinite(moved.max(initial=0)) else np.where(np.isfinite(moved), moved, 0)
