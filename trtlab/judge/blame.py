"""At depth run: whether the converter or the builder is behind an engine's wrong outputs."""

import math
from dataclasses import replace

from trtlab.core.outcome import Outcome
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.judge.judging import Judgement
from trtlab.judge.tolerance import BASE

TF32_NOTE = "TensorRT-RTX multiplies fp32 as TF32, so the engine is held to TF32's tolerance, and the layers to fp32's."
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
            return _noted(outcome, "The engine is right although its layers, evaluated in NumPy, are not.")
        return outcome
    if layers in SILENT_FAULTS:
        return _blamed(outcome, "converter", "the layers are wrong too, so the converter is at fault")
    if layers is not Status.PASSED:
        return outcome
    is_held_to_fp32 = outcome.case.settings.precision == "fp32" and TF32_NOTE not in outcome.notes
    if is_held_to_fp32 and (outcome.error or math.inf) < _TF32_SIZED_ERROR:
        outcome = _noted(outcome, "The error is as small as TF32's would be, although TF32 is off.")
    return _blamed(outcome, "builder", "the layers are right, so the builder or a kernel is at fault")


def _noted(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, notes=(*outcome.notes, note))


def _blamed(outcome: Outcome, culprit: str, why: str) -> Outcome:
    verdict = replace(outcome.verdict, message=f"{outcome.message}; {why}")
    return replace(outcome, verdict=verdict, blame=culprit)
