"""The size of the terms behind each value, which a sum that cancels does not show.

Nudging every input by one small fraction, with random signs, moves a sum by that fraction of its terms' root sum
of squares. That holds for any op, so none needs a rule of its own.
"""

from collections.abc import Callable

import numpy as np

from trtlab.core.dtypes import Array, Feed, is_float, widen
from trtlab.core.errors import InvalidCase
from trtlab.core.program import NoReference

_PROBES = 3
_STEP = 2.0**-10


def term_sizes(run: Callable[[Feed], list[Array]], feed: Feed, outputs: list[Array], may_jump: bool) -> list[Array]:
    """`outputs` is what `run` itself gives for `feed`."""
    rng = np.random.default_rng(0)
    feed = {name: widen(array) for name, array in feed.items()}
    sizes = [np.zeros(output.shape) for output in outputs]
    for _ in range(_PROBES):
        signs = {name: _signs(array, rng) for name, array in feed.items() if array.dtype.kind == "f"}
        try:
            moved = _movement(outputs, run(_nudged(feed, signs, _STEP)))
            if may_jump:  # a slope shows in both directions, and a jump in only one
                moved = list(map(np.minimum, moved, _movement(outputs, run(_nudged(feed, signs, -_STEP)))))
        except (InvalidCase, NoReference):
            break
        sizes = list(map(np.maximum, sizes, moved))
    return sizes


def _signs(array: Array, rng: np.random.Generator) -> Array:
    return rng.integers(0, 2, array.shape, np.int8) * 2 - 1


def _nudged(feed: Feed, signs: dict[str, Array], step: float) -> Feed:
    with np.errstate(over="ignore"):
        return feed | {
            name: np.asarray(feed[name] * (1 + step * signs[name])).astype(feed[name].dtype) for name in signs
        }


def _movement(before: list[Array], after: list[Array]) -> list[Array]:
    movements = [np.zeros(output.shape) for output in before]
    for index, (old, new) in enumerate(zip(before, after, strict=False)):
        if old.shape == new.shape and is_float(old.dtype):
            with np.errstate(all="ignore"):
                moved = np.abs(new.astype(np.float64) - old.astype(np.float64)) / _STEP
            movements[index] = np.where(np.isfinite(moved), moved, 0)
    return movements
