"""What a scanner is given to do."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from trtlab.core.case import Case, Kind
from trtlab.core.task import Task
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import is_framework_op
from trtlab.store.known_file import Vocabulary, vocabulary_of
from trtlab.store.scan import Scope

_LARGE_BYTES = 2**25


class Work(Protocol):
    """The cases of one scan."""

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
    """A base for work whose cases are all at hand."""

    listed: list[Case]

    @property
    def count(self) -> int:
        return len(self.listed)

    def values(self, setting: str) -> list[Any]:
        return [case.config[setting] for case in self.listed]

    def cases(self) -> Iterator[Case]:
        return iter(self.listed)


@dataclass(frozen=True)
class ModelCases(Listed):
    """Cases that each bring their own small model, such as the nodes of a larger one."""

    scope: Scope
    listed: list[Case]
    whole: Task | None = None  # in an audit, the model's own case, which is judged after its nodes
    keeps_data: bool = True  # False where the run will be thrown away
    code: UserCode = field(default_factory=UserCode)

    @property
    def is_large(self) -> bool:
        """Judging a case takes some thirty times the memory of its inputs, and eight times that of its weights."""
        return any(
            sum(array.nbytes for array in case.tensors.values()) + case.subject.size // 4 > _LARGE_BYTES
            for case in self.listed
        )


def vocabulary_of_work(work: Work) -> Vocabulary:
    """The ops that a scan will meet, each with the parameters that only its cases can tell."""
    scope = work.scope
    if scope.kind is Kind.OP:
        ops = {
            op: {*scope.axes, *scope.fixed} - {"op"} if is_framework_op(op) else set()
            for op in scope.axes.get("op", [scope.title])
        }
        return Vocabulary(ops, {"converter": set(work.values("converter"))})
    whole = [work.whole.case] if isinstance(work, ModelCases) and work.whole else []
    return vocabulary_of([*work.cases(), *whole])
