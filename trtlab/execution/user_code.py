"""The user's functions that a scan's cases name. A run file's stored source is never executed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from trtlab.core.case import Case, op_name_of
from trtlab.core.errors import UsageError
from trtlab.core.options import Options
from trtlab.core.origin import OpOrigin, Origin
from trtlab.core.task import Task
from trtlab.frontends.protocol import FrontEnd, References
from trtlab.frontends.registry import claimant_of, front_end_of, owner_of, users_references
from trtlab.frontends.user_code.origins import origin_of
from trtlab.frontends.user_code.shipping import PickledCode, pack
from trtlab.space.settings import BUILT_IN_CONVERTERS


def converter_name(own_name: str, claimed: Collection[str]) -> str:
    """What a run calls the user's converter of this name.

    One named like a built-in converter has had a number added.
    """
    return f"{own_name}_2" if own_name.lower() in BUILT_IN_CONVERTERS and own_name not in claimed else own_name


class UserCode:
    """Holds each function as it is when first needed. Make another to take in later changes."""

    def __init__(
        self,
        converters: Mapping[str, Any] | None = None,
        functions: Iterable[Any] = (),
        claimed: Iterable[str] = (),
        references: References | None = None,
    ) -> None:
        """`functions` are functions or modules under test. `claimed` are a run's names for the user's converters."""
        self.claimed = frozenset(claimed)
        self.references = dict(references or {})
        self.converters = dict(converters or {})
        self.functions = {op_name_of(function): function for function in functions}
        self._parts: dict[tuple[str, tuple[str, ...]], tuple[PickledCode | None, OpOrigin] | None] = {}

    def renewed(self) -> "UserCode":
        return UserCode(self.converters, self.functions.values(), self.claimed, self.references)

    @cached_property
    def _pickled(self) -> dict[str, PickledCode]:
        return {name: pack(function, f"the converter {name}", [function]) for name, function in self.converters.items()}

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """The origins of the converters, by the names that configs give them."""
        return {name: origin_of(self.converters[name]) for name in self._pickled}

    def _part(self, op: str, scripts: tuple[str, ...] = ()) -> tuple[PickledCode | None, OpOrigin] | None:
        """The user's part in an op's cases, pickled. Raises UsageError."""
        if (front_end := claimant_of(op)) is None:
            return self._references_part(op) if self.references else None
        key = (_part_name(front_end, op), scripts)
        if key not in self._parts:
            part = front_end.users_part(op, self.functions.get(op), scripts)
            if part is None:
                self._parts[key] = None
            elif part.payload is None:
                self._parts[key] = None, part.origin
            else:
                pickled = pack(part.payload, part.title, part.functions)
                self._parts[key] = replace(pickled, may_need_a_new_worker=front_end.is_framework), part.origin
        return self._parts[key]

    def _references_part(self, owner: str) -> tuple[PickledCode | None, OpOrigin] | None:
        if (owner, ()) not in self._parts:
            part = users_references(owner, self.references)
            self._parts[owner, ()] = pack(part.payload, part.title, part.functions), part.origin
        return self._parts[owner, ()]

    def check_references(self, origin: OpOrigin | None) -> None:
        """Raises UsageError if a case was judged with references that are not at hand."""
        for op in (op for op in (origin.referenced_ops if origin else ()) if op not in self.references):
            raise UsageError(f"this needs your reference for {op}: give that function to load, in converters")

    def op_origins(self, ops: Iterable[str]) -> dict[str, OpOrigin]:
        """The origins of those among `ops` in which the user may have a part. Raises UsageError."""
        return {op: origin for op in ops if self._part(op) and (origin := self.origin_of_op(op))}

    def origin_of_op(self, op: str) -> OpOrigin | None:
        """An op's origin. A framework's is known only once a case was sent, as a loaded run may have had another."""
        if (front_end := claimant_of(op)) is None:
            return part[1] if (part := self._part(op)) else None
        if not front_end.is_framework:
            self._part(op)
        held = next((part for (name, _), part in self._parts.items() if name == _part_name(front_end, op)), None)
        return replace(held[1], values=held[1].values | {"name": op}) if held else None

    def has_converter_of(self, case: Case) -> bool:
        name = case.settings.converter
        return name in self.converters or (name in BUILT_IN_CONVERTERS and name not in self.claimed)

    def task(self, case: Case, options: Options) -> Task:
        """Raises UsageError where something that the case needs is not at hand."""
        front_end = front_end_of(case)
        if not case.is_op:
            if case.subject.model is None:
                raise UsageError("a run keeps the models only of cases that did not pass; scan the model again")
            pickled, origin = self._part(owner_of(case), options.scripts) or (None, None)
            return Task(case, options, front_end.name, None, pickled, framework_of(origin))
        name, defaults = case.settings.converter, front_end.op_of(case).defaults
        if not self.has_converter_of(case):
            raise UsageError(f"this needs the function {name} itself: load the run with converters=[{name}]")
        if options.scripts and not front_end.is_framework:
            raise UsageError(f"the plugin {options.scripts[0]} is a Python file, which only PyTorch functions take")
        if defaults.keys() - case.config.keys():  # a parameter that is newer than the run
            case = replace(case, config=defaults | case.config)
        pickled, origin = self._part(case.op, options.scripts) or (None, None)
        return Task(case, options, front_end.name, self._pickled.get(name), pickled, framework_of(origin))


def framework_of(origin: OpOrigin | None) -> str:
    """Names the workers that an op's cases need: its front end, then a stamp of the framework's files. Or empty."""
    if origin is None or not origin.framework:
        return ""
    front_end = claimant_of(origin.values["name"])
    assert front_end
    return f"{front_end.name} {origin.framework}"


def _part_name(front_end: FrontEnd, op: str) -> str:
    """All ops of a front end that are not the user's own share one part."""
    return f"op {op}" if front_end.is_users_op(op) else front_end.name
