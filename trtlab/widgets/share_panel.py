"""Writing a run out for others, and setting it against known issues and older runs."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trtlab import api
from trtlab.core.files import write_file
from trtlab.views import report
from trtlab.views.figure import draw
from trtlab.widgets.basics import Panel, View, button, checkbox, path_in, row, text_field

if TYPE_CHECKING:
    from trtlab.widgets.explore import Explore


class SharePanel(Panel):
    def __init__(self, explore: "Explore") -> None:
        super().__init__()
        self._explore = explore
        self.messages = View()
        self.name = text_field("Name", "run", 240)
        self.overwrite = checkbox("overwrite")
        self.known = text_field("Known issues", "known.toml", 280)
        self.older = text_field("Older run", "", 280, "old.trtlab")

        def writer(text: str, suffix: str, write: Callable[[Path], Any]) -> Any:
            def action() -> None:
                path = path_in(self.name)
                path = path.with_name(path.name.removesuffix(suffix) + suffix)
                self.messages.say(f"Wrote {write(path) or path}.")

            return button(text, action, self.messages)

        self.children = [
            row(
                self.name,
                writer("Save run", ".trtlab", self._save),
                writer("HTML report", ".html", self._report),
                writer("CSV", ".csv", lambda path: explore.shown.to_csv(path, overwrite=self.overwrite.value)),
                writer("PNG", ".png", self._figures),
                writer("SVG", ".svg", self._figures),
                self.overwrite,
            ),
            row(
                self.known,
                button(
                    "Apply",
                    lambda: explore.show(explore.whole.with_known(path_in(self.known))),
                    self.messages,
                ),
                button("Show marks as known issues", self._marks, self.messages),
            ),
            row(
                self.older,
                button("Compare", lambda: explore.compare(api.load(path_in(self.older))), self.messages),
                button("Back to this run", lambda: explore.compare(None), self.messages),
            ),
            self.messages,
        ]

    def _save(self, path: Path) -> None:
        self._explore.show(self._explore.whole.save(path))  # so that further notes go into the file

    def _report(self, path: Path) -> Path:
        table = self._explore.table
        text = (
            report.diff_report(table) if table.heading else report.run_report(table, self._explore.maps.request(table))
        )
        return report.write(path, text)

    def _figures(self, path: Path) -> str:
        paths = []
        for side, heatmap in zip(("left", "right"), self._explore.maps.heatmaps, strict=False):
            buffer = io.BytesIO()
            draw(heatmap).savefig(buffer, format=path.suffix[1:])
            paths.append(write_file(path.with_stem(f"{path.stem}-{side}"), buffer.getvalue(), self.overwrite.value))
        return " and ".join(map(str, paths))

    def _marks(self) -> None:
        self.messages.show("code", self._explore.whole.marks_as_known() or "No failing case is marked bug or expected.")
