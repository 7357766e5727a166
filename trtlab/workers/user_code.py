"""The user's functions that a scan's cases name. A run file's stored source is never executed."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case
from trtlab.core.errors import UsageError
from trtlab.core.options import Options
from trtlab.core.task import Task
from trtlab.frontends.registry import get_op, user_op_named
from trtlab.space.settings import BUILT_IN_CONVERTERS
from trtlab.workers.origins import OpOrigin, Origin, op_origin_of, origin_of
from trtlab.workers.shipping import Parcel, pack


class UserCode:
    """Holds each function as it is when first needed. Make another to take in later changes."""

    def __init__(self, converters: Mapping[str, Any] | None = None) -> None:
        self.converters = dict(converters or {})
        self._ops: dict[str, tuple[Parcel, OpOrigin]] = {}

    @cached_property
    def _parcels(self) -> dict[str, Parcel]:
        return {name: pack(function, f"the converter {name}", [function]) for name, function in self.converters.items()}

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """Of the converters, by the names that configs give them."""
        return {name: origin_of(self.converters[name]) for name in self._parcels}

    def _op(self, name: str) -> tuple[Parcel, OpOrigin] | None:
        if name not in self._ops and (user_op := user_op_named(name)):
            self._ops[name] = pack(user_op, f"the op {name}", user_op.functions.values()), op_origin_of(user_op)
        return self._ops.get(name)

    def op_origins(self, ops: Iterable[str]) -> dict[str, OpOrigin]:
        """Of those among `ops` that the user has declared in this process."""
        return {name: held[1] for name in ops if (held := self._op(name))}

    def has_converter_of(self, case: Case) -> bool:
        return case.settings.converter in (*BUILT_IN_CONVERTERS, *self.converters)

    def task(self, case: Case, options: Options) -> Task:
        """Raises UsageError where something that the case needs is not at hand."""
        if not case.is_op:
            if case.subject.model is None:
                raise UsageError("a run keeps the models only of cases that did not pass; scan the model again")
            return Task(case, options)
        name, op, held = case.settings.converter, get_op(case.op), self._op(case.op)
        if not self.has_converter_of(case):
            raise UsageError(f"this needs the function {name} itself: load the run with converters=[{name}]")
        if op.defaults.keys() - case.config.keys():  # a parameter that is newer than the run
            case = replace(case, config=op.defaults | case.config)
        return Task(case, options, self._parcels.get(name), held[0] if held else None)
