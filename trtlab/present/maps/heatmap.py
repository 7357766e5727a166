"""The one model of a heatmap, which the figure, the lab and the report all draw."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from trtlab.core.outcome import Outcome
from trtlab.present.maps.layout import MAX_HEADER
from trtlab.present.maps.marks import MARKS, RANKS, Mark
from trtlab.present.maps.metrics import Scale

Key = tuple[str, ...]
"""A label for each of the axes on one side, the outermost first."""
Place = tuple[Key, Key, Key]  # facet, row and column


@dataclass(frozen=True)
class Segment:
    """Some of a cell's cases. Its width is their share."""

    name: str
    count: int
    mark: Mark
    value: float | None = None  # where there is one, it gives the colour
    opens: int | None = None  # for a cause's share, the id of the case that a click on it opens


@dataclass(frozen=True)
class Cell:
    cases: list[Outcome]
    segments: tuple[Segment, ...]
    footnote: str = ""  # such as the range behind a median

    @property
    def value(self) -> float | None:
        return max((segment.value for segment in self.segments if segment.value is not None), default=None)

    @property
    def worst_status(self) -> str:
        return min({outcome.shown_status for outcome in self.cases}, key=RANKS.__getitem__)

    @property
    def total(self) -> int:
        return sum(segment.count for segment in self.segments)


@dataclass(frozen=True)
class LegendEntry:
    mark: Mark
    title: str
    count: int
    rule: str = ""
    is_hidden: bool = False


@dataclass(frozen=True)
class Side:
    """The axes along one side, nested, and the combinations of their values that hold a case."""

    axes: tuple[str, ...] = ()
    keys: list[Key] = field(default_factory=lambda: [()])

    def spans(self, level: int) -> list[tuple[str, int, int]]:
        """The headers of one axis: each label, where it starts, and how many rows or columns it covers."""
        spans, start = [], 0
        for prefix, group in itertools.groupby(self.keys, lambda key: key[: level + 1]):
            spans.append((prefix[-1], start, len(list(group))))
            start += spans[-1][2]
        return spans

    def headers(self) -> list[list[tuple[str, int, bool]]]:
        """For each row, the labels that start there, each with its span and whether an axis nests inside it."""
        headers: list[list[tuple[str, int, bool]]] = [[] for _ in self.keys]
        for level in range(len(self.axes)):
            for label, first, span in self.spans(level):
                headers[first].append((label, span, level < len(self.axes) - 1))
        return headers

    def widths(self) -> list[int]:
        """For each axis, the length of its longest label or word of its name."""
        return [
            min(MAX_HEADER, max(*map(len, name.split("_")), *(len(key[level]) for key in self.keys)))
            for level, name in enumerate(self.axes)
        ]

    def starts_group(self, position: int) -> bool:
        """Whether an outer axis takes a new value here."""
        return position > 0 and self.keys[position][:-1] != self.keys[position - 1][:-1]


@dataclass(frozen=True)
class Heatmap:
    title: str
    provenance: str
    unit: str
    x: Side
    y: Side
    facet: Side
    cells: dict[Place, Cell]  # a place that holds no case has none
    legend: Sequence[LegendEntry] = ()
    scale: Scale | None = None
    remarks: Sequence[str] = ()
    captions: dict[Key, str] = field(default_factory=dict)  # in an overview of ops, words beside each row
    missing: str | None = None  # why there is nothing to draw

    @property
    def axes(self) -> tuple[str, ...]:
        return (*self.facet.axes, *self.y.axes, *self.x.axes)

    @cached_property
    def places(self) -> dict[int, Place]:
        """Where each case lies on the map, by its id."""
        return {outcome.id: place for place, cell in self.cells.items() for outcome in cell.cases}

    def where(self, place: Place) -> str:
        labels = itertools.chain.from_iterable(place)
        return ", ".join(f"{name} = {value}" for name, value in zip(self.axes, labels, strict=True)) or "all cases"

    def describe(self, place: Place) -> str:
        """A cell in words."""
        cell = self.cells[place]
        counts = Counter(outcome.shown_status for outcome in cell.cases)
        lines = [self.where(place), ", ".join(f"{counts[status]} {status}" for status in MARKS if counts[status])]
        lines += [
            f"{segment.count} of {cell.total}: {segment.name}"
            for segment in cell.segments
            if segment.name not in counts
        ]
        return "\n".join(lines)
