"""What a scanner is given to do."""

from collections.abc import Iterator
from typing import Any, Protocol

from trtlab.core.case import Case, Kind
from trtlab.frontends.torch.front_end import is_torch_op
from trtlab.runs.known_file import Vocabulary, vocabulary_of
from trtlab.runs.scan import Scope
from trtlab.workers.user_code import UserCode


class Work(Protocol):
    @property
    def scope(self) -> Scope:
        """Raises UsageError for work that can't be done, before anything is written."""

    @property
    def code(self) -> UserCode: ...

    @property
    def count(self) -> int:
        """How many cases there are at most: a sample may run out of valid ones."""

    def values(self, setting: str) -> list[Any]:
        """Those that a setting takes among the cases."""

    def cases(self) -> Iterator[Case]: ...


class Listed:
    """For work whose cases are all at hand."""

    listed: list[Case]

    @property
    def count(self) -> int:
        return len(self.listed)

    def values(self, setting: str) -> list[Any]:
        return [case.config[setting] for case in self.listed]

    def cases(self) -> Iterator[Case]:
        return iter(self.listed)


def vocabulary_of_work(work: Work) -> Vocabulary:
    """The ops that a scan will meet, each with the parameters that only its cases can tell."""
    scope = work.scope
    if scope.kind is Kind.OP:
        ops = {
            op: {*scope.axes, *scope.fixed} - {"op"} if is_torch_op(op) else set()
            for op in scope.axes.get("op", [scope.title])
        }
        return Vocabulary(ops, {"converter": set(work.values("converter"))})
    return vocabulary_of(work.cases())
