"""A map of many ops: the worst first, each with its causes in words, and the passing ones folded away."""

import textwrap
from collections import Counter
from dataclasses import replace

from trtlab.analysis.causes import Cause, Causes
from trtlab.analysis.diff import QUIET_CHANGES
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.core.values import counted, first_few
from trtlab.present.maps.heatmap import Cell, Heatmap, LegendEntry, Side
from trtlab.present.maps.marks import MARKS, RANKS, mark_among_ops

_QUIET = (Status.PASSED, Status.DISPUTED, Status.INVALID, *QUIET_CHANGES[-1:])
_MAX_CAPTION = 64
_MAX_NAMED = 12


def _badness(cell: Cell) -> tuple[int, float]:
    """Crashes, then silent faults, then refusals; within each, by the share of the op's cases."""
    worst = cell.worst_status
    peers = SILENT_FAULTS if worst in SILENT_FAULTS else {worst}
    share = sum(outcome.shown_status in peers for outcome in cell.cases) / len(cell.cases)
    return min(RANKS[status] for status in peers), -share


def _caption(cell: Cell, causes: Causes) -> str:
    present: list[Cause] = [
        cause for cause in causes if any(segment.mark.symbol == cause.letter for segment in cell.segments)
    ]
    if not present:
        return ", ".join(f"{segment.count} {segment.name}" for segment in cell.segments if segment.name not in _QUIET)
    first, rule = present[0], str(present[0].rule)
    what = first.title if first.is_silent else first.title.partition(":")[0]
    room = _MAX_CAPTION - len(first.caution)
    text = textwrap.shorten(what if rule == "always" else f"{what}: {rule}", room, placeholder="…")
    return text + first.caution + (f" (+{len(present) - 1})" if present[1:] else "")


def _by_status(cell: Cell, causes: Causes) -> Cell:
    segments = (
        segment if segment.name in MARKS else replace(segment, mark=mark_among_ops(causes.named(segment.mark.symbol)))
        for segment in cell.segments
    )
    return replace(cell, segments=tuple(segments))


def _folded(ops: list[str], words: str) -> str:
    return f"Folded away, {words}: {counted(len(ops), 'op')} ({first_few(ops, _MAX_NAMED)})." if ops else ""


def as_overview(heatmap: Heatmap, causes: Causes) -> Heatmap:
    """Makes an atlas's overview from a map with a row for each op."""
    cells = heatmap.cells
    worst = {place: cell.worst_status for place, cell in cells.items()}
    passing = [place for place in cells if worst[place] in _QUIET]
    partly = [
        place
        for place, cell in cells.items()
        if worst[place] == Status.UNCHECKED and any(outcome.status == Status.PASSED for outcome in cell.cases)
    ]
    shown = sorted(cells.keys() - {*passing, *partly}, key=lambda place: (_badness(cells[place]), place))
    remarks = [
        _folded([place[1][0] for place in passing], "with nothing to report"),
        _folded([place[1][0] for place in partly], "with no failure but some unchecked cases"),
    ]
    if not shown:  # nothing needs the room
        shown, remarks = list(cells), []
    counts = Counter(outcome.shown_status for cell in cells.values() for outcome in cell.cases)
    return replace(
        heatmap,
        y=Side(("op",), [place[1] for place in shown]),
        cells={place: _by_status(cells[place], causes) for place in shown},
        captions={place[1]: _caption(cells[place], causes) for place in shown},
        legend=[
            LegendEntry(replace(MARKS[status], symbol=""), status, counts[status]) for status in MARKS if counts[status]
        ],
        remarks=[*filter(None, remarks), *heatmap.remarks],
    )
