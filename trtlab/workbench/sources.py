"""What the lab can scan: a grid, a model's nodes, or many ops."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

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
from trtlab.space.typed import typed_sizes
from trtlab.workbench.grid import Grid
from trtlab.workbench.keeping import files_below
from trtlab.workbench.part import Part
from trtlab.workers.errands import Watch

_ATLAS_SAMPLE = 20  # a quick look; the command's default is thorough


@dataclass(frozen=True)
class Plan:
    """A scan as the fields describe it now."""

    action: str  # for its button
    title: str
    work: Callable[[], Work]  # may be slow, and is called in the background
    is_same: Callable[[Scope], bool]  # whether an earlier scan of this title was of the same thing


class Source(Part):
    def __init__(self, **fields: str) -> None:
        super().__init__(file="", **fields)

    def plan(self) -> Plan:
        """Raises UsageError."""
        raise NotImplementedError


def _as_text(scope: Scope) -> dict[str, set[str]]:
    """A grid's values, without their order."""
    defaults = get_op(scope.title).defaults
    values = {name: [value] for name, value in (defaults | scope.fixed).items()} | scope.axes
    return {name: set(map(label, own)) for name, own in values.items()}


def plan_of(request: Request, action: str) -> Plan:
    own = Scope(request.op.name, Kind.OP, request.axes, request.fixed)
    return Plan(action, own.title, lambda: request, lambda scope: _as_text(scope) == _as_text(own))


class GridSource(Source):
    def __init__(self, grid: Grid) -> None:
        super().__init__()
        self.grid = grid

    def plan(self) -> Plan:
        return plan_of(self.grid.request(), f"Scan {self.grid.preview.to_scan}")


class ModelNodes(Source):
    def __init__(self) -> None:
        super().__init__(path="", sizes="", inputs="")
        self.given: ModelSource | None = None  # a model in memory, for as long as no path is typed

    @property
    def nearby(self) -> list[Path]:
        return files_below(".onnx")

    def plan(self) -> Plan:
        model = self.given
        if model is None or self.fields["path"].strip():
            model = user_path(self.text("path", "a model's file"))
            if not model.is_file():
                raise UsageError(f"there is no file {model}")
        keywords, inputs = {"dims": typed_sizes(self.fields["sizes"])}, self.fields["inputs"].strip()
        path = str(model.resolve()) if isinstance(model, Path) else None
        return Plan(
            f"Scan the nodes of {model_name(model)}",
            model_name(model),
            lambda: surveys.model_nodes(model, keywords, read_tensors(inputs) if inputs else None, Options(), Watch()),
            lambda scope: (scope.model_file.path if scope.model_file else None) == path,
        )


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
        own = self.families[family]
        others = [name for name in self.typed if name not in own]
        self.fields["ops"] = ", ".join(others if self.has_family(family) else others + own)

    def plan(self) -> Plan:
        ops = [get_op(name).name for name in surveys.atlas_ops(self.typed)]
        sample = self.integer("sample", "the cases for each op")
        check_count("the cases for each op", sample)
        return Plan(
            f"Scan up to {counted(sample * len(ops), 'case')} of {counted(len(ops), 'op')}",
            "atlas",
            lambda: surveys.atlas(ops, {}, sample, 0),
            lambda scope: set(scope.grids) == set(ops),
        )
