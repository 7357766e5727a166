"""Writing the shown run or comparison out for others, and setting a run against known issues."""

import io
from collections.abc import Callable
from pathlib import Path

from trtlab.api import Diff, Run, causes_of
from trtlab.core.errors import UsageError
from trtlab.core.files import short, user_path
from trtlab.core.values import counted
from trtlab.lab.state import keeping
from trtlab.lab.state.comparing import Comparing
from trtlab.lab.state.part import Part
from trtlab.lab.state.shown import Shown
from trtlab.present.csv_table import csv_text, frame_csv
from trtlab.present.maps.figure import draw
from trtlab.present.maps.heatmap import Heatmap
from trtlab.present.pages.report import diff_report

_SUFFIXES = (".html", ".csv", ".png", ".svg", keeping.SUFFIX)


class _Sharing(Part):
    """A dialog that writes what is on screen as a report, a CSV or a picture."""

    title = "Share"

    def __init__(self, name: str, **fields: str) -> None:
        super().__init__(name=name, with_data=False, **fields)
        self._usual_name = Path(name).name

    def _report_html(self) -> str:
        raise NotImplementedError

    def _csv_text(self) -> str:
        raise NotImplementedError

    @property
    def heatmap(self) -> Heatmap:
        raise NotImplementedError

    def _path(self, suffix: str) -> Path:
        typed = self.text("name", "a name")
        path = user_path(typed)
        if typed.endswith("/") or path.is_dir():
            path /= self._usual_name
        return path.with_name((path.stem if path.suffix.lower() in _SUFFIXES else path.name) + suffix)

    def report(self) -> None:
        remark = "It is one file that opens in any browser, offline."
        keeping.write_one(self, self._path(".html"), self._report_html(), remark)

    def csv(self) -> None:
        keeping.write_one(self, self._path(".csv"), self._csv_text())

    def picture(self, kind: str) -> None:
        buffer = io.BytesIO()
        draw(self.heatmap).savefig(buffer, format=kind)
        keeping.write_one(self, self._path(f".{kind}"), buffer.getvalue())


class SharingChanges(_Sharing):
    template = "share_changes_dialog.html"

    def __init__(self, comparing: Comparing) -> None:
        super().__init__(short(comparing.usual_name))
        self.comparing = comparing

    def _report_html(self) -> str:
        return diff_report(self.comparing.comparison, self.fields["with_data"])

    def _csv_text(self) -> str:
        return frame_csv(Diff(self.comparing.comparison).frame)

    @property
    def heatmap(self) -> Heatmap:
        return self.comparing.heatmap


class SharingRun(_Sharing):
    template = "share_dialog.html"

    def __init__(self, shown: Shown, is_being_scanned: Callable[[], bool]) -> None:
        file = keeping.default_file(shown.base.title) if shown.store.is_temporary else shown.store.path
        super().__init__(short(file).removesuffix(keeping.SUFFIX), known="known-issues.toml")
        self._shown, self.is_being_scanned = shown, is_being_scanned

    def _report_html(self) -> str:
        shown = self._shown
        return shown.run.report_html(shown.lens.request(shown.table), self.fields["with_data"])

    def _csv_text(self) -> str:
        return csv_text(self._shown.table)

    @property
    def heatmap(self) -> Heatmap:
        return self._shown.heatmap

    def copy(self) -> None:
        if self.is_being_scanned():
            raise UsageError("a copy made now would lack the rest of the scan; wait for it, or cancel it")
        shown, path = self._shown, self._path(keeping.SUFFIX)
        if path.exists():
            path = keeping.free(path.with_stem(f"{path.stem}-copy"))
        copy = shown.whole.save(path)
        self.say(
            f"Wrote {short(path)}, with {counted(len(copy), 'case')} and their notes. "
            "What others write in it, you can merge under Notes."
        )

    def apply_known(self) -> None:
        issues = self._shown.whole.with_known(self.text("known", "a file of known issues"))
        self._shown.set_issues(issues.table.issues)
        self.say(
            f"The known issues cover {counted(issues.table.counts.get('known', 0), 'failure')}. The run keeps them."
        )

    def drop_known(self) -> None:
        self._shown.set_issues([])

    def marks_as_known(self) -> None:
        text = Run(self._shown.table.whole, self._shown.code).marks_as_known()
        self.say("Add these to a file of known issues:" if text else "No failure is marked bug or expected.", code=text)

    def causes_as_known(self) -> None:
        said = "Add those that you accept to a file of known issues:"
        if not causes_of(self._shown.table):
            said = "There is no cause to list."
        self.say(said, code=self._shown.run.causes_as_known())
