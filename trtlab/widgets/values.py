"""The control for one parameter."""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from trtlab.core.errors import UsageError
from trtlab.core.values import label
from trtlab.widgets.basics import HERE


class Values(anywidget.AnyWidget):
    """One chosen value fixes the parameter; several make it an axis."""

    _esm = (HERE / "values.js").read_text(encoding="utf-8")
    name = traitlets.Unicode().tag(sync=True)
    doc = traitlets.Unicode().tag(sync=True)
    labels = traitlets.List(traitlets.Unicode()).tag(sync=True)
    chosen = traitlets.List(traitlets.Int()).tag(sync=True)
    error = traitlets.Unicode().tag(sync=True)

    def __init__(
        self, name: str, doc: str, offered: list[Any], chosen: list[Any], parse: Callable[[str], list[Any]]
    ) -> None:
        super().__init__(name=name, doc=doc)
        self._offered: list[Any] = []
        self._parse = parse
        self.is_mistyped = False
        self.offer(offered)
        self.choose(chosen)
        self.on_msg(self._received)

    @property
    def values(self) -> list[Any]:
        return [self._offered[index] for index in self.chosen]

    def offer(self, values: list[Any]) -> None:
        self._offered = list({label(each): each for each in [*self._offered, *values]}.values())
        self.labels = [label(each) for each in self._offered]

    def choose(self, values: list[Any]) -> None:
        self.offer(values)
        self.error = self.error if self.is_mistyped else ""
        self.chosen = sorted({self.labels.index(label(each)) for each in values})

    def add(self, text: str) -> None:
        """Take typed values. They join an axis, and replace a fixed value."""
        try:
            typed = self._parse(text) if text.strip() else []
        except UsageError as error:
            self.is_mistyped, self.error = True, str(error)
            return
        self.is_mistyped = False
        self.choose(self.values + typed if len(self.chosen) > 1 or not typed else typed)
        if typed:
            self.send({"accepted": True})

    def toggle(self, index: int) -> None:
        if self.chosen == [index]:
            self.error = "Keep at least one value. Shift-click another to switch to it."
        else:
            self.choose([self._offered[each] for each in set(self.chosen) ^ {index}])

    def _received(self, _: Any, content: dict[str, Any], __: Any) -> None:
        if "add" in content:
            self.add(content["add"])
        elif "only" in content:
            self.choose([self._offered[content["only"]]])
        else:
            self.toggle(content["toggle"])
