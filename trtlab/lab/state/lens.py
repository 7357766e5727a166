"""How a run is looked at: its filters and tolerance, and what its map shows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from trtlab.api import LINE, Cause, Table, causes_of
from trtlab.core.errors import UsageError
from trtlab.core.options import check_number
from trtlab.core.values import label
from trtlab.lab.state.part import Memo, Part
from trtlab.present.maps.heatmap import Heatmap
from trtlab.present.maps.mapping import MapRequest, make_heatmap
from trtlab.present.maps.metrics import CLASS_METRICS

NO_AXIS = "(none)"
_MAX_NESTED = 4
_MAX_FILTERS, _MAX_FILTER_VALUES = 40, 500
_USUAL_PIXELS = (410, 340)  # of the map, in a window of 1,280 by 720


class Lens(Part):
    """Holds wishes, and not what came of them: one that a run can't meet has no effect, and shows nowhere.

    Letters change as results arrive, so a cause is remembered by one of its cases.
    """

    def __init__(self, filters: dict[str, list[str]] | None = None, tolerance: float = 1.0) -> None:
        super().__init__(metric="cause", facet="", ratio="", top="", bottom="", tolerance=label(tolerance), file="")
        self.filters, self.tolerance = dict(filters or {}), tolerance
        self._sides: dict[str, list[str] | None] = {"x": None, "y": None}
        self.pixels = _USUAL_PIXELS
        self._only: bytes | None = None
        self._hidden: list[bytes] = []
        self.shows_source = True
        self._judged, self._narrowed, self._at_the_line, self._heatmap = Memo(), Memo(), Memo(), Memo()

    def apply(self, base: Table) -> Table:
        table, lines = self.on_all_lines(base), self.filters.get(LINE)

        def at_the_line() -> Table:
            with suppress(UsageError):  # the converter has since been edited
                return table.where({LINE: lines})
            return table

        return self._at_the_line.get((table, lines), at_the_line) if lines and LINE not in table.axes else table

    def on_all_lines(self, base: Table) -> Table:
        """The run under every filter but that by a line of the converter."""
        judged = self._judged.get((base, self.tolerance), lambda: base.judged(self.tolerance))
        filters = {name: values for name, values in self.filters.items() if name != LINE or name in base.axes}
        return self._narrowed.get((judged, filters), lambda: self._narrow(judged))

    def show_source(self, is_shown: bool) -> None:
        self.shows_source = is_shown

    def _narrow(self, table: Table) -> Table:
        for name in sorted(self.filters, key=lambda name: name != "op"):  # an op may bring further axes
            present = list(map(label, table.axes.get(name, ())))
            if wanted := [value for value in self.filters[name] if value in present]:
                table = table.where({name: wanted})
        return table

    def filterable(self, table: Table) -> dict[str, list[str]]:
        """The labels that each axis could be filtered to."""
        whole = table.whole
        axes = whole.axes | (whole.where({"op": table.filters["op"]}).axes if "op" in table.filters else {})
        axes |= {"op": whole.axes["op"]} if "op" in whole.axes else {}
        offered = [(name, values) for name, values in axes.items() if 1 < len(values) <= _MAX_FILTER_VALUES]
        return {name: list(map(label, values)) for name, values in offered[:_MAX_FILTERS]}

    def filter(self, name: str, value: str) -> None:
        """An empty value lifts the filter."""
        kept = {} if name == "op" else self.filters  # another op has other axes
        self.filters = {other: values for other, values in kept.items() if other != name} | (
            {name: [value]} if value else {}
        )

    def fit(self, width: int, height: int) -> None:
        self.pixels = (width, height)

    def set_tolerance(self, text: str) -> None:
        with self.taking("tolerance", text):
            try:
                factor = float(text.strip().lstrip("x\N{MULTIPLICATION SIGN}") or 1)
            except ValueError:
                raise UsageError(f"the tolerance factor must be a number such as 0.5, not {text!r}") from None
            check_number("the tolerance factor", factor)
            self.tolerance = factor

    def side(self, side: str, table: Table) -> list[str] | None:
        """The axes that are chosen for x or y. None leaves the choice to trtlab."""
        names = self._sides[side]
        return None if names is None or any(name not in table.axes for name in names) else names

    def levels(self, side: str, table: Table) -> list[str]:
        """What each of a side's controls shows. The last one offers to nest a further axis."""
        names = self.side(side, table)
        return [""] if names is None else [*names, ""][:_MAX_NESTED] if names else [NO_AXIS]

    def taken_axes(self, table: Table) -> list[str]:
        """Those that have a place already."""
        sides = (name for side in self._sides for name in self.side(side, table) or ())
        return [*sides, *filter(None, [self.fields["facet"], self.fields["ratio"]])]

    def set_axis(self, side: str, level: int, name: str) -> None:
        names = list(self._sides[side] or ())[: None if level else 1]
        if not level and name in ("", NO_AXIS):
            self._sides[side] = [] if name else None
            return
        names[level : level + 1] = [name] if name else []
        self._release(name)
        self._sides[side] = list(dict.fromkeys(names))

    def set_role(self, role: str, name: str) -> None:
        """Make an axis the facet, or the ratio's."""
        self._release(name)
        self.fields[role] = name

    def _release(self, name: str) -> None:
        """An axis can be in one place only."""
        for side, names in self._sides.items():
            if names and name in names:
                self._sides[side] = [other for other in names if other != name] or None
        self.fields |= {role: "" for role in ("facet", "ratio") if self.fields[role] == name}

    def ratio(self, table: Table) -> tuple[str, str, str] | None:
        labels = list(map(label, table.axes.get(self.fields["ratio"], ())))
        if len(labels) < 2 or self.fields["metric"] in CLASS_METRICS:
            return None
        top, bottom = self.fields["top"], self.fields["bottom"]
        return self.fields["ratio"], top if top in labels else labels[1], bottom if bottom in labels else labels[0]

    def _causes_with(self, identities: list[Any], table: Table) -> list[Cause]:
        by_case, by_identity = causes_of(table.whole).by_case, table.whole.by_identity
        cases = (by_identity[identity].id for identity in identities if identity in by_identity)
        letters = {by_case[case].letter for case in cases if case in by_case}
        return [cause for cause in causes_of(table) if cause.letter in letters]

    def only(self, table: Table) -> Cause | None:
        return next(iter(self._causes_with([self._only], table)), None)

    def hidden(self, table: Table) -> list[Cause]:
        return [] if self.only(table) else self._causes_with(self._hidden, table)

    def show_only(self, identity: bytes | None) -> None:
        self._only = identity

    def hide(self, identities: list[bytes]) -> None:
        self._only, self._hidden = None, self._hidden + identities

    def unhide(self, identities: list[bytes] | None = None) -> None:
        self._hidden = [identity for identity in self._hidden if identities and identity not in identities]

    def request(self, table: Table) -> MapRequest:
        """The map to draw, with only what the user has chosen."""
        facet = self.fields["facet"] if self.fields["facet"] in table.axes else None
        return MapRequest(x=self.side("x", table), y=self.side("y", table), facet=facet)

    def heatmap(self, table: Table) -> Heatmap:
        """Raises UsageError."""
        only = self.only(table)
        request = replace(
            self.request(table),
            metric=self.fields["metric"],
            ratio=self.ratio(table),
            cause=only.letter if only else None,
            hide=[cause.letter for cause in self.hidden(table)],
            pixels=self.pixels,
        )
        return self._heatmap.get((table, request), lambda: make_heatmap(table, request))
