"""Choosing a map's axes: those that set its cases apart best, in few enough cells to take in at a glance."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from trtlab.core.dtypes import Array
from trtlab.present.maps.axes import Axis, combined

MAX_DEFAULT_CELLS = 150
MAX_HEADER = 14  # letters of a row's label
_MAX_ROWS = 25
_ROW_PIXELS, _FIGURE_PIXELS, _HEADER_PIXELS, _GAP_PIXELS = 26, 32, 26, 5
_LETTER_PIXELS, _CELL_LETTERS, _FIGURE_LETTERS = 7.5, 4, 8
_MAX_AXES, _MAX_NESTING = 6, 3
_BEAM = 6
_MIN_GAIN = 0.01  # of what is unexplained at the start
_PRICE_OF_A_FULL_MAP = 0.03  # in the same unit
_WORTH_OF_A_NAMED_AXIS = 0.04
_MAX_CLASSES = 24

Chosen = tuple[Axis, ...]


@dataclass(frozen=True, eq=False)
class Target:
    """What a map should set apart: each case's class, its figure, or both."""

    classes: Array | None = None
    class_weights: Array | None = None
    figures: Array | None = None  # NaN for a case that has none
    figure_weight: float = 1

    def unexplained(self, cells: Array) -> tuple[float, float]:
        """What still varies within cells; and the same for a case that is guessed from the others in its cell.

        The second grows where an axis only splits the cases by chance.
        """
        seen = guessed = 0.0
        if self.classes is not None and self.class_weights is not None:
            width = len(self.class_weights)
            counts = np.bincount(cells * width + self.classes, minlength=(cells.max() + 1) * width).reshape(-1, width)
            counts = counts[counts.any(axis=1)]
            sizes, overall = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / len(cells)
            strangers = (counts * (1 - counts / sizes) * self.class_weights).sum()
            seen += strangers + (counts * (counts < sizes)).sum() / 2
            guessed += (counts * (1 - (counts - 1 + overall / 2) / (sizes - 0.5)) * self.class_weights).sum()
        if self.figures is not None and (has := ~np.isnan(self.figures)).any():
            values, homes = self.figures[has] - self.figures[has].mean(), cells[has]
            sizes, sums = np.bincount(homes)[homes], np.bincount(homes, values)[homes]
            scale = self.figure_weight / (values.var() or np.inf)
            seen += scale * ((values - sums / sizes) ** 2).sum()
            guessed += scale * ((values - (sums - values) / (sizes - 0.5)) ** 2).sum()
        return seen, guessed


def classes_of(names: Sequence[str], weights: dict[str, float]) -> tuple[Array, Array]:
    """Codes for the cases' classes, and each code's weight. The rarest classes count as one."""
    commonest = [name for name, _ in Counter(names).most_common(_MAX_CLASSES)]
    codes = {name: code for code, name in enumerate(commonest)}
    return np.array([codes.get(name, len(codes)) for name in names]), np.array(
        [weights.get(name, 1) for name in commonest] + [1]
    )


@dataclass(frozen=True)
class Room:
    """What a map must fit into."""

    has_figures: bool  # such a cell is wider
    pixels: tuple[int, int] | None = None  # the width and height that it has on screen; a figure grows as it needs to

    def holds(self, x: Chosen, y: Chosen, columns: int, rows: int) -> bool:
        if (x and columns > (12 if self.has_figures else 16)) or (y and rows > _MAX_ROWS):
            return False
        if self.pixels is None or len(x) + len(y) < 2:
            return True
        headers = sum(min(max(map(len, [*axis.labels, *axis.name.split("_")])), MAX_HEADER) + 1 for axis in y)
        words = (word for axis in x[-1:] for label in axis.labels for word in label.split("_"))
        column = max(_FIGURE_LETTERS if self.has_figures else _CELL_LETTERS, *map(len, words), 0)
        # An outer label may stand over a single column, and widen it.
        outer = sum(max(len(label) - column, 0) + 1 for axis in x[:-1] for label in axis.labels)
        width = (headers + columns * column + outer) * _LETTER_PIXELS
        groups = math.prod(len(axis.labels) for axis in y[:-1])
        row = _FIGURE_PIXELS if self.has_figures else _ROW_PIXELS
        height = (len(x) + 1) * _HEADER_PIXELS + rows * row + min(groups, rows) * _GAP_PIXELS
        return width <= self.pixels[0] and height <= self.pixels[1]


