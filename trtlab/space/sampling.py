"""Choosing cases from a grid without listing it. A point is one value index for each axis."""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

Point = tuple[int, ...]
Pair = tuple[int, int, int, int]  # two axes and a value of each

_TRIES_PER_PAIR = 60
_STARTS_PER_POINT = 3
_VALUES_TRIED_PER_AXIS = 24
_MAX_WALKED = 200_000  # a grid up to this size is shuffled and walked; from a larger one, points are drawn
# A search ends after this many invalid points in a row, or sooner where it has not yet met a valid one.
_MAX_MISSES_IN_A_ROW = 20_000
_MAX_MISSES_AT_THE_START = 5_000
_INVALID_SHOWN = 10


def sample(
    sizes: Sequence[int],
    count: int,
    seed: int,
    is_valid: Callable[[Point], bool],
    interest: Callable[[Point], float] = lambda point: 1,
) -> Iterator[Point]:
    """Up to `count` distinct valid points: first to cover every pair of axis values, then at random.

    `interest` is the chance that a point drawn at random is taken at once, and not after all the others.
    A grid of no more than `count` points is given whole. One in which no valid point is found gives a few invalid ones,
    whose messages tell why.
    """
    if math.prod(sizes) <= count:
        return itertools.product(*map(range, sizes))
    return itertools.islice(_Sampler(sizes, seed, is_valid).points(interest), count)


class _Sampler:
    def __init__(self, sizes: Sequence[int], seed: int, is_valid: Callable[[Point], bool]) -> None:
        self._sizes = sizes
        self._rng = random.Random(seed)
        self._check = is_valid
        self._is_valid = lru_cache(maxsize=2**16)(self._check_and_count)
        self._misses = 0  # invalid points since the last new valid one
        self._axes = [axis for axis, size in enumerate(sizes) if size > 1]
        self._covered: set[Pair] = set()
        self._chosen: list[Point] = []

    def _check_and_count(self, point: Point) -> bool:
        is_valid = self._check(point)
        self._misses = 0 if is_valid else self._misses + 1
        return is_valid

    def points(self, interest: Callable[[Point], float]) -> Iterator[Point]:
        # A pair that no search reached may be within reach once more valid points are known.
        for _ in range(2):
            for pair in self._pairs():
                if self._misses > (_MAX_MISSES_IN_A_ROW if self._chosen else _MAX_MISSES_AT_THE_START):
                    break
                if pair not in self._covered and (point := self._best_with(pair)):
                    self._chosen.append(point)
                    self._covered.update((a, b, point[a], point[b]) for a, b in itertools.combinations(self._axes, 2))
                    yield point
        seen = set(self._chosen)
        put_off = []
        for point in self._at_random(seen):
            seen.add(point)
            if (chance := interest(point)) >= 1 or self._rng.random() < chance:
                yield point
            else:
                put_off.append(point)
        yield from put_off
        if not seen:
            yield from itertools.islice(itertools.product(*map(range, self._sizes)), _INVALID_SHOWN)

    def _pairs(self) -> Iterator[Pair]:
        """Every pair of values; the longest axes first, since they decide how many points it takes."""
        sizes = self._sizes
        for a, b in sorted(itertools.combinations(self._axes, 2), key=lambda axes: -sizes[axes[0]] * sizes[axes[1]]):
            first, second = (self._rng.sample(range(sizes[axis]), sizes[axis]) for axis in (a, b))
            # By diagonals, so that even a small sample meets every value of both axes.
            for shift in range(min(sizes[a], sizes[b])):
                for step in range(max(sizes[a], sizes[b])):
                    i, j = (step, step + shift) if sizes[a] >= sizes[b] else (step + shift, step)
                    yield a, b, first[i % sizes[a]], second[j % sizes[b]]

    def _random_point(self) -> Point:
        return tuple(self._rng.randrange(size) for size in self._sizes)

    def _valid_with(self, pair: Pair) -> Point | None:
        """Search at random, near the first values (an op's defaults), and near points known to be valid."""
        a, b, first, second = pair
        for attempt in range(_TRIES_PER_PAIR):
            near = self._rng.choice(self._chosen) if self._chosen and attempt % 3 == 2 else [0] * len(self._sizes)
            stray = 1 if attempt % 3 == 0 else self._rng.choice((0, 0.15, 0.3))
            point = [
                new if self._rng.random() < stray else old for old, new in zip(near, self._random_point(), strict=True)
            ]
            point[a], point[b] = first, second
            if self._is_valid(tuple(point)):
                return tuple(point)
        return None

    def _best_with(self, pair: Pair) -> Point | None:
        candidates = []
        for _ in range(_STARTS_PER_POINT):
            start = self._valid_with(pair)
            if start is None:
                break
            candidates.append(self._improved(start, pair[:2]))
        return max(candidates, key=lambda p: sum(self._gain(p, axis, p[axis]) for axis in self._axes), default=None)

    def _gain(self, point: Point, axis: int, value: int) -> int:
        """How many uncovered pairs `value` would form with the rest of `point`."""
        return sum(
            ((axis, other, value, point[other]) if axis < other else (other, axis, point[other], value))
            not in self._covered
            for other in self._axes
            if other != axis
        )

    def _improved(self, point: Point, pinned: tuple[int, ...]) -> Point:
        """Change one axis at a time to cover more, staying valid."""
        free = [axis for axis in self._axes if axis not in pinned]
        for axis in self._rng.sample(free, len(free)):
            values = self._rng.sample(range(self._sizes[axis]), min(self._sizes[axis], _VALUES_TRIED_PER_AXIS))
            gains = {value: self._gain(point, axis, value) for value in (*values, point[axis])}
            for value in sorted(gains, key=gains.__getitem__, reverse=True):
                changed = (*point[:axis], value, *point[axis + 1 :])
                if gains[value] <= gains[point[axis]]:
                    break
                if self._is_valid(changed):
                    point = changed
                    break
        return point

    def _at_random(self, seen: set[Point]) -> Iterator[Point]:
        total = math.prod(self._sizes)
        if total <= _MAX_WALKED:
            self._misses = 0
            for point in map(self._point_at, self._rng.sample(range(total), total)):
                if self._misses >= _MAX_MISSES_IN_A_ROW:
                    break
                if point not in seen and self._is_valid(point):
                    yield point
            return
        misses = 0
        while misses < _MAX_MISSES_IN_A_ROW:
            point = self._random_point()
            if misses > 100 and self._chosen:  # valid points are rare, so look beside known ones
                near = self._rng.choice(self._chosen)
                point = tuple(new if self._rng.random() < 0.3 else old for old, new in zip(near, point, strict=True))
            misses += 1
            if point not in seen and self._is_valid(point):
                misses = 0
                yield point

    def _point_at(self, number: int) -> Point:
        point = []
        for size in self._sizes:
            number, index = divmod(number, size)
            point.append(index)
        return tuple(point)
