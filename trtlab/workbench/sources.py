"""What the lab can scan: a grid, a model's nodes, or many ops."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trtlab.audits.request import AuditRequest, audit_request
from trtlab.core.case import Kind
from trtlab.core.errors import UsageError
from trtlab.core.files import user_path
from trtlab.core.options import Options, check_count
from trtlab.core.values import counted, label
from trtlab.frontends.registry import get_op, op_names, user_op_named
from trtlab.models.reading import ModelSource, model_name, read_tensors
from trtlab.runs.scan import Scope
from trtlab.scans import surveys
from trtlab.scans.request import Request
from trtlab.scans.work import Work
from trtlab.space.typed import typed_ranges, typed_sizes
from trtlab.workbench.grid import Grid
from trtlab.workbench.keeping import files_below, free, short
from trtlab.workbench.part import Part, unquoted
from trtlab.workers.errands import Watch

_ATLAS_SAMPLE = 20  # a quick look; the command's default is thorough


@dataclass(frozen=True)
class Proposal:
    """A scan as the fields describe it now."""

    action: str  # for its button
    title: str
    work: Callable[[Watch], Work]  # may be slow, and is called in the background
    is_same: Callable[[Scope], bool]  # whether an earlier scan of this title was of the same thing
    is_audit: bool = False


class Source(Part):
    def __init__(self, **fields: str) -> None:
        super().__init__(file="", **fields)

    def proposal(self) -> Proposal:
        """Raises UsageError."""
        raise NotImplementedError


def _as_text(scope: Scope) -> dict[str, set[str]]:
    """A grid's values, without their order."""
    defaults = get_op(scope.title).defaults
    values = {name: [value] for name, value in (defaults | scope.fixed).items()} | scope.axes
    return {name: set(map(label, taken)) for name, taken in values.items()}


def proposal_of(request: Request, action: str) -> Proposal:
    wanted = Scope(request.op.name, Kind.OP, request.axes, request.fixed)
    return Proposal(action, wanted.title, lambda _: request, lambda scope: _as_text(scope) == _as_text(wanted))


class GridSource(Source):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def proposal(self) -> Proposal:
        return proposal_of(self.grid.request(), f"Scan {self.grid.preview.to_scan}")


class ModelNodes(Source):
    def __init__(self) -> None:
        super().__init__(path="", sizes="", inputs="", against="", precision="", output="")
        self.given: ModelSource | None = None  # a model in memory, for as long as no path is typed

    @property
    def nearby(self) -> list[Path]:
        return files_below(".onnx")

    def _model(self) -> ModelSource:
        if self.given is not None and not self.fields["path"].strip():
            return self.given
        path = user_path(self.text("path", "a model's file"))
        if not path.is_file():
            raise UsageError(f"there is no file {path}")
        return path

    def _input_files(self) -> list[str]:
        """A comma is part of a name unless it follows the suffix."""
        names = re.split(r"(?<=\.npz)[\"']?\s*[,;]", self.fields["inputs"], flags=re.IGNORECASE)
        return list(filter(None, map(unquoted, names)))

    def proposal(self, is_audit: bool = False) -> Proposal:
        model, files = self._model(), self._input_files()
        if not is_audit and (":" in self.fields["sizes"] or files[1:]):
            raise UsageError("ranges of sizes, and several files of inputs, are for an audit")
        keywords = {"dims": None if is_audit else typed_sizes(self.fields["sizes"])}

        def work(watch: Watch) -> Work:
            return surveys.model_nodes(model, keywords, read_tensors(files[0]) if files else None, Options(), watch)

        path = str(model.resolve()) if isinstance(model, Path) else None
        return Proposal(
            f"Scan the nodes of {model_name(model)}",
            model_name(model),
            work,
            lambda scope: (scope.model_file.path if scope.model_file else None) == path,
            is_audit,
        )

    def request(self, has_against: bool) -> AuditRequest:
        against = user_path(self.text("against", "")) if has_against and self.fields["against"].strip() else None
        sets = list(map(read_tensors, self._input_files()))
        return audit_request(self._model(), typed_ranges(self.fields["sizes"]), sets, against, None, {})

    def usual_output(self) -> str:
        model = self._model()
        path = model if isinstance(model, Path) else Path(re.sub(r"\W", "_", model_name(model)))
        return short(free(path.with_name(f"{path.stem}.{self.fields['precision'] or 'fixed'}.onnx")))


class Atlas(Source):
    def __init__(self) -> None:
        super().__init__(ops="", sample=str(_ATLAS_SAMPLE))

    @property
    def families(self) -> dict[str, list[str]]:
        families: dict[str, list[str]] = {}
        for name in op_names(with_grid=True):
            if not user_op_named(name):
                families.setdefault(get_op(name).family, []).append(name)
        return families

    @property
    def typed(self) -> list[str]:
        return list(dict.fromkeys(re.findall(r"[^\s,;\"'\[\]]+", self.fields["ops"])))

    def has_family(self, family: str) -> bool:
        return set(self.families[family]) <= set(self.typed)

    def toggle_family(self, family: str) -> None:
        members = self.families[family]
        others = [name for name in self.typed if name not in members]
        self.fields["ops"] = ", ".join(others if self.has_family(family) else others + members)

    def proposal(self) -> Proposal:
        ops = [get_op(name).name for name in surveys.atlas_ops(self.typed)]
        sample = self.integer("sample", "the cases for each op")
        check_count("the cases for each op", sample)
        return Proposal(
            f"Scan up to {counted(sample * len(ops), 'case')} of {counted(len(ops), 'op')}",
            "atlas",
            lambda _: surveys.atlas(ops, {}, sample, 0),
            lambda scope: set(scope.grids) == set(ops),
        )