class Layouts:
    """Tries sets of axes on the two sides. An axis in `x` or `y` stays there, and that side takes no other."""

    def __init__(self, count: int, x: Chosen | None, y: Chosen | None, facets: Chosen, room: Room) -> None:
        self._count, self._x, self._y, self._facets = count, x, y, facets
        self._room = room
        self._distinct = cache(lambda axes: int(np.count_nonzero(np.bincount(combined(list(axes), count)))))
        self.sides = cache(self._best_sides)

    def _best_sides(self, axes: frozenset[Axis]) -> tuple[Chosen, Chosen] | None:
        """The split that wastes the fewest cells and is nearest to a screen's shape; None if none fits."""
        ordered = sorted(axes, key=lambda axis: (len(axis.labels), axis.name))
        splits = []
        for on_x in itertools.product((True, False), repeat=len(ordered)):
            x, y = (
                tuple(axis for axis, flag in zip(ordered, on_x, strict=True) if flag == side) for side in (True, False)
            )
            if (x and self._x is not None) or (y and self._y is not None) or max(len(x), len(y)) > _MAX_NESTING:
                continue
            columns, rows = self._distinct(frozenset(self._x or x)), self._distinct(frozenset(self._y or y))
            is_fixed = self._x is not None or self._y is not None
            fits = self._room.holds(x, y, columns, rows)
            if fits and (columns * rows <= MAX_DEFAULT_CELLS or (is_fixed and len(ordered) <= 1)):
                # Long labels read better down the side.
                strain = sum(max(map(len, axis.labels)) for axis in x[-1:]) / 12
                splits.append((math.log(columns * rows) * 2 + abs(math.log(columns / rows / 1.1)) + strain, x, y))
        if not splits:
            return None
        _, x, y = min(splits, key=lambda split: split[0])
        return self._x or x, self._y or y

    def _cells(self, axes: Collection[Axis]) -> Array:
        return combined([*self._facets, *(self._x or ()), *(self._y or ()), *axes], self._count)

    def choose(
        self, candidates: Sequence[Axis], target: Target, in_rules: Collection[str], named: Collection[str]
    ) -> frozenset[Axis]:
        """Chooses the axes by a beam search.

        An axis must be behind a cause's rule, or must help with cases that it has not seen.

        Those that a rule `named` are preferred, so that the reader finds the legend's words on the map.
        """
        measure = cache(lambda axes: target.unexplained(self._cells(axes)))
        start, start_guessed = measure(frozenset())
        size = cache(lambda axes: self._distinct(axes) / MAX_DEFAULT_CELLS)

        def cost(axes: frozenset[Axis]) -> float:
            prices = sum(-_WORTH_OF_A_NAMED_AXIS if axis.name in named else _MIN_GAIN for axis in axes)
            return measure(axes)[0] / start + prices + _PRICE_OF_A_FULL_MAP * size(axes)

        def explains(axis: Axis, axes: frozenset[Axis]) -> bool:
            return axis.name in in_rules or measure(axes)[1] - measure(axes | {axis})[1] > _MIN_GAIN * start_guessed

        beam: list[frozenset[Axis]] = [frozenset()]
        best = beam[0]
        for _ in range(_MAX_AXES if start > 0 else 0):
            grown = {
                axes | {axis}: None
                for axes in beam
                for axis in candidates
                if axis not in axes and size(axes | {axis}) <= 1 and explains(axis, axes)
            }
            beam = list(itertools.islice(filter(self.sides, sorted(grown, key=cost)), _BEAM))
            best = min([best, *beam], key=cost)
        return best
