"""Heatmaps as matplotlib figures. They stay out of pyplot, which would keep every one alive.

All is drawn on one canvas whose unit is the inch, from the top left, so that text and cells keep their sizes.
"""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PatchCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from trtlab.present.maps.heatmap import Cell, Heatmap, Key, LegendEntry, Side
from trtlab.present.maps.marks import Mark, ink_on
from trtlab.present.maps.metrics import Scale
from trtlab.present.numbers import number

_FONT, _CHARACTER, _LINE = 8, 0.068, 0.17
_MARGIN, _GAP, _GROUP_GAP = 0.2, 0.03, 0.07
_MIN_WIDTH, _MAX_MAP_WIDTH, _MAX_MAP_HEIGHT = 6.8, 14, 30
_LEGEND_WIDTH, _LEGEND_CHARACTERS = 3.3, 44
_OVERVIEW_ROWS, _OVERVIEW_ROW, _OVERVIEW_BAR = 32, 0.21, 1.3
_MAX_LABEL = 28
_FAINT, _RULE = "#595959", "#b5b5b5"


class NotebookFigure(Figure):
    """Shows itself in a notebook even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def _short(label: str) -> str:
    return label if len(label) <= _MAX_LABEL else label[: _MAX_LABEL - 1] + "…"


def _width(labels: Sequence[str]) -> float:
    """Capitals and digits are wider than the rest."""
    return max(sum(1.22 if letter.isupper() else 1 for letter in _short(label)) for label in labels) * _CHARACTER


class _Canvas:
    def __init__(self) -> None:
        self.figure = NotebookFigure(dpi=110)
        self.axes = self.figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self._boxes: dict[bool, list[Rectangle]] = {True: [], False: []}
        self._lines: list[list[tuple[float, float]]] = []
        self._seams: list[list[tuple[float, float]]] = []

    def text(self, x: float, y: float, text: str, ha: str = "left", va: str = "center", **style: Any) -> None:
        # A $ in a user's text is no formula.
        style.setdefault("fontsize", _FONT)
        self.axes.text(x, y, text, ha=ha, va=va, parse_math=False, **style)

    def line(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        self._lines.append([start, end])

    def box(self, x: float, y: float, width: float, height: float, mark: Mark | None) -> None:
        """Draws one cell: filled by its mark, or as an outline if it has none."""
        look: dict[str, Any] = (
            {"facecolor": mark.colour, "edgecolor": "none"} if mark else {"facecolor": "none", "edgecolor": "#e2e2e2"}
        )
        self._boxes[bool(mark and mark.is_hatched)].append(Rectangle((x, y), width, height, **look))

    def cell(self, x: float, y: float, width: float, height: float, cell: Cell) -> None:
        for segment in cell.segments:
            segment_width, mark = width * segment.count / cell.total, segment.mark
            self.box(x, y, segment_width, height, mark)
            ink, middle = ink_on(mark.colour), x + segment_width / 2
            has_footnote = (
                cell.footnote and segment.value is not None and _width([cell.footnote]) * 0.75 < segment_width
            )
            # A pass needs no symbol, and leaves the failures to stand out.
            if segment.name != "passed" and _width([mark.symbol]) < segment_width and height > 0.13:
                self.text(
                    middle,
                    y + height * (0.36 if has_footnote else 0.53),
                    mark.symbol,
                    "center",
                    color=ink,
                    fontweight="bold" if segment.value is None else None,
                )
            if has_footnote:
                self.text(middle, y + height * 0.77, cell.footnote, "center", color=ink, fontsize=6)
            x += segment_width
            if segment is not cell.segments[-1]:  # neighbours may share a colour
                self._seams.append([(x, y), (x, y + height)])

    def finish(self, width: float, height: float) -> Figure:
        self.figure.set_size_inches(width, height)
        self.axes.set(xlim=(0, width), ylim=(height, 0))
        self.axes.add_collection(PatchCollection(self._boxes[False], match_original=True, linewidths=0.6))
        colours = [box.get_facecolor() for box in self._boxes[True]]
        self.axes.add_collection(
            PatchCollection(self._boxes[True], facecolors=colours, edgecolors="#ffffff55", hatch="///", linewidths=0)
        )
        self.axes.add_collection(LineCollection(self._lines, colors=_RULE, linewidths=0.6))
        self.axes.add_collection(LineCollection(self._seams, colors="white", linewidths=0.6))
        return self.figure


def _starts(side: Side, size: float) -> list[float]:
    """Where each row or column starts, and last where they end. Groups stand a little apart."""
    starts = [0.0]
    for position in range(1, len(side.keys) + 1):
        starts.append(
            starts[-1] + size + (_GROUP_GAP if position < len(side.keys) and side.starts_group(position) else 0)
        )
    return starts


class _Grid:
    """The headers and cells of one facet."""

    def __init__(self, heatmap: Heatmap) -> None:
        self._map, x, y = heatmap, heatmap.x, heatmap.y
        widest = max(
            (_width([label]) / span for level in range(len(x.axes)) for label, _, span in x.spans(level)), default=0
        )
        roomy = 0.95 if heatmap.scale else 0.62
        self._cell_width = min(max(roomy, min(widest + 0.1, 1.25), 2.6 / len(x.keys)), _MAX_MAP_WIDTH / len(x.keys))
        self._cell_height = min(0.4 if heatmap.scale or len(y.keys) < 13 else 0.3, _MAX_MAP_HEIGHT / len(y.keys))
        self._is_slanted = bool(x.axes) and _width([key[-1] for key in x.keys]) > self._cell_width
        self._levels = [
            _width([name, *(key[level] for key in y.keys)]) * 1.08 + 0.14 for level, name in enumerate(y.axes)
        ]
        self._left = max(sum(self._levels), _width([*x.axes, ""]) * 1.08 + 0.14)
        slant = _width([key[-1] for key in x.keys]) * 0.7 if self._is_slanted else 0
        self._top = (len(x.axes) + bool(heatmap.facet.axes) + bool(y.axes)) * (_LINE + 0.04) + slant
        self._columns, self._rows = _starts(x, self._cell_width), _starts(y, self._cell_height)
        self.width, self.height = self._left + self._columns[-1], self._top + self._rows[-1]

    def draw(self, canvas: _Canvas, left: float, top: float, facet: Key) -> None:
        heatmap, x, y = self._map, left + self._left, top + self._top
        if facet:
            canvas.text(
                x + self._columns[-1] / 2,
                top + _LINE / 2,
                f"{heatmap.facet.axes[0]} = {facet[0]}",
                "center",
                fontweight="bold",
            )
        self._column_headers(canvas, x, top + (_LINE + 0.04 if facet else 0), y)
        self._row_headers(canvas, x, y)
        for row, row_start in zip(heatmap.y.keys, self._rows, strict=False):
            for column, column_start in zip(heatmap.x.keys, self._columns, strict=False):
                gap = min(_GAP, self._cell_width / 12)
                box = (x + column_start, y + row_start, self._cell_width - gap, self._cell_height - gap)
                if cell := heatmap.cells.get((facet, row, column)):
                    canvas.cell(*box, cell)
                else:
                    canvas.box(*box, None)

    def _column_headers(self, canvas: _Canvas, x: float, top: float, bottom: float) -> None:
        side = self._map.x
        for level, name in enumerate(side.axes):
            middle, is_inner = top + level * (_LINE + 0.04) + _LINE / 2, level == len(side.axes) - 1
            canvas.text(x - 0.1, middle, name, "right", color=_FAINT, fontstyle="italic")
            every = math.ceil(0.16 / self._cell_width) if is_inner else 1
            for label, first, span in side.spans(level)[::every]:
                start, end = x + self._columns[first], x + self._columns[first + span - 1] + self._cell_width - _GAP
                if is_inner and self._is_slanted:
                    canvas.text((start + end) / 2, bottom - 0.08, _short(label), rotation=45, rotation_mode="anchor")
                else:
                    size = min(_FONT, max(5.0, _FONT * (end - start) / _width([label])))
                    canvas.text((start + end) / 2, middle, _short(label), "center", fontsize=size)
                if not is_inner:
                    canvas.line((start, middle + _LINE * 0.6), (end, middle + _LINE * 0.6))

    def _row_headers(self, canvas: _Canvas, x: float, y: float) -> None:
        side = self._map.y
        for level, name in enumerate(side.axes):
            right, is_inner = x - sum(self._levels[level + 1 :]) - 0.1, level == len(side.axes) - 1
            canvas.text(right, y - _LINE / 2 - 0.02, name, "right", color=_FAINT, fontstyle="italic")
            for label, first, span in side.spans(level):
                start, end = y + self._rows[first], y + self._rows[first + span - 1] + self._cell_height - _GAP
                canvas.text(right, (start + end) / 2, _short(label), "right")
                if not is_inner:
                    canvas.line((right + 0.06, start), (right + 0.06, end))


def _draw_facets(canvas: _Canvas, heatmap: Heatmap, top: float) -> tuple[float, float]:
    """Each drawing function returns the right and bottom edges of what it drew."""
    grid, facets = _Grid(heatmap), heatmap.facet.keys
    across = max(1, min(len(facets), int(12 / (grid.width + _MARGIN))))
    for index, facet in enumerate(facets):
        down, over = divmod(index, across)
        grid.draw(canvas, _MARGIN + over * (grid.width + _MARGIN), top + down * (grid.height + _MARGIN), facet)
    return across * (grid.width + _MARGIN), top + math.ceil(len(facets) / across) * (grid.height + _MARGIN) - _MARGIN


def _draw_overview(canvas: _Canvas, heatmap: Heatmap, top: float) -> tuple[float, float]:
    rows = heatmap.y.keys
    per_column = math.ceil(len(rows) / math.ceil(len(rows) / _OVERVIEW_ROWS))
    left = _MARGIN
    for start in range(0, len(rows), per_column):
        column = rows[start : start + per_column]
        left += _width([row[0] for row in column]) + 0.1
        for index, row in enumerate(column):
            y = top + index * _OVERVIEW_ROW
            canvas.text(left - 0.07, y + 0.1, _short(row[0]), "right")
            canvas.cell(left, y, _OVERVIEW_BAR, _OVERVIEW_ROW - _GAP, heatmap.cells[(), row, ()])
            canvas.text(left + _OVERVIEW_BAR + 0.07, y + 0.1, heatmap.captions[row], fontsize=7, color=_FAINT)
        left += _OVERVIEW_BAR + max(len(heatmap.captions[row]) for row in column) * _CHARACTER * 0.8 + _MARGIN
    bottom, x = top + per_column * _OVERVIEW_ROW + 0.12, _MARGIN
    for entry in heatmap.legend:
        canvas.box(x, bottom, 0.2, _LINE, entry.mark)
        canvas.text(x + 0.26, bottom + _LINE / 2, entry.title)
        x += 0.5 + _width([entry.title])
    return max(left, x), bottom + _LINE


def _draw_legend(canvas: _Canvas, entries: Sequence[LegendEntry], left: float, top: float) -> float:
    for entry in entries:
        canvas.box(left, top, 0.24, 0.2, None if entry.is_hidden else entry.mark)
        if entry.title != "passed":
            canvas.text(
                left + 0.12,
                top + 0.11,
                entry.mark.symbol,
                "center",
                fontweight="bold",
                color=_FAINT if entry.is_hidden else ink_on(entry.mark.colour),
            )
        title = textwrap.fill(
            f"{entry.title} ({entry.count:,}{', hidden' if entry.is_hidden else ''})", _LEGEND_CHARACTERS - 3
        )
        rule = textwrap.fill(entry.rule, _LEGEND_CHARACTERS)
        canvas.text(left + 0.32, top + 0.04, title, va="top", fontweight="bold" if rule else None)
        top += 0.14 * len(title.splitlines())
        canvas.text(left + 0.32, top + 0.05, rule, va="top", color=_FAINT)
        top += 0.14 * len(rule.splitlines()) + 0.14
    return top


def _colour_bar(figure: Figure, scale: Scale, unit: str, left: float, top: float) -> None:
    width, height = figure.get_size_inches()
    place = figure.add_axes((left / width, 1 - (top + 0.34) / height, 2.2 / width, 0.14 / height))
    norm = (LogNorm if scale.log else Normalize)(scale.low, scale.high)
    bar = figure.colorbar(ScalarMappable(norm, scale.colours), cax=place, orientation="horizontal")
    place.set_title(unit, fontsize=_FONT, loc="left", pad=4, parse_math=False)
    ticks = {scale.low: number(scale.low), scale.high: number(scale.high)} | (
        {1: f"1: {scale.anchor}"} if scale.anchor else {}
    )
    bar.set_ticks(list(ticks), labels=list(ticks.values()), fontsize=7.5)
    bar.minorticks_off()


def draw(heatmap: Heatmap) -> Figure:
    canvas = _Canvas()
    canvas.text(_MARGIN, _MARGIN, heatmap.title, va="top", fontsize=11, fontweight="bold")
    canvas.text(_MARGIN, _MARGIN + 0.22, heatmap.provenance, va="top", color=_FAINT)
    top = _MARGIN + 0.38 + 0.14 * len(heatmap.provenance.splitlines())
    if heatmap.missing:
        canvas.text(_MARGIN, top, textwrap.fill(heatmap.missing, 85), va="top", fontsize=10)
        return canvas.finish(_MIN_WIDTH, top + 1)
    if heatmap.captions:
        right, bottom = _draw_overview(canvas, heatmap, top)
    else:
        right, bottom = _draw_facets(canvas, heatmap, top)
        legend_left = right + 0.25
        bottom = max(bottom, _draw_legend(canvas, heatmap.legend, legend_left, top + (0.75 if heatmap.scale else 0)))
        right = legend_left + (_LEGEND_WIDTH if any(entry.rule for entry in heatmap.legend) else 2.4)
    width = max(_MIN_WIDTH, right + _MARGIN)
    footer = textwrap.fill(" ".join(heatmap.remarks), int((width - 2 * _MARGIN) / _CHARACTER * 1.12))
    canvas.text(_MARGIN, bottom + 0.15, footer, va="top", color=_FAINT, fontsize=7.5)
    figure = canvas.finish(width, bottom + 0.3 + 0.135 * len(footer.splitlines()))
    if heatmap.scale and not heatmap.captions:
        _colour_bar(figure, heatmap.scale, heatmap.unit, legend_left, top)
    return figure
