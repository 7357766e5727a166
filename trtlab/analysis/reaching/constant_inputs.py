"""Special values for a constant input. A converter sees those, and may take a shortcut for them."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array
from trtlab.space.data import Operand, fill

Stroke = list[Any]
"""The name of a pattern, the number that it may use, and the part and axis that it covers."""

_PARTS: dict[str, Callable[[int], slice]] = {
    "whole": lambda _: slice(None),
    "front": lambda size: slice(size // 2),
    "back": lambda size: slice(size // 2, None),
    "start": lambda _: slice(1),
    "end": lambda _: slice(-1, None),
}


def _first_is(drawn: Array, number: float) -> Array:
    return np.where(np.arange(drawn.size).reshape(drawn.shape) == 0, number, drawn)


def _places(drawn: Array) -> Array:
    """Each value's place along the last axis."""
    return np.indices(drawn.shape)[-1]


def _of_rank_one(matrices: Array) -> Array:
    return matrices[..., :, :1] * matrices[..., -1:, :]


def _as_matrices(shaping: Callable[[Array], Array]) -> Callable[[Array, float], Array]:
    return lambda drawn, _: shaping(np.atleast_2d(drawn)).reshape(drawn.shape)


_PATTERNS: dict[str, Callable[[Array, float], Array]] = {
    "all": lambda drawn, number: np.full(drawn.shape, number),
    "first": _first_is,
    "every other": lambda drawn, number: np.where(np.arange(drawn.size).reshape(drawn.shape) % 2, number, drawn),
    "last": lambda drawn, number: np.flip(_first_is(drawn, number)),
    "counting": lambda drawn, _: _places(drawn),
    "counting on": lambda drawn, number: _places(drawn) + (number or 1),
    "counting down": lambda drawn, _: np.flip(_places(drawn)),
    "in steps": lambda drawn, number: _places(drawn) * (number or 2),
    "powers of two": lambda drawn, _: 2 ** np.rint(drawn),
    "one over": lambda drawn, number: np.full(drawn.shape, 1 / (number or 3)),
    "scaled": lambda drawn, number: drawn * number,
    "negative": lambda drawn, _: -np.abs(drawn),
    "signs": lambda drawn, _: np.where(drawn > np.median(drawn), 1, -1),
    "one hot": lambda drawn, _: drawn == drawn.max(-1, keepdims=True),
    "mirrored": lambda drawn, _: np.maximum(drawn, np.flip(drawn, -1)),
    "symmetric": _as_matrices(lambda matrices: np.maximum(matrices, np.swapaxes(matrices, -1, -2))),
    "within": lambda drawn, number: drawn / np.abs(drawn).max() * (number or 1),
    "summing to": lambda drawn, number: np.abs(drawn) / np.abs(drawn).sum() * (number or 1),
    "rows summing to": lambda drawn, number: np.abs(drawn) / np.abs(drawn).sum(-1, keepdims=True) * (number or 1),
    "centred": lambda drawn, _: drawn - drawn.mean(),
    "reversed": lambda drawn, _: np.flip(drawn),
    "in pairs": lambda drawn, _: np.take_along_axis(drawn, _places(drawn) // 2 * 2, -1),
    "rank one": _as_matrices(_of_rank_one),
    "sorted": lambda drawn, _: np.sort(drawn, axis=None).reshape(drawn.shape),
    "positive": lambda drawn, _: np.abs(drawn),
    "whole": lambda drawn, _: np.rint(drawn),
    "zeros and ones": lambda drawn, _: drawn > np.median(drawn),
    "equal slices": lambda drawn, _: np.broadcast_to(drawn[:1], drawn.shape),
    "level rows": lambda drawn, _: np.broadcast_to(drawn[..., :1], drawn.shape),
    "upper": _as_matrices(np.triu),
    "lower": _as_matrices(np.tril),
    "diagonal": _as_matrices(lambda matrices: np.triu(np.tril(matrices))),
    "permutation": _as_matrices(lambda matrices: np.roll(np.triu(np.tril(np.ones_like(matrices))), 1, axis=-1)),
    "identity": _as_matrices(lambda matrices: np.triu(np.tril(np.ones_like(matrices)))),
}


def with_number(number: float, rng: random.Random) -> Stroke:
    pattern = rng.choice(("all", "all", "all", "all", "first", "last", "every other", "scaled", "within", "summing to"))
    return [pattern, number, *_anywhere(rng)]


def any_stroke(number: float, rng: random.Random) -> Stroke:
    return [rng.choice(list(_PATTERNS)), number, *_anywhere(rng)]


def _anywhere(rng: random.Random) -> tuple[str, int]:
    return "whole" if rng.random() < 0.6 else rng.choice(list(_PARTS)), rng.choice((0, 1, -1, -1))


def values_of(name: str, operand: Operand, strokes: list[Stroke]) -> Array:
    """The strokes are laid over drawn values, which keeps indices within their bounds where it can."""
    values = np.array(fill(name, operand, operand.dtype or FLOAT32, "signed", 0), np.float64, ndmin=1)
    with np.errstate(all="ignore"):
        for pattern, number, part, axis in strokes:
            axis %= values.ndim
            covered = values[(*[slice(None)] * axis, _PARTS[part](values.shape[axis]))]
            if covered.size:
                covered[...] = np.array(_PATTERNS[pattern](covered, number))
        return values.astype(FLOAT32).reshape(operand.shape)
