"""What one cell shows of its cases, for each kind of metric."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trtlab.analysis.causes import Cause, Causes
from trtlab.core.outcome import COLUMNS, Outcome
from trtlab.core.status import Status
from trtlab.core.values import label
from trtlab.present.maps.heatmap import Cell, Segment
from trtlab.present.maps.marks import MARKS, RANKS, Mark, mark_of, worst_first
from trtlab.present.maps.metrics import ERROR_METRICS, Metric, Scale
from trtlab.present.numbers import number
from trtlab.store.table import value_of

FLAGS: dict[str, tuple[str, Callable[[Outcome], object], str]] = {
    "~": ("latency", COLUMNS["noisy"], "~ noisy."),
    "†": ("latency", COLUMNS["launch_bound"], "† bound by launch cost."),
    "*": ("build_time", COLUMNS["build_reused"], "* reused from an identical network."),
}
_YES_NO = {True: Mark("yes", "#dcede4"), False: Mark("no", "#e69f00")}


@dataclass(frozen=True)
class Measured:
    """A figure, and the case or the pair of cases that it is of."""

    value: float
    cases: tuple[Outcome, ...]


def figure_of(outcome: Outcome, metric: Metric) -> float | None:
    value = COLUMNS[metric.name](outcome)
    # Otherwise an error is against a reference that may be the one at fault, or proves nothing.
    is_judged = outcome.shown_status in (Status.PASSED, Status.MISMATCH)
    return None if value is None or (metric.name in ERROR_METRICS and not is_judged) else value * metric.factor


def figures_of(cases: Sequence[Outcome], metric: Metric) -> list[Measured]:
    return [Measured(value, (outcome,)) for outcome in cases if (value := figure_of(outcome, metric)) is not None]


def ratios_of(cases: Sequence[Outcome], metric: Metric, axis: str, top: str, bottom: str) -> list[Measured]:
    """Between cases that differ only on `axis`."""
    sides: dict[str, dict[str, Measured]] = {top: {}, bottom: {}}
    for measured in figures_of(cases, metric):
        (outcome,) = measured.cases
        others = [value_of(outcome, name) for name in ("op", "device", "tensors", *outcome.config) if name != axis]
        sides.get(label(value_of(outcome, axis)), {})[repr(others)] = measured
    pairs = ((above, sides[bottom][key]) for key, above in sides[top].items() if key in sides[bottom])
    return [Measured(_ratio(above.value, below.value), (*above.cases, *below.cases)) for above, below in pairs]


def _ratio(above: float, below: float) -> float:
    if above == below:
        return 1.0
    return above / below if below else math.inf


def _by_status(cases: Sequence[Outcome]) -> list[Segment]:
    counts = Counter(outcome.shown_status for outcome in cases)
    return [Segment(status, counts[status], MARKS[status]) for status in sorted(counts, key=RANKS.__getitem__)]


def status_cell(cases: list[Outcome]) -> Cell:
    return Cell(cases, tuple(_by_status(cases)))


def cause_cell(cases: list[Outcome], causes: Causes) -> Cell:
    members: dict[Cause | None, list[Outcome]] = {}
    for outcome in worst_first(cases):
        members.setdefault(causes.by_case.get(outcome.id), []).append(outcome)
    segments = [
        Segment(f"{cause.letter}. {cause.title}", len(members[cause]), mark_of(cause), opens=members[cause][0].id)
        for cause in causes
        if cause in members
    ]
    return Cell(cases, (*segments, *_by_status(members.get(None, []))))


def _without_a_figure(cases: list[Outcome], figures: Sequence[Measured]) -> list[Segment]:
    measured = {outcome.id for figure in figures for outcome in figure.cases}
    return _by_status([outcome for outcome in cases if outcome.id not in measured])


def error_cell(cases: list[Outcome], figures: Sequence[Measured]) -> Cell:
    """The failing cases and the passing ones each show their own worst error."""
    segments = []
    for status, words in ((Status.MISMATCH, "failing"), (Status.PASSED, "passing")):
        if values := [figure.value for figure in figures if figure.cases[0].status == status]:
            worst = max(values)
            segments.append(Segment(f"{words}, at worst {number(worst)}", len(values), Mark(number(worst), ""), worst))
    return Cell(cases, (*segments, *_without_a_figure(cases, figures)))


def yes_no_cell(cases: list[Outcome], figures: Sequence[Measured]) -> Cell:
    counts = Counter(bool(figure.value) for figure in figures)
    segments = [Segment(_YES_NO[answer].symbol, counts[answer], _YES_NO[answer]) for answer in sorted(counts)]
    return Cell(cases, (*segments, *_without_a_figure(cases, figures)))


def median_cell(cases: list[Outcome], figures: Sequence[Measured], metric: Metric, is_ratio: bool) -> Cell:
    rest = _without_a_figure(cases, figures)
    if is_ratio:
        rest = [
            replace(segment, name="no pair", mark=MARKS["no pair"]) if segment.name == Status.PASSED else segment
            for segment in rest
        ]
    if not figures:
        return Cell(cases, tuple(rest))
    values, behind = [figure.value for figure in figures], [outcome for figure in figures for outcome in figure.cases]
    median, low, high = statistics.median(values), number(min(values)), number(max(values))
    flags = "".join(
        flag for flag, (name, is_set, _) in FLAGS.items() if name == metric.name and any(map(is_set, behind))
    )
    text = number(median) + ("\N{MULTIPLICATION SIGN}" if is_ratio else "")
    segment = Segment(f"median {text}", len(behind), Mark(text + flags, ""), median)
    return Cell(cases, (segment, *rest), "" if low == high else f"{low}\N{EN DASH}{high}")


def coloured(cell: Cell, scale: Scale) -> Cell:
    segments = (
        segment
        if segment.value is None
        else replace(segment, mark=replace(segment.mark, colour=scale.colour(segment.value)))
        for segment in cell.segments
    )
    return replace(cell, segments=tuple(segments))
