"""Exporting tests: which, how many, and where to."""

import shlex
import sys
import warnings
from pathlib import Path
from typing import Any

from trtlab.api import Run
from trtlab.core.errors import UsageError
from trtlab.core.files import Files, short, user_path
from trtlab.core.outcome import Outcome
from trtlab.core.status import Status
from trtlab.core.values import counted
from trtlab.lab.state import keeping
from trtlab.lab.state.part import Part
from trtlab.lab.state.shown import Shown
from trtlab.present.export.pytest_files import Style
from trtlab.present.export.suite import Suite

_MAX_PREVIEW = 20_000


def usual_choices() -> dict[str, Any]:
    return {
        "folder": "regressions",
        "per_cause": "",
        "xfail": False,
        "shrink": False,
        "kernels": False,
        "standalone": False,
        "cover": False,
    }


class Exporting(Part):
    """A dialog. `choices` outlast it."""

    title, template = "Export", "export_dialog.html"

    def __init__(self, shown: Shown, choices: dict[str, Any], selection: str) -> None:
        super().__init__()
        self._shown, self.fields = shown, choices
        self.selection = selection

    def select(self, selection: str) -> None:
        self.selection = selection

    @property
    def selections(self) -> dict[str, tuple[str, list[Outcome]]]:
        """Words for each, and its cases."""
        shown, table = self._shown, self._shown.table
        selections = {}
        if self.selection == "subgraph" and shown.node_result:
            selections["subgraph"] = (f"The subgraph around {shown.node}", [shown.node_result.outcome])
        if case := shown.case:
            words = f"Case {case.outcome.id}" + (f", {case.variant}" if case.variant else "")
            selections["case"] = (f"{words} ({case.result.status})", [case.outcome])
        if shown.among == "cell" and shown.place:
            selections["cell"] = (
                "The failures in this cell",
                [outcome for outcome in shown.listing[1] if outcome.failed],
            )
        if shown.cause:
            selections["cause"] = (f"Cause {shown.cause.letter}: {shown.cause.title}", shown.cause.cases)
        if table.filters:
            selections["filtered"] = (f"The failures with {', '.join(table.filters_in_words)}", table.failures)
        selections["all"] = ("All failures of the run", table.whole.failures)
        return {name: selection for name, selection in selections.items() if selection[1] or name == "all"}

    @property
    def _cases(self) -> list[Outcome]:
        return self.selections.get(self.selection, ("", []))[1]

    @property
    def is_costly(self) -> bool:
        """Each such test takes many checks, and those of one cause come out much the same."""
        return self.fields["shrink"] or self.fields["standalone"]

    @property
    def _per_cause(self) -> int:
        typed = self.fields["per_cause"]
        if typed.isdecimal():
            return int(typed)
        return 1 if self.is_costly and not typed else max(len(self._cases), 1)

    @property
    def count(self) -> int:
        if self.selection == "subgraph":
            return 1
        return Run(self._shown.table.whole, self._shown.code).test_count(self._cases, self._per_cause)

    @property
    def can_cover(self) -> bool:
        return self.selection == "all" and bool(self._shown.source.files)

    @property
    def covers(self) -> bool:
        return self.can_cover and self.fields["cover"]

    @property
    def remark(self) -> str:
        count, cases = self.count, len(self._cases)
        if count >= cases or any(outcome.case.is_model for outcome in self._cases):
            return ""
        return f"Only {count:,} of these {cases:,} cases are written: at most {self._per_cause} for each cause."

    def _suite(self) -> Suite:
        shown, fields = self._shown, self.fields
        style = Style(fields["xfail"], fields["kernels"] and not fields["standalone"], fields["standalone"])
        if self.selection == "subgraph" and shown.node_result:
            return shown.node_result.suite(style)
        if self.selection == "case" and shown.case and shown.case.variant:
            result = shown.case.result
            return (result.shrink() if fields["shrink"] and result.failed else result).suite(style)
        cases = [outcome.id for outcome in self._cases]
        return Run(shown.table.whole, shown.code).suite(cases, self._per_cause, fields["shrink"], style, self.covers)

    def preview(self) -> None:
        files = self._suite().files(self.text("folder", "a folder"))
        text = "\n".join(f"# {name}\n{content}" for name, content in files.items() if isinstance(content, str))
        if len(text) > _MAX_PREVIEW:
            text = text[:_MAX_PREVIEW] + "\n…"
        self.say("Nothing is written yet.", code=text)

    def export(self) -> None:
        folder, suite = user_path(self.text("folder", "a folder")), self._suite()
        if not suite.count:
            raise UsageError("there is no case to export")
        files = suite.files(folder)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            suite.rehearse()
        cautions = [str(warning.message) for warning in caught if warning.category is UserWarning]
        if suite.style.standalone and any(outcome.status == Status.MISMATCH for outcome in self._cases):
            cautions.append("A standalone test compares values only on a GPU. Elsewhere it skips that, and is green.")

        def written(paths: list[Path]) -> None:
            modules = [path for path in paths if path.match("test_*.py")]
            where = short(folder if modules[1:] else modules[0])
            said = [f"Wrote {counted(suite.count, 'test')} in {counted(len(modules), 'file')}: {where}.", *cautions]
            if others := set(folder.glob("test_*.py")) - set(modules):
                said.append(f"The folder also holds {counted(len(others), 'other test file')}.")
            # This works from any folder, and finds the packages that the notebook has.
            targets = [str(path.absolute()) for path in (modules if others else [folder])]
            command = shlex.join([sys.executable, "-m", "pytest", *targets])
            self.say(" ".join([*said, "Run the new ones with:"]), "warning" if cautions else "", command)

        def renamed() -> Files:
            return suite.files(folder, {path.stem for path in folder.iterdir()})

        # Only an export of the whole run stands in for an earlier one.
        keeping.write(
            self, folder, files, renamed, written, suite.superseded(folder) if self.selection == "all" else []
        )
