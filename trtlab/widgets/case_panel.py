"""One opened case, with what can be done about it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trtlab.analysis.shrink import bisect
from trtlab.core.errors import TrtlabError
from trtlab.core.status import FAILURES
from trtlab.core.values import label
from trtlab.frontends.registry import get_op
from trtlab.result import Result
from trtlab.run import Run
from trtlab.runs.notes import TRIAGE_MARKS
from trtlab.views import html
from trtlab.widgets.basics import (
    Panel,
    View,
    button,
    dropdown,
    number_in,
    path_in,
    row,
    set_options,
    show_if,
    text_field,
)

_KEEP, _CLEAR = "as it is", "clear"


class CasePanel(Panel):
    def __init__(self, on_note: Callable[[], None], on_around: Callable[[dict[str, Any]], None] | None) -> None:
        super().__init__()
        self._on_note, self._on_around = on_note, on_around
        self.run: Run
        self.result: Result | None = None
        self._evidence: dict[str, Any] = {}
        self.view, self._found, self.messages = View(), View(), View()
        self.text = text_field("Note", width=400)
        self.mark = dropdown("Mark", [_KEEP, *TRIAGE_MARKS, _CLEAR])
        self._folder = text_field("Folder", "case", 170)
        self._shrink = button("Shrink", self.shrink, self.messages)
        self._around = button("Scan around this node", self._scan_around, self.messages)
        self._save = button("Save ONNX, inputs and engine", self._save_files, self.messages)
        notes = row(self.text, self.mark, button("Add note", self.add_note, self.messages))
        self.limit_of, self.low, self.high = (
            dropdown("Limit of"),
            text_field("from", "", 120),
            text_field("to", "", 110),
        )
        self._limits = row(self.limit_of, self.low, self.high, button("Bisect", self.bisect, self.messages))
        self.children = [
            self.view,
            notes,
            row(self._shrink, self._around, self._save, self._folder),
            self._limits,
            self.messages,
            self._found,
        ]
        show_if(self, False)

    def show(self, run: Run, case: int | None) -> None:
        self.run, self.result = run, None if case is None else run.result(case)
        self._found.html = self.messages.html = ""
        show_if(self, self.result)
        if self.result is None:
            return
        self._evidence = self.result.evidence
        if self.result.status == "passed":
            # A run keeps no layers for a passing case, but converting it again takes milliseconds.
            with suppress(TrtlabError):
                again = self.result._again(depth="convert").evidence
                self._evidence = again if self.result.depth != "run" else {"layers": again.get("layers")}
        show_if(self._shrink, self.result.status in FAILURES and self.result._repro.case.is_op)
        config = self.result.config if self.result._repro.case.is_op else {}
        integers = [name for name, value in config.items() if type(value) is int and name != "data_seed"]
        set_options(self.limit_of, integers, next(iter(integers), None))
        show_if(self._limits, integers)
        show_if(self._around, self._on_around and self.result._repro.case.node_attributes is not None)
        self._draw()

    def _draw(self) -> None:
        assert self.result
        notes = self.run._table.store.notes().get(self.result.id, [])
        self.view.html = str(html.case_html(self.result._repro, self._evidence, notes, self.result._cause))

    def add_note(self) -> None:
        assert self.result
        self.run.note(
            self.result.id, self.text.value, mark={_KEEP: None, _CLEAR: ""}.get(self.mark.value, self.mark.value)
        )
        self.text.value, self.mark.value = "", _KEEP
        self._draw()
        self._on_note()
        if self.run.path is None:
            self.messages.say(
                "This run has no file yet. Save it under Share, or the note goes with the kernel.", "warning"
            )

    def shrink(self) -> None:
        assert self.result
        self.messages.say("Shrinking…")
        small = self.result.shrink()
        passing = small.nearest_passing()
        changes = {
            name: value for name, value in (passing.config if passing else {}).items() if value != small.config[name]
        }
        nearest = f"It passes with {label(changes)}." if passing else "No case within two changes of it passes."
        self.messages.say(f"The simplest case found with the same cause is below. {nearest}")
        self._found.html = str(html.case_html(small._repro, small.evidence, []))

    def bisect(self) -> None:
        result, name = self.result, self.limit_of.value
        assert result
        op = get_op(result.op)
        ends = bisect(
            lambda value: result._again(result.config | {name: op.parse(name, value)}),
            number_in(self.low, int),
            number_in(self.high, int),
        )
        self.messages.say("\n".join(f"{name} = {value}: {each.status} {each.message}" for value, each in ends))

    def _scan_around(self) -> None:
        assert self.result and self._on_around
        self._on_around(self.run.around(self.result.id))

    def _save_files(self) -> None:
        assert self.result
        self.messages.say(f"Wrote {self.result.save(path_in(self._folder))}.")
