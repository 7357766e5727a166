"""Heatmaps along a model's depth: its nodes from left to right, with a row for each kind of operator."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from trtlab.core.findings import FP16_MAX, Finding, Reading
from trtlab.core.outcome import Outcome
from trtlab.core.values import percent
from trtlab.judge.drift import MAX_ERRORS
from trtlab.present.maps.metrics import Scale, scale_for
from trtlab.present.numbers import number

ALL = "all nodes"
_COLUMNS, _ROWS = 48, 14
_TICK_EVERY = 8


@dataclass(frozen=True)
class DepthCell:
    nodes: list[str]  # the worst first
    colour: str
    words: str
    is_start: bool  # a failure starts here


@dataclass(frozen=True)
class DepthMap:
    title: str
    rows: dict[str, list[DepthCell | None]]
    ticks: list[tuple[int, int]]  # the number of a column's first node, and how many columns follow until the next
    scale: Scale
    legend: tuple[str, str, str]  # its low end, middle and high end


def reading_in_words(reading: Reading) -> str:
    if reading.error is None:
        error = "not followed"
    else:
        error = f"error {percent(reading.error)}" if math.isfinite(reading.error) else "new NaN or infinity"
    if reading.peak > FP16_MAX:
        room = f"{number(reading.peak / FP16_MAX)} times fp16's limit"
    else:
        room = f"headroom \N{MULTIPLICATION SIGN}{number(FP16_MAX / reading.peak if reading.peak else math.inf)}"
    return f"{reading.dtype}, {error}, values up to {number(reading.peak)} ({room})"


def depth_maps(model: Outcome) -> list[DepthMap]:
    """The error where the layers were followed, and the headroom."""
    figures, scale = model.figures, scale_for("error", [], is_ratio=False)
    readings = list(figures.readings)
    limit = min((output.limit for output in figures.outputs), default=MAX_ERRORS["fp32"])
    starts_at = {finding.node: finding for finding in model.findings if finding.fails}
    maps = []
    if any(reading.error is not None for reading in readings):
        legend = (percent(limit * scale.low), f"{percent(limit)}: allowed", "more")
        title = "Error against the truth"
        maps.append(_map(title, readings, lambda reading: (reading.error or 0) / limit, starts_at, scale, legend))
    if readings:
        legend = (f"\N{MULTIPLICATION SIGN}{number(1 / scale.low)}", "\N{MULTIPLICATION SIGN}1: 65504", "overflows")
        title = "Headroom to fp16's limit"
        maps.append(_map(title, readings, lambda reading: reading.peak / FP16_MAX, starts_at, scale, legend))
    return maps


def _row_names(readings: list[Reading], starts_at: dict[str | None, Finding]) -> list[str]:
    """The operators at which a failure starts, and the commonest that compute, in the order that they appear."""
    failing = [reading.op for reading in readings if reading.node in starts_at]
    common = Counter(reading.op for reading in readings if not reading.only_moves).most_common()
    chosen = list(dict.fromkeys([*failing, *(op for op, _ in common)]))[:_ROWS]
    return [op for op in dict.fromkeys(reading.op for reading in readings) if op in chosen]


def _map(
    title: str,
    readings: list[Reading],
    ratio: Callable[[Reading], float],
    starts_at: dict[str | None, Finding],
    scale: Scale,
    legend: tuple[str, str, str],
) -> DepthMap:
    width = math.ceil(len(readings) / _COLUMNS)
    starts = range(0, len(readings), width)

    def cell(members: list[Reading]) -> DepthCell | None:
        if not members:
            return None
        ranked = sorted(members, key=lambda reading: (reading.node not in starts_at, -ratio(reading)))
        first, others = ranked[0], f"\nand {len(ranked) - 1} more" if ranked[1:] else ""
        start = f"\nThe {starts_at[first.node].kind} starts here" if first.node in starts_at else ""
        words = f"{first.node}\n{reading_in_words(first)}{start}{others}"
        return DepthCell(
            [reading.node for reading in ranked], scale.colour(max(map(ratio, members))), words, bool(start)
        )

    rows = {
        name: [
            cell([reading for reading in readings[start : start + width] if name in (ALL, reading.op)])
            for start in starts
        ]
        for name in (ALL, *_row_names(readings, starts_at))
    }
    ticks = [(starts[at] + 1, min(_TICK_EVERY, len(starts) - at)) for at in range(0, len(starts), _TICK_EVERY)]
    return DepthMap(title, rows, ticks, scale, legend)
