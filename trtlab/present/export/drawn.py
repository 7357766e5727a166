"""Repros that hold drawn data in place of the user's, wherever the fault survives that."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from trtlab.analysis.causes import way_of_failing
from trtlab.core.case import Case, Subject
from trtlab.core.errors import TrtlabError
from trtlab.core.facts import find
from trtlab.core.origin import OpOrigin, Origin
from trtlab.core.outcome import Outcome
from trtlab.core.status import Status
from trtlab.execution.models.splitting import judge_alone
from trtlab.execution.user_code import UserCode
from trtlab.frontends.registry import front_end_of, model_front_end_of, self_contained
from trtlab.present.export.repro import Data, Repro
from trtlab.present.export.subjects import is_traced
from trtlab.present.privacy import is_given

_SCALES = (1, 1 / 16, 4)  # of the inputs; lost accuracy may need smaller ones, and overflow larger
_DEFINE = "# Define {} here. Only a report with data holds your source."


def on_drawn_data(repro: Repro, code: UserCode) -> Repro | None:
    """The repro with drawn inputs and weights, and what that case gave. None unless it ends as the user's did."""
    outcome, case = repro.outcome, repro.case
    # Two models would no longer agree once each is drawn anew, and a timeout is too slow to try.
    if repro.lacking or case.against or case.expected or outcome.status == Status.TIMEOUT:
        return None
    if case.is_op:
        candidates: Iterable[Case | None] = [replace(case, tensors={})]
    else:
        candidates = (model_front_end_of(case).with_drawn_data(self_contained(case), scale) for scale in _SCALES)
    needs_engine = (
        outcome.is_lost or outcome.blame == "builder" or outcome.status in (Status.BUILD_FAILED, Status.RUN_FAILED)
    )
    with suppress(TrtlabError):  # TensorRT or the converter may not be at hand
        for drawn in filter(None, candidates):
            code.check_references(repro.user_op)
            task = code.task(drawn, replace(repro.options, depth=outcome.depth if needs_engine else "convert"))
            again, _ = judge_alone(task, code)
            if _ends_alike(outcome, again):
                seen = replace(
                    outcome, case=drawn, verdict=again.verdict, accuracy=again.accuracy, evidence=again.evidence
                )
                return replace(repro, outcome=seen, case=drawn, data=Data.DRAWN)
    return None


def _ends_alike(first: Outcome, second: Outcome) -> bool:
    if first.case.is_model:
        wanted, found = (
            {(finding.kind, finding.node) for finding in outcome.findings if finding.is_fault}
            for outcome in (first, second)
        )
        return first.status == second.status and wanted <= found
    overflows = [find(outcome.verdict.facts, "output_overflows") is not None for outcome in (first, second)]
    ways = [way_of_failing(replace(outcome, blame=None)) for outcome in (first, second)]
    return first.status == second.status and ways[0] == ways[1] and overflows[0] == overflows[1]


def for_a_test(repro: Repro, code: UserCode) -> Repro:
    """A model's repro on drawn data if it can be. Tensors that the user gave an op are what its test is to be about."""
    case = repro.case
    if not is_given(replace(repro.outcome, case=case)):
        has_weights = is_traced(repro) and front_end_of(case).holds_weights({"traced": repro.traced})
        return replace(repro, data=Data.USERS) if has_weights else repro
    drawn = None if case.is_op else on_drawn_data(repro, code)
    return drawn or replace(repro, case=without_remarks(case), data=Data.USERS)


def without_remarks(case: Case) -> Case:
    def bare(subject: Subject) -> Subject:
        return replace(subject, model=subject.model and model_front_end_of(case).without_remarks(subject.model))

    case = self_contained(case)
    return replace(case, subject=bare(case.subject), against=case.against and bare(case.against))


def without_users_code(repro: Repro) -> Repro:
    """The repro without the user's source and folders. It imports their functions by name, or says to define them."""

    def bare(origin: Origin) -> Origin:
        if origin.obstacle:
            return replace(origin, roots=())
        return Origin(origin.name, origin.module, statements=() if origin.module else (_DEFINE.format(origin.name),))

    user_op = repro.user_op
    if user_op:
        registrations = (
            {"registrations": _DEFINE.format("your converters")} if "registrations" in user_op.values else {}
        )
        user_op = OpOrigin(
            user_op.values | registrations, {name: bare(origin) for name, origin in user_op.functions.items()}
        )
    return replace(repro, converter=repro.converter and bare(repro.converter), user_op=user_op, shows_folders=False)
