"""Work that spans several ops: a model's nodes, ONNX's conformance cases, and the atlas."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx

from trtlab.core.case import Case, Kind
from trtlab.core.dtypes import PRECISIONS
from trtlab.core.errors import InvalidCase, UsageError, unknown
from trtlab.core.files import user_path
from trtlab.frontends.onnx.conformance import conformance_cases
from trtlab.frontends.onnx.model import check_names, model_config
from trtlab.frontends.registry import get_op, op_names, user_op_named
from trtlab.frontends.torch.front_end import conformance_names, is_torch_op
from trtlab.frontends.torch.install import require_torch
from trtlab.models.lifting import lift_nodes
from trtlab.models.reading import ModelSource, load_model, model_name
from trtlab.runs.scan import ModelFile, Scope
from trtlab.scans.request import Request, make_request
from trtlab.scans.work import Listed
from trtlab.space.given import as_tensors
from trtlab.workers.user_code import UserCode

ATLAS_SAMPLE = 200


@dataclass(frozen=True)
class Models(Listed):
    """Cases that each bring their own ONNX model."""

    scope: Scope
    listed: list[Case]
    code: UserCode = field(default_factory=UserCode)


def _models(title: str, cases: list[Case], notes: Sequence[str] = (), file: ModelFile | None = None) -> Models:
    axes = {"op": sorted({case.op for case in cases})}
    return Models(Scope(title, Kind.NODE, axes, model_file=file, notes=tuple(notes)), cases)


def _model_file(source: ModelSource) -> ModelFile | None:
    if isinstance(source, onnx.ModelProto):
        return None
    path = user_path(source).resolve()
    with path.open("rb") as file:
        return ModelFile(str(path), hashlib.file_digest(file, "sha256").hexdigest()[:32])


def model_nodes(source: ModelSource, keywords: Mapping[str, Any], tensors: Mapping[str, Any] | None) -> Models:
    model, settings = load_model(source), model_config(keywords)
    arrays = as_tensors(tensors)
    check_names(model, settings, arrays)
    try:
        lifted = lift_nodes(model, settings, arrays)
    except InvalidCase as error:
        raise UsageError(f"{model_name(source)}: {error}") from None
    if lifted.skipped:
        lifted.notes.append(
            f"{len(lifted.skipped)} nodes are NOT checked, from {lifted.skipped[0]} on, because no reference could "
            "compute their inputs. Other dims or tensors may help, or shapes saved in the file."
        )
    return _models(model_name(source), lifted.cases, lifted.notes, _model_file(source))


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
        return sum(each.count for each in self.requests)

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
