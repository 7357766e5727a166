"""The cases of a run, as work for another machine or another TensorRT."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case
from trtlab.core.options import Options
from trtlab.runs.scan import Scope
from trtlab.runs.table import Table
from trtlab.workers.user_code import UserCode


@dataclass(frozen=True)
class Replay:
    table: Table
    code: UserCode

    @cached_property
    def _cases(self) -> list[Case]:
        return [self.code.task(case, Options()).case for case in self.table.store.cases(self.table.outcomes)]

    @property
    def scope(self) -> Scope:
        ops = dict.fromkeys(case.op for case in self._cases if case.is_op)
        return replace(
            self.table.scans[-1].scope,
            axes={name: values for name, values in self.table.axes.items() if not self.table.is_derived(name)},
            converters=self.code.origins,
            user_ops=self.code.op_origins(ops),
        )

    @property
    def count(self) -> int:
        return len(self.table.outcomes)

    def values(self, setting: str) -> list[Any]:
        return [outcome.config.get(setting) for outcome in self.table.outcomes]

    def cases(self) -> Iterator[Case]:
        return iter(self._cases)
