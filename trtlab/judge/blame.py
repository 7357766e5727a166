"""At depth run: whether the converter or the builder is behind an engine's wrong outputs."""

import math
from dataclasses import replace

from trtlab.core.facts import fact, find
from trtlab.core.outcome import Outcome
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.judge.judging import Judgement
from trtlab.judge.tolerance import BASE

_TF32_SIZED_ERROR = BASE["tf32"] / BASE["fp32"]


def engines_judgement(by_engine: Judgement, by_layers: Judgement) -> Judgement:
    """The engine's values decide, unless no one defines what they should be."""
    is_wrong = by_engine.verdict.status in (Status.MISMATCH, Status.DISPUTED)
    return by_layers if by_layers.is_final and is_wrong else by_engine


def with_blame(outcome: Outcome, by_layers: Judgement) -> Outcome:
    layers = by_layers.verdict.status
    outcome = replace(outcome, layers_status=layers.value)
    if outcome.status not in SILENT_FAULTS:
        if layers in SILENT_FAULTS:
            return _noted(outcome, "only_engine_right")
        return outcome
    if layers in SILENT_FAULTS:
        return _blamed(outcome, "converter")
    if layers is not Status.PASSED:
        return outcome
    is_held_to_fp32 = outcome.case.settings.precision == "fp32" and not find(outcome.notes, "held_to_tf32")
    if is_held_to_fp32 and (outcome.error or math.inf) < _TF32_SIZED_ERROR:
        outcome = _noted(outcome, "tf32_sized")
    return _blamed(outcome, "builder")


def _noted(outcome: Outcome, code: str) -> Outcome:
    return replace(outcome, notes=(*outcome.notes, fact(code)))


def _blamed(outcome: Outcome, culprit: str) -> Outcome:
    verdict = replace(outcome.verdict, facts=(*outcome.verdict.facts, fact(f"{culprit}_at_fault")))
    return replace(outcome, verdict=verdict, blame=culprit)
