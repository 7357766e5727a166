"""Two heatmaps, and the controls that shape them."""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets

from trtlab.analysis.causes import causes_of
from trtlab.core.errors import UsageError
from trtlab.core.outcome import Outcome
from trtlab.core.values import label
from trtlab.runs.table import Table
from trtlab.views.heatmap import Heatmap, Place
from trtlab.views.mapping import MapRequest, make_heatmap
from trtlab.views.metrics import CLASS_METRICS, METRICS, why_none
from trtlab.widgets.basics import Panel, View, dropdown, number_in, row, set_options, show_if, text_field

_NONE, _AUTO, _NEST = "(none)", "(chosen for you)", " / "
_ALL, _SILENT = "all", "silent"
_MAX_CAUSES = 40
_MAX_COLUMNS_SIDE_BY_SIDE = 8
_MAX_FILTERS = 40
_MAX_FILTER_VALUES = 500


def _names(value: str | None) -> list[str] | None:
    """The axes that a control's value stands for; None leaves the choice to trtlab."""
    return None if value in (None, _AUTO) else [] if value == _NONE else str(value).split(_NEST)


class Maps(Panel):
    """`on_change` is called after any control changes, and `on_pick` when a cell is clicked."""

    def __init__(self, on_change: Callable[[], None], on_pick: Callable[[], None]) -> None:
        super().__init__()
        self._on_change, self._on_pick = on_change, on_pick
        self._setting = False  # the controls are being set from here, not by the user
        self._picked_side = 0
        self.heatmaps: list[Heatmap] = []
        self.picked: Place | None = None
        self.x, self.y, self.facet = (dropdown(name, width=170) for name in ("x", "y", "Facet"))
        self.cause = dropdown("Show", [("all causes", _ALL)], 230)
        metrics = [(each.title.partition(" (")[0], each.name) for each in METRICS.values()]
        self.left, self.right = dropdown("Map", metrics, 170), dropdown("Second map", metrics, 210)
        self.ratio, self.top, self.bottom = dropdown("Ratio along"), dropdown(""), dropdown("over")
        self.tolerance = text_field("Tolerance factor", "1", 170)
        self.tolerance.continuous_update = False
        self.filters: dict[str, ipywidgets.Dropdown] = {}
        self._filter_row = row()
        self.messages, self._fallback = View(), View()
        self._views = [
            View(partial(self._pick, side), layout={"flex": "1 1 auto", "min_width": "0"}) for side in range(2)
        ]
        self._beside = ipywidgets.HBox(self._views, layout={"flex_flow": "row wrap"})
        # For a second map that doesn't fit beside the first, and would push a clicked cell's case off the screen.
        self.below = ipywidgets.VBox()
        self.children = [
            row(self.cause, self.x, self.y, self.facet, self.left, self.right),
            ipywidgets.Accordion(
                [ipywidgets.VBox([self._filter_row, row(self.ratio, self.top, self.bottom, self.tolerance)])],
                titles=["Filters, ratio and tolerance"],
            ),
            self.messages,
            self._beside,
            self._fallback,
        ]
        for control in (
            self.cause,
            self.x,
            self.y,
            self.facet,
            self.left,
            self.right,
            self.ratio,
            self.top,
            self.bottom,
            self.tolerance,
        ):
            control.observe(self._changed, "value")

    def _changed(self, change: Any) -> None:
        if self._setting:
            return
        if change.owner in (self.x, self.y, self.facet, self.ratio):
            self.picked, self._setting = None, True
            # An axis can be in one place only, so the others give it up.
            for other in (self.x, self.y, self.facet, self.ratio):
                if other is not change.owner and set(_names(other.value) or ()) & set(_names(change.new) or ()):
                    other.value = _AUTO if other in (self.x, self.y) else _NONE
            self._setting = False
        elif change.owner in (self.filters.get("op"), self.cause, self.left):
            self.picked = None
        self._on_change()

    def reset(self, table: Table) -> None:
        """For a new run."""
        self._setting, self.picked, self.cause.value = True, None, _ALL
        for control in (self.x, self.y):
            set_options(control, [_AUTO], _AUTO)
        for control in (self.facet, self.ratio):
            set_options(control, [_NONE], _NONE)
        for control in self.filters.values():
            control.value = "all"
        self.left.value = "cause"
        self.right.value, self.tolerance.value = "latency", "1"
        self._setting = False

    def narrowed(self, table: Table) -> Table:
        """The run as filtered and judged here. Raises UsageError."""
        factor = number_in(self.tolerance, float)
        if factor is None:
            raise UsageError("the tolerance factor needs a number; 1 judges as the scan did")
        self._setting = True
        try:
            op = self.filters["op"].value if "op" in self.filters and "op" in table.axes else "all"
            axes = table.axes | ({} if op == "all" else table.where({"op": op}).axes | {"op": table.axes["op"]})
            self._offer_filters({name: values for name, values in axes.items() if len(values) > 1})
            wanted = {name: self.filters[name].value for name in axes if name in self.filters}
            table = table.where({name: value for name, value in wanted.items() if value != "all"}).judged(factor)
            self._offer_axes(table)
        finally:
            self._setting = False
        return table

    def _offer_filters(self, axes: dict[str, list[Any]]) -> None:
        shown = [name for name, values in axes.items() if len(values) <= _MAX_FILTER_VALUES][:_MAX_FILTERS]
        for name in shown:
            if name not in self.filters:  # kept by name, so that redrawing makes no new widget
                self.filters[name] = dropdown(name, ["all"])
                self.filters[name].observe(self._changed, "value")
        for name, control in self.filters.items():
            options = ["all", *map(label, axes[name])] if name in shown else ["all"]
            set_options(control, options, control.value if control.value in options else "all")
        self._filter_row.children = [self.filters[name] for name in shown]

    def _offer_axes(self, table: Table) -> None:
        for control in (self.x, self.y):
            names = _names(control.value)
            value = control.value if all(name in table.axes for name in names or ()) else _AUTO
            # A chosen axis offers each other one to nest inside it.
            nested = [f"{value}{_NEST}{name}" for name in table.axes if names and value != _AUTO and name not in names]
            set_options(control, list(dict.fromkeys([_AUTO, _NONE, *table.axes, value, *nested])), value)
        for control in (self.facet, self.ratio):
            set_options(control, [_NONE, *table.axes], control.value if control.value in table.axes else _NONE)
        self._offer_causes(table)
        labels = [label(each) for each in table.axes.get(self.ratio.value, ())]
        for control, default in ((self.top, labels[1:2] or labels), (self.bottom, labels)):
            set_options(control, labels, control.value if control.value in labels else next(iter(default), None))
            show_if(control, labels)

    def _offer_causes(self, table: Table) -> None:
        causes = causes_of(table)
        options = [("all causes", _ALL), *([("silent faults only", _SILENT)] if causes else [])]
        for cause in causes[:_MAX_CAUSES]:
            title = textwrap.shorten(cause.title, 40, placeholder="…")
            options += [(f"only {cause.letter}: {title}", f"only {cause.letter}")]
        options += [(f"hide {cause.letter}", f"hide {cause.letter}") for cause in causes[:_MAX_CAUSES]]
        set_options(self.cause, options, self.cause.value if self.cause.value in dict(options).values() else _ALL)
        show_if(self.cause, causes)

    def request(self, table: Table) -> MapRequest:
        """What the controls ask of both maps."""
        action, _, letter = self.cause.value.partition(" ")
        loud = [cause.letter for cause in causes_of(table) if not cause.is_silent]
        hide = loud if action == _SILENT else [letter] if action == "hide" else []
        facet = None if self.facet.value == _NONE else self.facet.value
        return MapRequest(
            x=_names(self.x.value),
            y=_names(self.y.value),
            facet=facet,
            cause=letter if action == "only" else None,
            hide=hide,
        )

    def draw(self, table: Table) -> None:
        """Raises UsageError."""
        metrics = [self.left.value] if table.heading else [self.left.value, self.right.value]
        reason = why_none(table, "latency") if metrics[-1] == "latency" and len(metrics) > 1 else None
        if reason:
            metrics[1] = "error" if metrics[0] != "error" else "cause"
        self._fallback.say(
            reason and f"{reason} The second map shows {metrics[1].replace('_', ' ')} instead.", "warning"
        )
        ratio = None if self.ratio.value == _NONE else (self.ratio.value, self.top.value, self.bottom.value)
        request = self.request(table)
        self.heatmaps = [
            make_heatmap(table, replace(request, metric=metric, ratio=None if metric in CLASS_METRICS else ratio))
            for metric in metrics
        ]
        beside = 2 if sum(len(each.x.keys) for each in self.heatmaps) <= _MAX_COLUMNS_SIDE_BY_SIDE else 1
        beside = 1 if self.heatmaps[0].captions else beside
        self._beside.children, self.below.children = self._views[:beside], self._views[beside:]
        self._show()

    def _show(self) -> None:
        for side, view in enumerate(self._views):
            show_if(view, side < len(self.heatmaps))
            if side < len(self.heatmaps):
                view.show("heatmap", self.heatmaps[side], self.picked if side == self._picked_side else None)

    @property
    def picked_cell(self) -> tuple[str, list[Outcome]] | None:
        """Its name and its cases."""
        heatmap = self.heatmaps[min(self._picked_side, len(self.heatmaps) - 1)]
        if self.picked is None or self.picked not in heatmap.cells:
            return None
        return heatmap.where(self.picked), heatmap.cells[self.picked].cases

    def _pick(self, side: int, number: int) -> None:
        places = list(self.heatmaps[side].cells)
        is_again = number >= len(places) or (places[number], side) == (self.picked, self._picked_side)
        self._picked_side = side
        self.pick(None if is_again else places[number])

    def pick(self, place: Place | None) -> None:
        """Select the cell at (facet, row, column), by their labels."""
        self.picked = place
        self._show()
        self._on_pick()
