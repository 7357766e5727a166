"""Exporting tests, with a preview."""

from collections.abc import Callable

from trtlab.core.errors import UsageError
from trtlab.core.files import Files, write_files
from trtlab.run import Run
from trtlab.widgets.basics import Panel, View, button, checkbox, dropdown, path_in, row, text_field

_MAX_PREVIEW = 20_000


class ExportPanel(Panel):
    """`selection` gives the run as shown, the ids of the listed cases, and the id of the open case."""

    def __init__(self, selection: Callable[[], tuple[Run, list[int], int | None]]) -> None:
        super().__init__()
        self._selection = selection
        self.scope = dropdown("Export", ["the listed failures", "all failures", "the open case"])
        self.folder = text_field("to", "regressions", 200)
        self.overwrite = checkbox("overwrite")
        self.options = {
            "xfail": checkbox("strict xfail"),
            "shrink": checkbox("shrink"),
            "kernels": checkbox("assert kernels"),
            "standalone": checkbox("standalone"),
        }
        self.messages, self._preview = View(), View()
        export = button("Export tests", self.export, self.messages, primary=True)
        self.children = [
            row(self.scope, self.folder, export, button("Preview", self.preview, self.messages)),
            row(*self.options.values(), self.overwrite),
            self.messages,
            self._preview,
        ]

    def _files(self, rehearsed: bool = True) -> Files:
        run, listed, opened = self._selection()
        failing = set(run.failures)
        cases = {
            "the listed failures": [each for each in listed if each in failing],
            "all failures": run.failures,
            "the open case": [] if opened is None else [opened],
        }[self.scope.value]
        if not cases:
            raise UsageError(
                f"there is nothing to export in {self.scope.value}; a passing case exports as the open case"
            )
        return run._tests(
            path_in(self.folder), cases, rehearsed=rehearsed, **{name: box.value for name, box in self.options.items()}
        )

    def preview(self) -> None:
        text = "\n".join(
            f"# {name}\n{content}" for name, content in self._files(rehearsed=False).items() if isinstance(content, str)
        )
        self._preview.show("code", text[:_MAX_PREVIEW] + "\n…" * (len(text) > _MAX_PREVIEW))

    def export(self) -> None:
        folder = path_in(self.folder)
        paths = write_files(self._files(), folder, self.overwrite.value)
        self.messages.say(f"Wrote {', '.join(map(str, paths))}. Run with: pytest {folder}")
