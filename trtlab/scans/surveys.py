"""Work that spans several ops: a model's nodes, ONNX's conformance cases, and the atlas."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx

from trtlab.core.case import Case, Kind
from trtlab.core.dtypes import PRECISIONS
from trtlab.core.errors import InvalidCase, UsageError, WorkerLost, unknown
from trtlab.core.files import user_path
from trtlab.core.options import Options
from trtlab.core.values import counted
from trtlab.frontends.onnx.conformance import conformance_cases
from trtlab.frontends.onnx.model import check_names, model_config
from trtlab.frontends.onnx.tidying import tidied
from trtlab.frontends.registry import get_op, op_names, user_op_named
from trtlab.frontends.torch.front_end import conformance_names, is_torch_op
from trtlab.frontends.torch.install import require_torch
from trtlab.models.errand import shelved
from trtlab.models.lifting import Lifted, LiftOrder, lift_nodes
from trtlab.models.points import other_size, point_at, resized
from trtlab.models.reading import ModelSource, load_model, model_name
from trtlab.runs.scan import ModelFile, Scope
from trtlab.scans.request import Request, make_request
from trtlab.scans.work import Listed
from trtlab.space.given import as_tensors
from trtlab.workers.errands import Watch, send
from trtlab.workers.user_code import UserCode

ATLAS_SAMPLE = 200
_LARGE_BYTES = 2**25
NOT_CHECKED = "NOT checked"  # in each note on something that was left out


@dataclass(frozen=True)
class Models(Listed):
    """Cases that each bring their own ONNX model."""

    scope: Scope
    listed: list[Case]
    code: UserCode = field(default_factory=UserCode)
    keeps_passes: bool = False  # the run is to hold the data of small passing cases too

    @property
    def is_large(self) -> bool:
        """Judging a case takes some thirty times the memory of its inputs."""
        return any(sum(array.nbytes for array in case.tensors.values()) > _LARGE_BYTES for case in self.listed)


def _models(title: str, cases: list[Case], notes: Sequence[str] = (), file: ModelFile | None = None) -> Models:
    axes = {"op": sorted({case.op for case in cases})}
    return Models(Scope(title, Kind.NODE, axes, model_file=file, notes=tuple(notes)), cases)


def _model_file(source: ModelSource) -> ModelFile | None:
    if isinstance(source, onnx.ModelProto):
        return None
    path = user_path(source).resolve()
    with path.open("rb") as file:
        return ModelFile(str(path), hashlib.file_digest(file, "sha256").hexdigest()[:32])


def model_nodes(
    source: ModelSource, keywords: Mapping[str, Any], tensors: Mapping[str, Any] | None, options: Options, watch: Watch
) -> Models:
    settings, arrays = model_config(keywords), as_tensors(tensors)
    try:
        model = tidied(load_model(source))
        check_names(model, settings, arrays)
        point, notes = point_at(model, "", settings, arrays)
        # A second size tells which of the nodes' own sizes are symbolic.
        others = {symbol: other_size(size) for symbol, size in point.sizes.items()}
        second = [point_at(model, "", settings | {"dims": others}, resized(model, arrays, others))[0]] if others else []
        with shelved(model) as path:
            lifted = send(lift_nodes, LiftOrder(path, settings, [point, *second]), options, watch)
    except (InvalidCase, WorkerLost) as error:
        raise UsageError(f"{model_name(source)}: {error}") from None
    return lifted_nodes(source, lifted, notes)


def lifted_nodes(source: ModelSource, lifted: Lifted, notes: Sequence[str] = (), title: str = "") -> Models:
    notes = [*notes, *lifted.notes]
    if lifted.skipped:
        notes.append(
            f"{counted(len(lifted.skipped), 'node')} {NOT_CHECKED}, from {lifted.skipped[0]} on, because no reference "
            "could compute their inputs. Other dims or tensors may help, or shapes saved in the file."
        )
    return _models(title or model_name(source), lifted.cases, notes, _model_file(source))


def conformance(front_end: str, keywords: Mapping[str, Any], sample: int | None = None) -> "Models | Atlas":
    if front_end == "torch":
        requests = [make_request(name, None, keywords, sample=sample) for name in conformance_names()]
        return Atlas(requests, "PyTorch conformance")
    if front_end != "onnx":
        raise unknown("front end", front_end, ["onnx", "torch"])
    if sample:
        raise UsageError("ONNX's conformance cases are all checked; sample is for torch")
    return _models("ONNX conformance", list(conformance_cases(model_config(keywords))))


@dataclass(frozen=True)
class Atlas:
    """Default grids, each sampled across the precisions."""

    requests: list[Request]
    title: str = "atlas"

    @cached_property
    def code(self) -> UserCode:
        return self.requests[0].code  # all have the same converters

    @cached_property
    def scope(self) -> Scope:
        grids = {request.op.name: request.axes for request in self.requests}
        axes = {"op": list(grids), "precision": self.values("precision")}
        return Scope(
            self.title, Kind.OP, axes, grids=grids, converters=self.code.origins, user_ops=self.code.op_origins(grids)
        )

    @property
    def count(self) -> int:
        return sum(request.count for request in self.requests)

    def values(self, setting: str) -> list[Any]:
        return list({repr(value): value for request in self.requests for value in request.values(setting)}.values())

    def cases(self) -> Iterator[Case]:
        return (case for request in self.requests for case in request.cases() if not _repeats_fp32(request, case))


def _repeats_fp32(request: Request, case: Case) -> bool:
    """A case with no float in it is the same at every precision."""
    precisions, idle = request.axes.get("precision", ()), request.op.idle
    return (
        "fp32" in precisions and case.settings.precision != "fp32" and bool(idle and "precision" in idle(case.config))
    )


def atlas_ops(named: Sequence[str] | None) -> list[str]:
    """By default those of ONNX and the catalog. The word "torch" stands for all of PyTorch's with a grid."""
    with_grid = [name for name in op_names(with_grid=True) if not user_op_named(name)]
    if not named:
        return [name for name in with_grid if not is_torch_op(name)]
    if "torch" in named:
        require_torch()
    return [op for name in named for op in (filter(is_torch_op, with_grid) if name == "torch" else [name])]


def atlas(ops: Sequence[str] | None, keywords: Mapping[str, Any], sample: int, sample_seed: int) -> Atlas:
    requests = []
    for name in atlas_ops([ops] if isinstance(ops, str) else ops):
        grid = get_op(name).default_grid | {"precision": list(PRECISIONS)}
        axes = {axis: values for axis, values in grid.items() if axis not in keywords}
        requests.append(make_request(name, axes, keywords, None, sample, sample_seed))
    return Atlas(requests)
