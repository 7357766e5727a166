"""Work that spans several ops: a model's nodes, ONNX's conformance cases, and the atlas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trtlab.dtypes import PRECISIONS
from trtlab.errors import InvalidCase, UsageError
from trtlab.judge.reference import compute
from trtlab.ops.case import Case
from trtlab.ops.conformance import conformance_cases
from trtlab.ops.model import check_names, model_config
from trtlab.ops.model_file import ModelSource, load_model, model_name
from trtlab.ops.nodes import lift_nodes
from trtlab.ops.registry import get_op, op_names
from trtlab.scanning.options import Options
from trtlab.scanning.request import Request, as_tensors, make_request
from trtlab.scanning.task import Task

ATLAS_SAMPLE = 200


@dataclass(frozen=True)
class Models:
    """Cases that each bring their own ONNX model."""

    title: str
    cases: list[Case]
    notes: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.cases)

    def values(self, setting: str) -> list[Any]:
        return [case.config[setting] for case in self.cases]

    def tasks(self, options: Options) -> Iterator[Task]:
        return (Task(case, options) for case in self.cases)

    def describe(self) -> dict[str, Any]:
        return {"axes": {"op": sorted({case.op for case in self.cases})}, "notes": self.notes, "replaces": True}


def model_nodes(source: ModelSource, keywords: Mapping[str, Any], tensors: Mapping[str, Any] | None) -> Models:
    model, settings = load_model(source), model_config(keywords)
    arrays = as_tensors(tensors)
    check_names(model, settings, arrays)
    try:
        lifted = lift_nodes(model, settings, arrays, compute)
    except InvalidCase as error:
        raise UsageError(f"{model_name(source)}: {error}") from None
    if lifted.skipped:
        lifted.notes.append(
            f"{len(lifted.skipped)} nodes are NOT checked, from {lifted.skipped[0]} on, because no reference could "
            "compute their inputs. Other dims or tensors may help, or shapes saved in the file."
        )
    return Models(model_name(source), lifted.cases, lifted.notes)


def conformance(keywords: Mapping[str, Any]) -> Models:
    return Models("ONNX conformance", list(conformance_cases(model_config(keywords))))


@dataclass(frozen=True)
class Atlas:
    """Default grids, each sampled across the precisions."""

    requests: list[Request]
    title: str = "atlas"

    @property
    def count(self) -> int:
        return sum(each.count for each in self.requests)

    def values(self, setting: str) -> list[Any]:
        return self.requests[0].values(setting)

    def tasks(self, options: Options) -> Iterator[Task]:
        return (task for request in self.requests for task in request.tasks(options))

    def describe(self) -> dict[str, Any]:
        grids = {request.op.name: request.axes for request in self.requests}
        return {"axes": {"op": list(grids), "precision": self.values("precision")}, "grids": grids}


def atlas(ops: Sequence[str] | None, keywords: Mapping[str, Any], sample: int, sample_seed: int) -> Atlas:
    requests = []
    built_in = [name for name in op_names(with_grid=True) if not get_op(name).definition]
    for name in [ops] if isinstance(ops, str) else ops or built_in:
        grid = get_op(name).default_grid | {"precision": list(PRECISIONS)}
        axes = {axis: values for axis, values in grid.items() if axis not in keywords}
        requests.append(make_request(name, axes, keywords, None, sample, sample_seed))
    return Atlas(requests)
