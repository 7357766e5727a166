"""The cases of a run, as work for another machine or another TensorRT."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case
from trtlab.core.facts import fact
from trtlab.core.options import Options
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import owner_of
from trtlab.store.scan import Scope
from trtlab.store.table import Table


@dataclass(frozen=True)
class Replay:
    """The cases of a run, without that of a whole model: an audit is replayed by auditing again."""

    table: Table
    code: UserCode

    @cached_property
    def _cases(self) -> list[Case]:
        outcomes = [outcome for outcome in self.table.outcomes if not outcome.case.is_model]
        return [self.code.task(case, Options()).case for case in self.table.store.cases(outcomes)]

    @property
    def scope(self) -> Scope:
        last, ops = self.table.scans[-1].scope, dict.fromkeys(map(owner_of, self._cases))
        for origin in last.user_ops.values():
            self.code.check_references(origin)
        return replace(
            last,
            axes={name: values for name, values in self.table.axes.items() if not self.table.is_derived(name)},
            converters=self.code.origins,
            user_ops=self.code.op_origins(ops),
            is_audit=False,
            notes=(*last.notes, fact("audit_not_replayed")) if self.table.model else last.notes,
        )

    @property
    def count(self) -> int:
        return len(self._cases)

    def values(self, setting: str) -> list[Any]:
        return [case.config.get(setting) for case in self._cases]

    def cases(self) -> Iterator[Case]:
        return iter(self._cases)
