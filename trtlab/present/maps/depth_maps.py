"""Heatmaps along a model's depth: its nodes from left to right, with a row for each kind of operator."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtlab.core.findings import FP16_MAX, Finding, NodeFigures, Reading
from trtlab.core.outcome import Outcome
from trtlab.core.values import percent
from trtlab.judge.drift import MAX_ERRORS
from trtlab.present.maps.metrics import Scale, scale_for
from trtlab.present.numbers import number

ALL = "all nodes"
_COLUMNS, _ROWS = 48, 14
_TICK_EVERY = 8
_MUCH_CLIPPING = 0.01


@dataclass(frozen=True)
class DepthCell:
    nodes: list[str]  # the worst first
    colour: str
    words: str
    is_start: bool  # a failure starts here


@dataclass(frozen=True)
class DepthMap:
    title: str
    unit: str  # what the ticks count
    rows: dict[str, list[DepthCell | None]]
    ticks: list[tuple[int, int]]  # the number of a column's first node, and how many columns follow until the next
    scale: Scale
    legend: tuple[str, str, str]  # its low end, middle and high end


def reading_in_words(reading: Reading) -> str:
    if not reading.dtype:
        return "no values"
    if reading.error is None:
        error = "error not measured"
    else:
        error = f"error {percent(reading.error)}" if math.isfinite(reading.error) else "new NaN or infinity"
    if reading.peak > FP16_MAX:
        room = f"{number(reading.peak / FP16_MAX)} times fp16's limit"
    else:
        room = f"headroom \N{MULTIPLICATION SIGN}{number(FP16_MAX / reading.peak if reading.peak else math.inf)}"
    return f"{reading.dtype}, {error}, values up to {number(reading.peak)} ({room})"


def depth_maps(model: Outcome) -> list[DepthMap]:
    """What the Q/DQ pairs cost and clip, the error where the layers were followed, and the headroom."""
    figures, scale = model.figures, scale_for("error", [], is_ratio=False)
    limit = min((output.limit for output in figures.outputs), default=MAX_ERRORS["fp32"])
    starts_at = {node: finding for finding in model.findings if finding.fails for node in finding.nodes}
    # A blocker has no values, and gets a place all the same.
    measured = {reading.node: reading for reading in figures.readings}
    readings = [
        measured.get(node.node) or Reading(node.node, node.op, "", None, 0)
        for node in figures.nodes
        if node.node in measured or (node.node in starts_at and measured)
    ] or list(figures.readings)
    maps = _of_pairs(figures.nodes, limit, starts_at)
    if any(reading.error is not None for reading in readings):
        legend = (percent(limit * scale.low), f"{percent(limit)}: allowed", "more")
        title = "Error against what the file says" if maps else "Error against the truth"
        maps.append(_map(title, readings, lambda reading: (reading.error or 0) / limit, starts_at, scale, legend))
    if readings:
        legend = (f"\N{MULTIPLICATION SIGN}{number(1 / scale.low)}", "\N{MULTIPLICATION SIGN}1: 65504", "overflows")
        title = "Headroom to fp16's limit"
        maps.append(_map(title, readings, lambda reading: reading.peak / FP16_MAX, starts_at, scale, legend))
    return maps


def pair_in_words(node: NodeFigures) -> str:
    measures = {"costs": node.cost, "clips": node.clipped}
    return ", ".join(f"{verb} {percent(share)}" for verb, share in measures.items() if share is not None)


def _of_pairs(nodes: Sequence[NodeFigures], limit: float, starts_at: dict[str, Finding]) -> list[DepthMap]:
    pairs = [node for node in nodes if node.cost is not None]
    if not pairs:
        return []
    scale = scale_for("error", [], is_ratio=False)
    by_cost = (percent(limit * scale.low), f"{percent(limit)}: all that is allowed", "more")
    by_share = (percent(_MUCH_CLIPPING * scale.low), percent(_MUCH_CLIPPING), "more")
    rows = {
        kind: {pair.node for pair in pairs if pair.is_weight == (kind == "weights")}
        for kind in ("activations", "weights")
    }
    rows = {kind: names for kind, names in rows.items() if names}
    words = {pair.node: pair_in_words(pair) for pair in pairs}
    costs = {pair.node: (pair.cost or 0) / limit for pair in pairs}
    shares = {pair.node: (pair.clipped or 0) / _MUCH_CLIPPING for pair in pairs}
    return [
        _drawn("What each Q/DQ pair alone costs the outputs", "pair", costs, words, rows, starts_at, scale, by_cost),
        _drawn("The share of its values that each pair clips", "pair", shares, words, rows, starts_at, scale, by_share),
    ]


def _row_names(readings: list[Reading], starts_at: dict[str, Finding]) -> list[str]:
    """The operators at which a failure starts, and the commonest that compute, in the order that they appear."""
    failing = [reading.op for reading in readings if reading.node in starts_at]
    common = Counter(reading.op for reading in readings if not reading.only_moves).most_common()
    chosen = list(dict.fromkeys([*failing, *(op for op, _ in common)]))[:_ROWS]
    return [op for op in dict.fromkeys(reading.op for reading in readings) if op in chosen]


def _map(
    title: str,
    readings: list[Reading],
    ratio: Callable[[Reading], float],
    starts_at: dict[str, Finding],
    scale: Scale,
    legend: tuple[str, str, str],
) -> DepthMap:
    rows = {
        name: {reading.node for reading in readings if name in (ALL, reading.op)}
        for name in (ALL, *_row_names(readings, starts_at))
    }
    ratios = {reading.node: ratio(reading) for reading in readings}
    words = {reading.node: reading_in_words(reading) for reading in readings}
    return _drawn(title, "node", ratios, words, rows, starts_at, scale, legend)


def _drawn(
    title: str,
    unit: str,
    ratios: dict[str, float],
    words: dict[str, str],
    rows: dict[str, set[str]],
    starts_at: dict[str, Finding],
    scale: Scale,
    legend: tuple[str, str, str],
) -> DepthMap:
    """`ratios` has the nodes from left to right, and `rows` those that each row shows."""
    nodes = list(ratios)
    width = math.ceil(len(nodes) / _COLUMNS)
    starts = range(0, len(nodes), width)

    def cell(members: list[str]) -> DepthCell | None:
        if not members:
            return None
        ranked = sorted(members, key=lambda node: (node not in starts_at, -ratios[node]))
        first, others = ranked[0], f"\nand {len(ranked) - 1} more" if ranked[1:] else ""
        start = f"\nThe {starts_at[first].kind} starts here" if first in starts_at else ""
        colour = scale.colour(max(ratios[node] for node in members))
        return DepthCell(ranked, colour, f"{first}\n{words[first]}{start}{others}", bool(start))

    cells = {
        name: [cell([node for node in nodes[start : start + width] if node in shown]) for start in starts]
        for name, shown in rows.items()
    }
    ticks = [(starts[at] + 1, min(_TICK_EVERY, len(starts) - at)) for at in range(0, len(starts), _TICK_EVERY)]
    return DepthMap(title, unit, cells, ticks, scale, legend)
