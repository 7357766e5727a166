"""Everything that it takes to repeat one case."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from trtlab.core.case import Case
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.values import Config
from trtlab.export.literals import Code
from trtlab.frontends.onnx.model import MODEL_SETTINGS
from trtlab.frontends.registry import find_op
from trtlab.runs.table import Table
from trtlab.space.settings import SETTINGS
from trtlab.workers.origins import OpOrigin, Origin
from trtlab.workers.user_code import UserCode

_ALWAYS_SPELT = ("precision", "converter", "opset", "arch", "data_seed")


@dataclass(frozen=True)
class Repro:
    outcome: Outcome
    case: Case  # with its tensors and model
    options: Options
    converter: Origin | None = None  # of a user's function
    user_op: OpOrigin | None = None
    is_from_file: bool = False  # some of that code is what a run file says, and not this process's own
    cause: str = ""  # in a sentence, for a case of a run
    traced: str = ""  # a PyTorch function that does what the user's did in this case

    @property
    def has_users_code(self) -> bool:
        return bool(self.converter or (self.user_op and self.user_op.has_users_code))

    @property
    def has_registrations(self) -> bool:
        return bool(
            self.user_op and self.user_op.is_torch and self.user_op.values.keys() & {"registrations", "obstacle"}
        )

    def keywords(self) -> Config:
        """The keywords of `trtlab.check`, but for the tensors."""
        config = {name: value for name, value in self.case.config.items() if self._must_spell(name, value)}
        if self.converter:
            config["converter"] = Code(self.converter.name if self.converter.name.isidentifier() else "converter")
        defaults = asdict(Options()) | {"driver": "cuda-bindings"}
        options = {name: value for name, value in asdict(self.options).items() if value != defaults[name]}
        if self.outcome.depth != "run":
            options.pop("driver", None)
        options.pop("baseline", None)
        return config | options

    def _must_spell(self, name: str, value: Any) -> bool:
        """What is unset, or a setting at its usual value, is left out unless this op's default is another."""
        if name in _ALWAYS_SPELT and (name != "opset" or value is not None or not self.case.is_op):
            return name in MODEL_SETTINGS or self.case.is_op
        if not self.case.is_op:
            return name in MODEL_SETTINGS and value != MODEL_SETTINGS[name].default
        op = find_op(self.case.op)
        if op and op.any_attribute and name not in op.params:
            return True
        if value != (SETTINGS[name].default if name in SETTINGS else None):
            return True
        if self.user_op and not self.user_op.is_torch:
            return name in self.user_op.values["axes"]
        return op is not None and op.defaults.get(name) != value


def repro_with(code: UserCode, outcome: Outcome, options: Options) -> Repro:
    """For a case that has just been judged."""
    case = outcome.case
    user_op = code.origin_of_op(case.op) if case.is_op else None
    return Repro(
        outcome,
        case,
        options,
        code.origins.get(case.settings.converter),
        user_op,
        traced=outcome.evidence.get("traced", ""),
    )


def repros_of(table: Table, outcomes: Sequence[Outcome], code: UserCode) -> list[Repro]:
    """For cases of a run. Where `code` lacks a function of the user's, the run's record of it stands in."""
    repros = []
    for outcome, case in zip(outcomes, table.store.cases(outcomes), strict=True):
        local = repro_with(code, outcome, table.options_of(outcome))
        # A scan that finished has checked the earlier results against its own version of the code.
        scopes = [
            scan.scope
            for scan in reversed(table.scans)
            if scan.id == outcome.scan or (scan.finished and scan.id > outcome.scan)
        ]
        name = case.settings.converter
        converter = local.converter or next(
            (scope.converters[name] for scope in scopes if name in scope.converters), None
        )
        user_op = local.user_op or next(
            (scope.user_ops[case.op] for scope in scopes if case.op in scope.user_ops), None
        )
        is_from_file = converter is not local.converter or user_op is not local.user_op
        traced = table.store.evidence(outcome.id).get("traced", "") if case.op.endswith("()") else ""
        repros.append(Repro(outcome, case, local.options, converter, user_op, is_from_file, traced=traced))
    return repros
