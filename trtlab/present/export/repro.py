"""Everything that it takes to repeat one case."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any

from trtlab.core.case import Case, names_a_function
from trtlab.core.dtypes import Array
from trtlab.core.findings import Finding, verdict_of
from trtlab.core.limits import MAX_KEPT_INPUT_BYTES, MAX_KEPT_MODEL_BYTES
from trtlab.core.literals import Call, Code
from trtlab.core.options import Options
from trtlab.core.origin import OpOrigin, Origin
from trtlab.core.outcome import Outcome
from trtlab.core.values import Config
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import find_op, model_front_end_of, owner_of
from trtlab.space.settings import SETTINGS
from trtlab.store.table import Table

_ALWAYS_SPELT = ("precision", "converter", "opset", "arch", "data_seed")


class Data(Enum):
    """Whose values a repro holds, in the words that its test says so with."""

    NONE = ""
    DRAWN = "Its inputs and weights are drawn, and are not those of the model."
    USERS = "It holds your own inputs or weights, so take care with whom you share it."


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
    data: Data = Data.NONE
    shows_folders: bool = True  # of the plugins

    @property
    def has_users_code(self) -> bool:
        return bool(self.converter or (self.user_op and self.user_op.has_users_code))

    @property
    def lacking(self) -> str:
        """Why the case can't be repeated from what its run has kept; empty if it can."""
        case = self.case
        if case.is_op:
            return ""
        if not case.is_model:
            kept = f"a run keeps those of nodes that did not pass, up to {MAX_KEPT_MODEL_BYTES // 2**20} MiB each"
            return "" if case.subject.model else f"the run does not hold the model of case {self.outcome.id}: {kept}"
        if case.config["input_sets"] is None:
            return (
                f"this audit of {case.op} is from a trtlab that kept neither the model nor its inputs; audit it again"
            )
        if case.subject.model is None or (case.against and case.against.model is None):
            return f"the run does not hold {case.op} itself, as it keeps models up to {MAX_KEPT_MODEL_BYTES >> 20} MiB"
        if len(case.input_sets) < case.config["input_sets"]:
            return (
                f"the run does not hold the inputs of {case.op}, as it keeps up to {MAX_KEPT_INPUT_BYTES // 2**20} MiB"
            )
        return ""

    def data_keywords(self, array: Callable[[Array], Call], model: Callable[[bytes], Call]) -> Config:
        """The keywords of `trtlab.check` that hold data, each piece written by the given function."""
        case = self.case
        sets = [
            {name: array(values) for name, values in feed.items()} for feed in (case.tensors, *case.input_sets) if feed
        ]
        keywords = {
            "tensors": sets[0] if len(sets) == 1 else sets,
            "expected": list(map(array, case.expected or ())),
            "against": case.against and model(model_front_end_of(case).self_contained(case.against).model or b""),
        }
        return {name: value for name, value in keywords.items() if value}

    @property
    def has_registrations(self) -> bool:
        return bool(self.user_op and self.user_op.has_registrations)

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
        if "plugins" in options and not self.shows_folders:
            options["plugins"] = [Path(plugin).name for plugin in self.options.plugins]
        return config | options

    def _must_spell(self, name: str, value: Any) -> bool:
        """What is unset, or a setting at its usual value, is left out unless this op's default is another."""
        if not self.case.is_op:
            setting = model_front_end_of(self.case).model_settings.get(name)
            return (
                (name in _ALWAYS_SPELT or value != setting.default)
                if setting
                else name == "max_error" and value is not None
            )
        if name in _ALWAYS_SPELT and (name != "opset" or value is not None):
            return True
        op = find_op(self.case.op)
        if op and op.any_attribute and name not in op.params:
            return True
        if value != (SETTINGS[name].default if name in SETTINGS else None):
            return True
        if self.user_op and not self.user_op.framework:
            return name in self.user_op.values["axes"]
        return op is not None and op.defaults.get(name) != value


def repro_with(code: UserCode, outcome: Outcome, options: Options) -> Repro:
    """The repro for a case that has just been judged."""
    case = outcome.case
    user_op = code.origin_of_op(owner_of(case))
    return Repro(
        outcome,
        case,
        options,
        code.origins.get(case.settings.converter),
        user_op,
        traced=outcome.evidence.get("traced", ""),
    )


def repros_of(table: Table, outcomes: Sequence[Outcome], code: UserCode) -> list[Repro]:
    """The repros for cases of a run. Where `code` lacks a function of the user's, the run's record of it stands in."""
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
            (scope.user_ops[owner_of(case)] for scope in scopes if owner_of(case) in scope.user_ops), None
        )
        is_from_file = converter is not local.converter or user_op is not local.user_op
        traced = table.store.evidence(outcome).get("traced", "") if names_a_function(case.op) else ""
        repros.append(Repro(outcome, case, local.options, converter, user_op, is_from_file, traced=traced))
    return repros


def example_repro(table: Table, model: Outcome, finding: Finding) -> Repro:
    """The repro for the subgraph that shows one of a model's findings."""
    case = table.store.example(model, finding)
    finding = replace(finding, facts=tuple(told for told in finding.facts if told.code != "repeats"))
    outcome = Outcome(
        case, model.depth, model.environment, verdict_of([finding]), findings=(finding,), known=finding.known
    )
    outcome, user_op = (
        replace(outcome, id=model.id, row=model.row, scan=model.scan, identity=model.identity),
        table.scan_of(model).scope.user_ops.get(owner_of(case)),
    )
    return Repro(
        outcome,
        case,
        table.options_of(model),
        user_op=user_op,
        is_from_file=bool(user_op and (user_op.has_registrations or user_op.referenced_ops)),
    )


def repros_of_findings(table: Table, whole: Repro) -> list[Repro]:
    """The smallest tests that show a model's faults, besides those of its nodes.

    A fault that no node shows alone gets its subgraph or, where none was found, the whole model.
    """
    model, unshown = whole.outcome, table.unshown_faults
    repros = [example_repro(table, model, finding) for finding in unshown if finding.example]
    if len(repros) == len(unshown):
        return repros
    if whole.lacking:
        warnings.warn(f"Some faults of the model get no test: {whole.lacking}.", stacklevel=4)
        return repros
    return [*repros, whole]
