"""Special values for a constant input. A converter sees those, and may take a shortcut for them."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from trtlab.core.dtypes import FLOAT32, Array
from trtlab.space.data import Operand, fill

Content = list[Any]
"""The name of a pattern, and the number that it may use."""


def _first_is(drawn: Array, number: float) -> Array:
    return np.where(np.arange(drawn.size).reshape(drawn.shape) == 0, number, drawn)


def _places(drawn: Array) -> Array:
    """Each value's place along the last axis."""
    return np.indices(drawn.shape)[-1] if drawn.ndim else np.zeros(())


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
    "scaled": lambda drawn, number: drawn * number,
    "negative": lambda drawn, _: -np.abs(drawn),
    "signs": lambda drawn, _: np.where(drawn > np.median(drawn), 1, -1),
    "one hot": lambda drawn, _: drawn == drawn.max(axis=-1 if drawn.ndim else None, keepdims=True),
    "mirrored": lambda drawn, _: np.maximum(drawn, np.flip(drawn, -1 if drawn.ndim else None)),
    "symmetric": _as_matrices(lambda matrices: np.maximum(matrices, np.swapaxes(matrices, -1, -2))),
    "first slice": lambda drawn, number: np.where(np.indices(drawn.shape)[0], drawn, number) if drawn.ndim else drawn,
    "sorted": lambda drawn, _: np.sort(drawn, axis=None).reshape(drawn.shape),
    "positive": lambda drawn, _: np.abs(drawn),
    "whole": lambda drawn, _: np.rint(drawn),
    "zeros and ones": lambda drawn, _: drawn > np.median(drawn),
    "equal slices": lambda drawn, _: np.broadcast_to(drawn[:1], drawn.shape) if drawn.ndim else drawn,
    "level rows": lambda drawn, _: np.broadcast_to(drawn[..., :1], drawn.shape) if drawn.ndim else drawn,
    "upper": _as_matrices(np.triu),
    "lower": _as_matrices(np.tril),
    "diagonal": _as_matrices(lambda matrices: np.triu(np.tril(matrices))),
    "permutation": _as_matrices(lambda matrices: np.roll(np.triu(np.tril(np.ones_like(matrices))), 1, axis=-1)),
    "identity": _as_matrices(lambda matrices: np.triu(np.tril(np.ones_like(matrices)))),
}


def with_number(number: float, rng: random.Random) -> Content:
    return [rng.choice(("all", "all", "all", "first", "last", "every other", "scaled", "first slice")), number]


def any_content(number: float, rng: random.Random) -> Content:
    return [rng.choice(list(_PATTERNS)), number]


def values_of(name: str, operand: Operand, content: Content) -> Array:
    """The pattern is laid over drawn values, which keeps indices within their bounds where it can."""
    drawn = fill(name, operand, operand.dtype or FLOAT32, "signed", 0).astype(np.float64)
    with np.errstate(over="ignore"):
        return np.array(_PATTERNS[content[0]](drawn, content[1]), FLOAT32) if drawn.size else drawn
