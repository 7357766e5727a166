"""Heatmaps as matplotlib figures. They stay out of pyplot, which would keep every one alive."""

import io
import math
import textwrap
from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PatchCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from trtlab.views.cells import Heatmap
from trtlab.views.marks import MARKS, ink_on
from trtlab.views.metrics import Scale, number

# In inches.
_CELL_WIDTH, _CELL_HEIGHT, _CHARACTER = 0.78, 0.46, 0.075
_MIN_WIDTH, _MAX_WIDTH, _MAX_HEIGHT = 6.8, 15, 40
_MAX_LABEL = 28
_PLAIN: dict[str, Any] = {"parse_math": False}  # a $ in a user's text is no formula


class NotebookFigure(Figure):
    """Shows itself in a notebook even where pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def draw(heatmap: Heatmap) -> Figure:
    if heatmap.missing:
        figure = NotebookFigure((_MIN_WIDTH, 2), dpi=110, layout="constrained")
        figure.suptitle(f"{heatmap.title}\n{heatmap.provenance}", fontsize=10, **_PLAIN)
        figure.text(0.5, 0.4, textwrap.fill(heatmap.missing, 75), ha="center", va="center", **_PLAIN)
        return figure
    columns, rows = len(heatmap.columns), len(heatmap.rows)
    cell_width = min(_CELL_WIDTH, _MAX_WIDTH / columns)
    cell_height = min(_CELL_HEIGHT, _MAX_HEIGHT / rows)
    across = max(1, min(len(heatmap.facets), int(12 / (columns * cell_width + 0.3))))
    down = math.ceil(len(heatmap.facets) / across)
    longest_x, longest_y = (
        min(max(map(len, each)), _MAX_LABEL) * _CHARACTER for each in (heatmap.columns, heatmap.rows)
    )
    slanted = longest_x > cell_width
    width = max(_MIN_WIDTH, across * (columns * cell_width + 0.2) + longest_y + 3)
    footer = textwrap.fill(" ".join(heatmap.remarks), int(width * 16.5))
    panel_height = rows * cell_height + 0.55 + (longest_x * 0.6 if slanted else 0) + (0.25 if heatmap.facet else 0)
    height = max(down * panel_height, 0.24 * len(heatmap.legend) + 0.6, 1.7) + 0.75 + 0.16 * footer.count("\n")
    figure = NotebookFigure((width, height), dpi=110, layout="constrained")
    figure.suptitle(f"{heatmap.title}\n{heatmap.provenance}", fontsize=10, **_PLAIN)
    panels = list(figure.subplots(down, across, squeeze=False).flat)
    for spare in panels[len(heatmap.facets) :]:
        spare.set_axis_off()
    for index, (axes, facet) in enumerate(zip(panels, heatmap.facets, strict=False)):
        _draw_cells(axes, heatmap, facet, roomy=cell_width > 0.5 and cell_height > 0.35)
        _label(axes, heatmap, facet, slanted, leftmost=index % across == 0)
    if heatmap.scale and heatmap.scale.has_bar:
        _colour_bar(figure, panels, heatmap.scale, heatmap.unit)
    if heatmap.legend:
        handles = [
            Patch(facecolor=mark.colour, hatch=mark.hatch, edgecolor="#999999", label=f"{mark.symbol} {name}")
            for name, mark in ((name, MARKS[name]) for name in heatmap.legend)
        ]
        figure.legend(handles=handles, loc="outside right center", frameon=False, fontsize=8)
    figure.supxlabel(footer, fontsize=7.5, color="#555555", **_PLAIN)
    return figure


def _draw_cells(axes: Axes, heatmap: Heatmap, facet: str, roomy: bool) -> None:
    by_hatch: dict[str, list[Rectangle]] = {}
    for row, y in enumerate(heatmap.rows):
        for column, x in enumerate(heatmap.columns):
            cell = heatmap.cells[facet, y, x]
            by_hatch.setdefault(cell.hatch, []).append(
                Rectangle((column - 0.5, row - 0.5), 1, 1, facecolor=cell.colour)
            )
            style: dict[str, Any] = {
                "ha": "center",
                "va": "center",
                "color": ink_on(cell.colour),
                "in_layout": False,
            }
            style["bbox"] = {"facecolor": cell.colour, "linewidth": 0, "pad": 0.8} if cell.hatch else None
            if roomy:
                size = 11 if cell.value is None else 8.5
                axes.text(column, row - (0.13 if cell.count else 0), cell.text, fontsize=size, **style)
                axes.text(column, row + 0.27, cell.count, fontsize=6.5, **style)
            elif cell.mark != "passed":
                axes.text(column, row, MARKS[cell.mark].symbol, fontsize=6, **style)
    for hatch, squares in by_hatch.items():
        colours = [square.get_facecolor() for square in squares]
        axes.add_collection(PatchCollection(squares, facecolors=colours, edgecolors="white", hatch=hatch))
    axes.set(xlim=(-0.5, len(heatmap.columns) - 0.5), ylim=(len(heatmap.rows) - 0.5, -0.5))


def _label(axes: Axes, heatmap: Heatmap, facet: str, slanted: bool, leftmost: bool) -> None:
    def ticks(labels: list[str], most: int) -> tuple[range, list[str]]:
        shown = range(0, len(labels), math.ceil(len(labels) / most))
        return shown, [labels[i] if len(labels[i]) <= _MAX_LABEL else labels[i][: _MAX_LABEL - 1] + "…" for i in shown]

    tilt: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    places, names = ticks(heatmap.columns, 60)
    axes.set_xticks(places, names, fontsize=8, **tilt, **_PLAIN)
    axes.set_yticks(*(ticks(heatmap.rows, 250) if leftmost else ([], [])), fontsize=8, **_PLAIN)
    axes.set_xlabel(heatmap.x or "", fontsize=9, **_PLAIN)
    axes.set_ylabel((heatmap.y or "") * leftmost, fontsize=9, **_PLAIN)
    if heatmap.facet:
        axes.set_title(f"{heatmap.facet} = {facet}", fontsize=9, **_PLAIN)
    axes.tick_params(length=0)
    axes.spines[:].set_color("#cccccc")


def _colour_bar(figure: Figure, panels: list[Axes], scale: Scale, unit: str) -> None:
    norm = (LogNorm if scale.log else Normalize)(scale.low, scale.high)
    bar = figure.colorbar(ScalarMappable(norm, scale.colours), ax=panels, aspect=14, pad=0.02)
    bar.set_label(unit, fontsize=8, **_PLAIN)
    bar.ax.tick_params(labelsize=7.5)
    if scale.anchor:
        bar.set_ticks([scale.low, 1, scale.high], labels=[number(scale.low), f"1: {scale.anchor}", number(scale.high)])
        bar.minorticks_off()
