"""Judging a run's cases again, as they were or with changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trtlab.errors import UsageError
from trtlab.ops.case import Case
from trtlab.ops.registry import get_op
from trtlab.scanning.options import Options
from trtlab.scanning.request import Request
from trtlab.scanning.table import Table
from trtlab.scanning.task import Task


class Tasks:
    """Makes tasks for cases that name users' functions. A run file's stored source is never executed."""

    def __init__(self, converters: Mapping[str, Any]) -> None:
        self.converters = dict(converters)
        self._requests: dict[str, Request] = {}

    def request(self, op: str) -> Request:
        if op not in self._requests:
            self._requests[op] = Request(get_op(op), {}, {}, converters=self.converters)
        return self._requests[op]

    def of(self, case: Case, options: Options) -> Task:
        if case.is_model:
            if case.model is None:
                raise UsageError("a run keeps the models only of cases that did not pass; scan the model again")
            return Task(case, options)
        name, request = case.config["converter"], self.request(case.op)
        if name not in ("onnx", "native", *self.converters):
            raise UsageError(f"this needs the function {name} itself: load the run with converters=[{name}]")
        # A parameter that is newer than the run takes its default.
        return request.task(replace(case, config=request.op.defaults | case.config), options)


@dataclass(frozen=True)
class Replay:
    """The cases of a run, as work for another machine or another TensorRT."""

    table: Table
    maker: Tasks

    @property
    def title(self) -> str:
        return self.table.scans[-1].title

    @property
    def converters(self) -> dict[str, Any]:
        return self.maker.converters

    @property
    def count(self) -> int:
        return len(self.table.outcomes)

    def values(self, setting: str) -> list[Any]:
        return [each.config.get(setting) for each in self.table.outcomes]

    def tasks(self, options: Options) -> Iterator[Task]:
        return (self.maker.of(self.table.store.case(each), options) for each in self.table.outcomes)

    def describe(self) -> dict[str, Any]:
        for outcome in {
            (each.op, each.config["converter"], each.status): each for each in self.table.outcomes
        }.values():
            self.maker.of(self.table.store.case(outcome), Options())  # refuses before anything is written
        spec = self.table.scans[-1].spec
        code = self.maker.request(spec["op"]).describe() if "op" in spec else {}
        axes = {name: values for name, values in self.table.axes.items() if name != "device"}
        return spec | {key: code[key] for key in ("converters", "definition") if key in code} | {"axes": axes}
