"""The nodes that the worker of a whole model judges itself, since the model's tensors don't vouch for them."""

from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.outcome import Build, Outcome
from trtlab.core.status import Stage, Status
from trtlab.core.task import Task
from trtlab.execution.stages import Stages
from trtlab.frontends.protocol import Tell
from trtlab.trt.host import EngineHost

_AFTER_THE_BUILD = (Stage.EVALUATING, Stage.COMPARING)


def gets_to_the_build(converted: Outcome) -> bool:
    return converted.status == Status.PASSED or converted.verdict.stage in _AFTER_THE_BUILD


def as_built_with_its_model(converted: Outcome) -> Outcome:
    """The outcome at depth build of a node that has only been converted alone."""
    return replace(converted, depth="build", build=Build(screened=gets_to_the_build(converted)))


def judged_here(cases: list[Case], whole: Task, host: EngineHost, tell: Tell) -> list[Outcome]:
    """The whole has been built by now, so no node is built again unless it is to be run."""
    is_built = whole.options.depth == "build"
    options, outcomes = replace(whole.options, depth="convert") if is_built else whole.options, []
    for number, case in enumerate(cases, 1):
        tell(f"judging each doubtful node: {number:,} of {len(cases):,}")
        task = replace(whole, case=case, options=options, groundwork=None, keep_arrays=False, keep_files=False)
        outcome = Stages(task, host).run()
        assert isinstance(outcome, Outcome)
        outcomes.append(as_built_with_its_model(outcome) if is_built else outcome)
    return outcomes
