"""From a run to its heatmap."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from trtlab.analysis.causes import Causes, causes_of
from trtlab.core.dtypes import Array
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.present.maps import captions, cells
from trtlab.present.maps.axes import Axis, AxisNames, axis_of, combined
from trtlab.present.maps.heatmap import Cell, Heatmap, Place, Side
from trtlab.present.maps.layout import MAX_DEFAULT_CELLS, Chosen, Layouts, Room, Target, classes_of
from trtlab.present.maps.metrics import (
    CLASS_METRICS,
    ERROR_METRICS,
    GPU_METRICS,
    METRICS,
    get_metric,
    scale_for,
    why_none,
)
from trtlab.present.maps.overview import as_overview
from trtlab.store.table import Table

MAX_CELLS = 10_000
_MAX_DEFAULT_VALUES = 12  # of an axis that trtlab chooses; beyond, it is binned
_MIN_FILL = 0.25  # a large map with fewer of its cells in use is binned
_SILENT_WEIGHT = 2
_MARGIN_WEIGHT = 0.15  # of the passing cases' errors, beside what sets the failures apart
_SMALLEST_ERROR = 1e-3  # of the tolerance; below it, errors are all alike


@dataclass(frozen=True)
class MapRequest:
    """The arguments of `Run.heatmap`. A side that is None is chosen; an empty list leaves it without an axis."""

    metric: str = "cause"
    x: AxisNames = None
    y: AxisNames = None
    facet: str | None = None
    ratio: Sequence[Any] | None = None
    cause: str | None = None
    hide: str | Sequence[str] = ()
    pixels: tuple[int, int] | None = None  # the width and height that the axes which trtlab chooses must fit


def _names(given: AxisNames) -> tuple[str, ...]:
    names = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"expected a name or a list of names, not {given!r:.80}")
    return tuple(map(str, names))


class Mapper:
    """Raises UsageError."""

    def __init__(self, table: Table, request: MapRequest) -> None:
        self._table, self._request = table, request
        self._metric = get_metric("status" if table.heading else request.metric)
        named = [*_names(request.x), *_names(request.y), *_names(request.facet)]
        for name in named:
            table.check_axis(name)
        if len(set(named)) < len(named):
            raise UsageError("x, y and facet must be different axes")
        if len(_names(request.facet)) > 1:
            raise UsageError("facet takes one axis; x and y can nest several")
        self._ratio = self._ratio_labels(request.ratio, named) if request.ratio else None
        if self._ratio and self._metric.name == "error":
            self._metric = METRICS["max_abs_error"]  # two precisions have two tolerances
        self._taken = [*named, *(self._ratio or ())[:1]]
        self._facet_name = request.facet
        if (
            self._metric.name in GPU_METRICS
            and len({found.gpu for found in table.environments}) > 1
            and "device" not in self._taken
        ):
            if request.facet:
                raise UsageError("this run has times from several kinds of GPU; filter on device, or make it an axis")
            self._facet_name = "device"
            self._taken.append("device")
        self._causes = causes_of(table)
        self._only = self._causes.named(request.cause) if request.cause is not None else None
        self._hidden = {self._causes.named(letter) for letter in _names(request.hide)}
        self._rows = self._shown_rows()
        self._cases = [table.outcomes[row] for row in self._rows]

    def _ratio_labels(self, ratio: Sequence[Any], named: list[str]) -> tuple[str, str, str]:
        if isinstance(ratio, str) or len(ratio) != 3:
            raise UsageError('ratio must be (axis, numerator, denominator), such as ("precision", "fp16", "fp32")')
        if self._metric.name in CLASS_METRICS:
            raise UsageError(f"a ratio needs a metric that is a number, not {self._metric.name}")
        if ratio[0] in named:
            raise UsageError(f"{ratio[0]} is the ratio's axis, so it can't also be x, y or facet")
        return ratio[0], self._table.label_on(ratio[0], ratio[1]), self._table.label_on(ratio[0], ratio[2])

    def _shown_rows(self) -> Array:
        """The positions in the table of the cases on the map. Invalid ones show only where there are no others."""
        outcomes, by_case = self._table.outcomes, self._causes.by_case
        keep = np.array([outcome.shown_status != Status.INVALID for outcome in outcomes], bool)
        keep |= not keep.any()
        if only := self._only:
            subject = (only.op, only.example.config["converter"])
            keep &= [
                by_case.get(outcome.id, only) is only and (outcome.op, outcome.config["converter"]) == subject
                for outcome in outcomes
            ]
        elif self._hidden:
            keep &= [by_case.get(outcome.id) not in self._hidden for outcome in outcomes]
        if self._ratio:
            keep &= np.isin(self._table.labels(self._ratio[0]), self._ratio[1:])
        return np.flatnonzero(keep)

    @property
    def is_overview(self) -> bool:
        """Whether the map is of many ops, with a row for each."""
        request = self._request
        is_free = request.x is None and request.y is None and request.facet is None and not self._only
        return is_free and self._metric.name in CLASS_METRICS and self._table.has_many_ops

    def _figures(self, cases: Sequence[Outcome]) -> list[cells.Measured]:
        return (
            cells.ratios_of(cases, self._metric, *self._ratio) if self._ratio else cells.figures_of(cases, self._metric)
        )

    def _logs(self, metric_name: str, floor: float, passing_only: bool = False) -> Array:
        """Each case's figure on a logarithmic scale, or NaN."""
        figures = (
            self._figures(self._cases)
            if metric_name == self._metric.name
            else cells.figures_of(self._cases, METRICS[metric_name])
        )
        logs = {
            outcome.id: math.log(max(figure.value, floor))
            for figure in figures
            for outcome in figure.cases
            if math.isfinite(figure.value) and not (passing_only and outcome.status != Status.PASSED)
        }
        return np.array([logs.get(outcome.id, np.nan) for outcome in self._cases])

    @cached_property
    def _target(self) -> Target:
        name, by_case = self._metric.name, self._causes.by_case
        if self._ratio or name not in (*CLASS_METRICS, *ERROR_METRICS):
            return Target(figures=self._logs(name, floor=1e-9))
        names = [
            by_case[outcome.id].letter if outcome.id in by_case and name != "status" else outcome.shown_status
            for outcome in self._cases
        ]
        silent = [*SILENT_FAULTS, *(cause.letter for cause in self._causes if cause.is_silent)]
        classes, weights = classes_of(names, dict.fromkeys(silent, _SILENT_WEIGHT))
        if name in CLASS_METRICS:
            return Target(classes, weights)
        return Target(classes, weights, self._logs("error", _SMALLEST_ERROR, passing_only=True), _MARGIN_WEIGHT)

    def _axis(self, name: str, most: int = MAX_CELLS) -> Axis:
        clauses = (clause for cause in self._causes for clause in cause.rule.clauses if clause.name == name)
        axis = axis_of(self._table, name, self._rows)
        # A rule's limit ends a bin: after the value for `>`, and before it for `<`.
        limits = [
            (clause.sign, axis.values.index(clause.value))
            for clause in clauses
            if clause.sign in "<>" and clause.value in axis.values
        ]
        return axis.binned(most, [axis.values[position - (sign == "<")] for sign, position in limits])

    def _named_sides(self) -> tuple[Chosen | None, Chosen | None, Chosen]:
        """The rows and columns that the caller named, binned enough to fill the map and keep to the limit."""
        request, count = self._request, len(self._cases)
        names = [_names(request.x), _names(request.y), _names(self._facet_name)]
        sides = [tuple(map(self._axis, side)) for side in names]
        most = max((len(axis.labels) for side in sides for axis in side), default=0)
        while most > 2:
            total = math.prod(len(np.unique(combined(side, count))) for side in sides)
            used = len(np.unique(combined([axis for side in sides for axis in side], count)))
            is_sparse = total > MAX_DEFAULT_CELLS and used < _MIN_FILL * total and most > _MAX_DEFAULT_VALUES
            if total <= MAX_CELLS and not is_sparse:
                break
            most = max(most * 2 // 3, min(most - 1, _MAX_DEFAULT_VALUES))
            sides = [tuple(self._axis(name, MAX_CELLS if name == "op" else most) for name in side) for side in names]
        return None if request.x is None else sides[0], None if request.y is None else sides[1], sides[2]

    @cached_property
    def sides(self) -> tuple[Chosen, Chosen, Chosen]:
        """The axes of x, y and facet."""
        if not self._cases:
            return (), (), ()
        if self.is_overview:
            return (), (self._axis("op"),), ()
        x, y, facets = self._named_sides()
        if x is not None and y is not None:
            return x, y, facets
        free = [name for name, values in self._table.axes.items() if len(values) > 1 and name not in self._taken]
        if "op" in free and y is None and not self._only:  # a survey reads best by op
            y = (self._axis("op"),)
        candidates = [self._axis(name, _MAX_DEFAULT_VALUES) for name in free if name != "op"]
        candidates = [axis for axis in candidates if len(axis.labels) > 1]
        room = Room(self._metric.name not in CLASS_METRICS, self._request.pixels)
        layouts = Layouts(len(self._cases), x, y, facets, room)
        shown = [self._only] if self._only else [cause for cause in self._causes if cause not in self._hidden]
        has_rules = self._metric.name in (*CLASS_METRICS, *ERROR_METRICS) and not self._ratio
        in_rules = {name for cause in shown for name in cause.parameters} if has_rules else set()
        chosen = frozenset(axis for axis in candidates if axis.name in in_rules) if self._only else frozenset()
        if not (chosen and layouts.sides(chosen)):
            clauses = (clause for cause in shown if not cause.doubt for clause in cause.rule.clauses)
            named = in_rules & {name for clause in clauses for name in clause.names}
            offered = [axis for axis in candidates if axis in chosen or not chosen]
            chosen = layouts.choose(offered, self._target, in_rules, named)
        # Where nothing differs, any axes show that.
        for axis in () if chosen else candidates[: (x is None) + (y is None)]:
            chosen |= {axis} if layouts.sides(chosen | {axis}) else set()
        return *(layouts.sides(chosen) or (x or (), y or ())), facets

    def _cell(self, cases: list[Outcome]) -> Cell:
        name = self._metric.name
        if name in CLASS_METRICS:
            return cells.cause_cell(cases, self._causes) if name == "cause" else cells.status_cell(cases)
        if self._ratio or name not in (*ERROR_METRICS, "ran_quantized"):
            return cells.median_cell(cases, self._figures(cases), self._metric, bool(self._ratio))
        return (cells.error_cell if name in ERROR_METRICS else cells.yes_no_cell)(cases, self._figures(cases))

    def heatmap(self) -> Heatmap:
        table, metric, ratio = self._table, self._metric, self._ratio
        x, y, facet = self.sides
        keys = [
            list(zip(*(axis.codes.tolist() for axis in side), strict=True)) or [()] * len(self._cases)
            for side in (facet, y, x)
        ]
        groups: dict[tuple[tuple[int, ...], ...], list[Outcome]] = {}
        for outcome, *place in zip(self._cases, *keys, strict=True):
            groups.setdefault(tuple(place), []).append(outcome)
        labelled = [
            {
                key: tuple(axis.labels[code] for axis, code in zip(side, key, strict=True))
                for key in sorted(set(side_keys))
            }
            for side, side_keys in zip((facet, y, x), keys, strict=True)
        ]
        shown: dict[Place, Cell] = {
            (labelled[0][place[0]], labelled[1][place[1]], labelled[2][place[2]]): self._cell(groups[place])
            for place in sorted(groups)
        }
        values = [segment.value for cell in shown.values() for segment in cell.segments if segment.value is not None]
        scale = scale_for(metric.name, values, bool(ratio)) if values else None
        shown = {place: cells.coloured(cell, scale) for place, cell in shown.items()} if scale else shown
        unit = f"{metric.title.partition(' (')[0]}, {ratio[1]} over {ratio[2]}" if ratio else metric.title
        subject = (
            f"cause {self._only.letter}"
            if self._only and metric.name == "cause"
            else "changes"
            if table.heading
            else unit
        )
        facets, rows, columns = (
            Side(tuple(axis.name for axis in side), list(labels.values()))
            for side, labels in zip((facet, y, x), labelled, strict=True)
        )
        remarks = captions.remarks(table, metric, shown, bool(ratio))
        if (
            self._target.classes is None
            and self._target.figures is not None
            and values
            and metric.name != "ran_quantized"
        ):
            others = [self._axis(name, _MAX_DEFAULT_VALUES) for name in table.axes if not ratio or name != ratio[0]]
            remarks.insert(0, captions.what_drives(self._target.figures, others))
        causes = Causes([self._only]) if self._only else self._causes
        heatmap = Heatmap(
            f"{table.title}: {subject}",
            table.provenance,
            unit,
            columns,
            rows,
            facets,
            shown,
            captions.legend(shown, causes if metric.name == "cause" else Causes(), self._hidden),
            scale,
            list(filter(None, remarks)),
            missing=why_none(table, metric.name) or (None if shown else "No case is left to show."),
        )
        return as_overview(heatmap, self._causes) if self.is_overview and shown else heatmap


def make_heatmap(table: Table, request: MapRequest) -> Heatmap:
    return Mapper(table, request).heatmap()
