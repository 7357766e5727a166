"""The whole workbench."""

from typing import Any

import ipywidgets

from trtlab import api
from trtlab.core.errors import UsageError
from trtlab.core.options import check_count
from trtlab.models.reading import is_model
from trtlab.run import Run
from trtlab.scans import surveys
from trtlab.scans.rerun import Replay
from trtlab.space.typed import typed_sizes
from trtlab.widgets.assemble import Assemble, notebook_converters
from trtlab.widgets.basics import Panel, View, button, number_in, path_in, row, text_field
from trtlab.widgets.explore import Explore
from trtlab.widgets.scan_bar import ScanBar
from trtlab.workers.user_code import UserCode

_ASSEMBLE, _EXPLORE, _OPEN = range(3)
_REFINE_COUNT = 100
_ATLAS_SAMPLE = 20  # a quick look; the command's default is thorough


class Lab(Panel):
    """Assemble, scan, explore and export. Opens on an op's name, a run, or the path of an ONNX model.

    `options` are those of `trtlab.scan`, such as `depth`, `edition`, `workers`, `client`, `path` or `known`.
    """

    def __init__(self, subject: Any = None, **options: Any) -> None:
        super().__init__()
        self.assemble = Assemble(subject) if isinstance(subject, str) and not is_model(subject) else Assemble()
        if "sample" in options:
            self.assemble.sample.value = str(options.pop("sample") or "")
        self.explore = Explore(on_around=self._assemble_around)
        self.scanning = ScanBar(self.assemble, self._results, **options)
        self._followed: object = None
        messages = View()
        self.file = text_field("File", width=380, placeholder="model.onnx or run.trtlab")
        self.dims = text_field("Sizes", width=280, placeholder="batch=1, sequence=128")
        self._per_op = text_field("Cases per op", str(_ATLAS_SAMPLE), 150)
        self._more = text_field("More cases", str(_REFINE_COUNT), 150)
        sources = [
            row(self.file, self.dims, button("Open", self.open_file, messages, primary=True)),
            row(self._per_op, button("Scan the atlas of all ops", self._atlas, messages)),
            row(button("Replay the shown run under this TensorRT", self.replay, messages)),
            messages,
        ]
        refusals = View()
        refining = row(self._more, button("Refine", self.refine, refusals), refusals)
        pages = [self.assemble, ipywidgets.VBox([refining, self.explore]), ipywidgets.VBox(sources)]
        self.tabs = ipywidgets.Tab(pages, titles=["Assemble", "Explore", "Model, run or atlas"])
        self.children = [self.scanning, self.tabs]
        if isinstance(subject, Run):
            self._results(subject)
        elif is_model(subject):
            self.scanning.start(lambda: surveys.model_nodes(subject, {}, None))
        elif subject is not None and not isinstance(subject, str):
            raise UsageError(f"Lab takes an op's name, a run or a model, not {type(subject).__name__}")

    @property
    def run(self) -> Run | None:
        """The run that is shown."""
        return self.explore.run

    def _results(self, run: Run) -> None:
        self.explore.show(run)
        if self._followed is not run._table.store:  # only once a scan, or the user could not look elsewhere
            self._followed, self.tabs.selected_index = run._table.store, _EXPLORE

    def _assemble_around(self, arguments: dict[str, Any]) -> None:
        self.assemble.select(**arguments)
        self.scanning.path.value, self.tabs.selected_index = "", _ASSEMBLE

    def open_file(self) -> None:
        """Show the run, or scan the nodes of the model, that `file` names."""
        path = path_in(self.file)
        if path.suffix.lower() != ".onnx":
            return self._results(api.load(path))
        keywords = {"dims": typed_sizes(self.dims.value)}
        return self.scanning.start(lambda: surveys.model_nodes(path, keywords, None))

    def replay(self) -> None:
        """Judge the shown run's cases again, at the depth chosen beside Scan."""
        if self.run is None or not len(self.run):
            raise UsageError("open or scan a run first")
        used = {each.config["converter"] for each in self.run._table.outcomes}
        functions = self.run._code.converters | {name: f for name, f in notebook_converters().items() if name in used}
        self.scanning.start(Replay(self.run._table, UserCode(functions)))

    def refine(self) -> None:
        """Scan more cases into the shown run, where its rules are uncertain or its map is mixed."""
        run, count = self.run, number_in(self._more, int)
        if run is None:
            raise UsageError("open or scan a run first")
        check_count("More cases", count)
        self.scanning.start(lambda: run._refinement(run._table, count), into=run)

    def _atlas(self) -> None:
        self.scanning.start(surveys.atlas(None, {}, number_in(self._per_op, int) or 0, 0))
