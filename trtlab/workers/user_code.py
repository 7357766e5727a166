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
from trtlab.frontends.torch.front_end import is_torch_op
from trtlab.frontends.torch.own_code import gather, op_name_of
from trtlab.space.settings import BUILT_IN_CONVERTERS
from trtlab.workers.origins import OpOrigin, Origin, op_origin_of, origin_of
from trtlab.workers.shipping import Parcel, pack
from trtlab.workers.torch_origins import torch_origin


class UserCode:
    """Holds each function as it is when first needed. Make another to take in later changes."""

    def __init__(
        self, converters: Mapping[str, Any] | None = None, functions: Iterable[Any] = (), claimed: Iterable[str] = ()
    ) -> None:
        """`functions` are PyTorch functions or modules under test. `claimed` are a run's names for converters."""
        self.claimed = frozenset(claimed)
        self.converters = dict(converters or {})
        self.functions = {op_name_of(function): function for function in functions}
        self._torch: dict[tuple[str | None, tuple[str, ...]], tuple[Parcel, bool]] = {}
        self._torch_origins: dict[str | None, OpOrigin] = {}
        self._ops: dict[str, tuple[Parcel, OpOrigin]] = {}

    def renewed(self, converters: Mapping[str, Any] | None = None) -> "UserCode":
        return UserCode(self.converters | dict(converters or {}), self.functions.values(), self.claimed)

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

    def _torch_parcel(self, op: str, scripts: tuple[str, ...]) -> tuple[Parcel, bool]:
        """And whether it holds anything. All of PyTorch's own functions share one."""
        own = op if op.endswith("()") else None
        if own and own not in self.functions:
            raise UsageError(f"this needs {own[:-2]} itself: load the run with converters=[{own[:-2]}]")
        if (own, scripts) not in self._torch:
            code = gather(self.functions.get(own or ""), scripts)
            parcel = pack(code, own or "your converters and custom ops", code.functions)
            self._torch[own, scripts] = replace(parcel, may_need_a_new_worker=True), not code.is_empty
            if own not in self._torch_origins:
                self._torch_origins[own] = torch_origin(op, code)
        return self._torch[own, scripts]

    def op_origins(self, ops: Iterable[str]) -> dict[str, OpOrigin]:
        """Of those among `ops` that the user has declared in this process, and of PyTorch's. Raises UsageError."""
        ops = list(ops)
        for name in filter(is_torch_op, ops):
            self._torch_parcel(name, ())
        return {name: origin for name in ops if (origin := self.origin_of_op(name))}

    def origin_of_op(self, name: str) -> OpOrigin | None:
        """For PyTorch, only once a case has been sent: what is registered now says nothing of a loaded run."""
        if not is_torch_op(name):
            return held[1] if (held := self._op(name)) else None
        origin = self._torch_origins.get(name if name.endswith("()") else None)
        return origin and replace(origin, values=origin.values | {"name": name})

    def has_converter_of(self, case: Case) -> bool:
        name = case.settings.converter
        return name in self.converters or (name in BUILT_IN_CONVERTERS and name not in self.claimed)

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
        if is_torch_op(case.op):
            parcel, is_users = self._torch_parcel(case.op, options.scripts)
            stamp = self._torch_origins[case.op if case.op in self.functions else None].values["stamp"]
            return Task(case, options, self._parcels.get(name), parcel if is_users else None, stamp)
        if options.scripts:
            raise UsageError(f"the plugin {options.scripts[0]} is a Python file, which only PyTorch functions take")
        return Task(case, options, self._parcels.get(name), held[0] if held else None)
