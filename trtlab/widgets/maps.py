"""Two heatmaps side by side, and the controls that shape them."""

from collections.abc import Callable
from typing import Any

import ipywidgets

from trtlab.core.errors import UsageError
from trtlab.core.values import label
from trtlab.runs.table import Table
from trtlab.views.cells import Heatmap, Place, default_axes, make_heatmap
from trtlab.views.metrics import METRICS, why_none
from trtlab.widgets.basics import Panel, View, dropdown, number_in, row, set_options, show_if, text_field

_NONE = "(none)"
_MAX_FILTERS = 40
_MAX_FILTER_VALUES = 500


class Maps(Panel):
    """`on_change` is called after any control changes, and `on_pick` when a cell is clicked."""

    def __init__(self, on_change: Callable[[], None], on_pick: Callable[[], None]) -> None:
        super().__init__()
        self._on_change, self._on_pick = on_change, on_pick
        self._setting = False  # the controls are being set from here, not by the user
        self._axes_are_users = False
        self.heatmaps: list[Heatmap] = []
        self.picked: Place | None = None
        self.x, self.y, self.facet = (dropdown(name) for name in ("x", "y", "Facet"))
        metrics = [(each.title.partition(" (")[0], each.name) for each in METRICS.values()]
        self.left, self.right = dropdown("Left", metrics, 170), dropdown("Right", metrics, 170)
        self.ratio, self.top, self.bottom = dropdown("Ratio along"), dropdown(""), dropdown("over")
        self.tolerance = text_field("Tolerance factor", "1", 170)
        self.tolerance.continuous_update = False
        self.filters: dict[str, ipywidgets.Dropdown] = {}
        self._filter_row = row()
        self.messages, self._fallback = View(), View()
        self._views = [View(self._pick, layout={"flex": "1 1 380px", "min_width": "0"}) for _ in range(2)]
        self.children = [
            row(self.x, self.y, self.facet, self.left, self.right),
            ipywidgets.Accordion(
                [ipywidgets.VBox([self._filter_row, row(self.ratio, self.top, self.bottom, self.tolerance)])],
                titles=["Filters, ratio and tolerance"],
            ),
            self.messages,
            ipywidgets.HBox(self._views, layout={"flex_flow": "row wrap"}),
            self._fallback,
        ]
        for control in (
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
        places = (self.x, self.y, self.facet, self.ratio)
        if change.owner in places:
            self._axes_are_users, self.picked, self._setting = True, None, True
            # Taking an axis that another control shows trades places with it.
            for other in places:
                if other is not change.owner and other.value == change.new != _NONE:
                    other.value = change.old if other is not self.ratio else _NONE
            self._setting = False
        elif change.owner is self.filters.get("op"):
            self._axes_are_users, self.picked = False, None
        self._on_change()

    def reset(self, table: Table) -> None:
        """For a new run."""
        self._setting, self._axes_are_users, self.picked = True, False, None
        for control in (self.facet, self.ratio):
            set_options(control, [_NONE], _NONE)
        for control in self.filters.values():
            control.value = "all"
        self.left.value = "status" if table.heading or "op" in table.axes else "error"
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
        options = [_NONE, *table.axes]
        controls = (self.x, self.y, self.facet, self.ratio)
        values = [each.value if each.value in options else _NONE for each in controls]
        if not self._axes_are_users and self.picked is None:
            values[:2] = [name or _NONE for name in default_axes(table, None, None, values[2:])]
        for control, value in zip(controls, values, strict=True):
            set_options(control, options, value)
        labels = [label(each) for each in table.axes.get(self.ratio.value, ())]
        for control, default in ((self.top, labels[1:2] or labels), (self.bottom, labels)):
            set_options(control, labels, control.value if control.value in labels else next(iter(default), None))
            show_if(control, labels)

    def draw(self, table: Table) -> None:
        """Raises UsageError."""
        x, y, facet, along = (
            None if each.value == _NONE else each.value for each in (self.x, self.y, self.facet, self.ratio)
        )
        metrics = [self.left.value] if table.heading else [self.left.value, self.right.value]
        reason = why_none(table, "latency") if metrics[-1] == "latency" and len(metrics) > 1 else None
        if reason:
            metrics[1] = (
                "build_time" if not why_none(table, "build_time") else "status" if metrics[0] != "status" else "error"
            )
        self._fallback.say(
            reason and f"{reason} The right map shows {metrics[1].replace('_', ' ')} instead.", "warning"
        )
        ratio = (along, self.top.value, self.bottom.value) if along else None
        self.heatmaps = [
            make_heatmap(table, each, x, y, facet, None if each == "status" else ratio) for each in metrics
        ]
        self._show()

    def _show(self) -> None:
        for view, heatmap in zip(self._views, [*self.heatmaps, None], strict=False):
            show_if(view, heatmap)
            if heatmap:
                view.show("heatmap", heatmap, self.picked)

    def _pick(self, number: int) -> None:
        places = list(self.heatmaps[0].cells)
        self.pick(places[number] if number < len(places) and places[number] != self.picked else None)

    def pick(self, place: Place | None) -> None:
        """Select the cell at (facet, row, column), by their labels."""
        self.picked = place
        self._show()
        self._on_pick()
