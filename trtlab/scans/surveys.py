"""Work that spans several ops: a model's nodes, ONNX's conformance cases, and the atlas."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import onnx

from trtlab.core.case import Case, Kind
from trtlab.core.dtypes import PRECISIONS
from trtlab.core.errors import InvalidCase, UsageError
from trtlab.core.files import user_path
from trtlab.frontends.onnx.conformance import conformance_cases
from trtlab.frontends.onnx.model import check_names, model_config
from trtlab.frontends.registry import get_op, op_names, user_op_named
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


def conformance(keywords: Mapping[str, Any]) -> Models:
    return _models("ONNX conformance", list(conformance_cases(model_config(keywords))))


@dataclass(frozen=True)
class Atlas:
    """Default grids, each sampled across the precisions."""

    requests: list[Request]

    @cached_property
    def code(self) -> UserCode:
        return self.requests[0].code  # all have the same converters

    @cached_property
    def scope(self) -> Scope:
        grids = {request.op.name: request.axes for request in self.requests}
        axes = {"op": list(grids), "precision": self.values("precision")}
        return Scope(
            "atlas", Kind.OP, axes, grids=grids, converters=self.code.origins, user_ops=self.code.op_origins(grids)
        )

    @property
    def count(self) -> int:
        return sum(each.count for each in self.requests)

    def values(self, setting: str) -> list[Any]:
        return self.requests[0].values(setting)

    def cases(self) -> Iterator[Case]:
        return (case for request in self.requests for case in request.cases())


def atlas(ops: Sequence[str] | None, keywords: Mapping[str, Any], sample: int, sample_seed: int) -> Atlas:
    requests = []
    built_in = [name for name in op_names(with_grid=True) if not user_op_named(name)]
    for name in [ops] if isinstance(ops, str) else ops or built_in:
        grid = get_op(name).default_grid | {"precision": list(PRECISIONS)}
        axes = {axis: values for axis, values in grid.items() if axis not in keywords}
        requests.append(make_request(name, axes, keywords, None, sample, sample_seed))
    return Atlas(requests)
