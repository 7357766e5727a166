"""Work that spans several ops: a front end's conformance cases, and the atlas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trtlab.core.case import Case, Kind
from trtlab.core.dtypes import PRECISIONS
from trtlab.core.errors import UsageError, unknown
from trtlab.execution.scans.request import Request, make_request
from trtlab.execution.scans.work import ModelCases
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import FRONT_ENDS, front_end_named, get_op
from trtlab.store.scan import Scope

ATLAS_SAMPLE = 200


def conformance(name: str, keywords: Mapping[str, Any], sample: int | None = None) -> "ModelCases | Atlas":
    titles = {"onnx": "ONNX conformance", "torch": "PyTorch conformance"}
    if name not in titles:
        raise unknown("front end", name, titles)
    front_end = front_end_named(name)
    if sample and not front_end.is_framework:
        raise UsageError("ONNX's conformance cases are all checked; sample is for torch")
    suite = front_end.conformance(keywords)
    if cases := [case for case in suite if isinstance(case, Case)]:
        return ModelCases(Scope(titles[name], Kind.NODE, {"op": sorted({case.op for case in cases})}), cases)
    return Atlas([make_request(str(op), None, keywords, sample=sample) for op in suite], titles[name])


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
    """The ops of an atlas: by default all with a grid, but for frameworks' and users'. A framework's name gives its."""
    frameworks = {front_end.name: front_end for front_end in FRONT_ENDS if front_end.is_framework}
    if not named:
        others = (front_end for front_end in FRONT_ENDS if not front_end.is_framework)
        return [
            op for front_end in others for op in front_end.op_names(with_grid=True) if not front_end.is_users_op(op)
        ]
    for name in frameworks.keys() & set(named):
        frameworks[name].check_installed()
    return [
        op for name in named for op in (frameworks[name].op_names(with_grid=True) if name in frameworks else [name])
    ]


def atlas(ops: Sequence[str] | None, keywords: Mapping[str, Any], sample: int, sample_seed: int) -> Atlas:
    requests = []
    for name in atlas_ops([ops] if isinstance(ops, str) else ops):
        grid = get_op(name).default_grid | {"precision": list(PRECISIONS)}
        axes = {axis: values for axis, values in grid.items() if axis not in keywords}
        requests.append(make_request(name, axes, keywords, None, sample, sample_seed))
    return Atlas(requests)
