"""From a model to work for a scanner: a case for each distinct node and, in an audit, one for the whole."""

from dataclasses import replace

from trtlab.core.case import Case
from trtlab.core.endings import InvalidCase, WorkerLost
from trtlab.core.errors import UsageError
from trtlab.core.model import ModelParts
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Stage
from trtlab.core.task import Groundwork, Task
from trtlab.execution.judging import judge_one
from trtlab.execution.models.request import ModelRequest, for_a_model
from trtlab.execution.scans.scanner import Scanner
from trtlab.execution.scans.work import ModelCases
from trtlab.execution.workers.machine import call_worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import MODEL_FRONT_END
from trtlab.store.run_file import Store


def model_work(request: ModelRequest, options: Options, watch: Watch) -> ModelCases:
    """Raises UsageError or CancelledError."""
    case = request.case
    try:
        parts = call_worker(_split, case, options, watch)
    except (InvalidCase, WorkerLost) as error:
        raise UsageError(f"{case.op}: {error}") from None
    ops = sorted({node.op for node in parts.cases})
    if not case.is_model:
        return ModelCases(replace(request.scope, axes={"op": ops}, notes=tuple(parts.notes)), parts.cases)
    scope = replace(request.scope, axes={"op": list(dict.fromkeys([case.op, *ops]))})
    return ModelCases(
        scope,
        parts.cases,
        Task(case, options, MODEL_FRONT_END.name, groundwork=Groundwork(replace(parts, cases=[]), finds_examples=True)),
    )


def _split(services: WorkerServices, case: Case) -> ModelParts:
    services.enter(Stage.PREPARING)
    services.tell("reading the model")
    try:
        model = MODEL_FRONT_END.open(case.subject.model or b"", services.tell)
    except InvalidCase:
        if case.is_model:  # its own case will say why
            return ModelParts()
        raise
    return model.split(case, services.host().tensorrt)


def judge_alone(task: Task) -> tuple[Outcome, Options]:
    """One case on this machine, and the options that repeat it. A whole model's verdict rests on those of its nodes."""
    if not task.case.is_model:
        return judge_one(task)
    work = model_work(ModelRequest(task.case), for_a_model(task.options), Watch())
    assert work.whole and work.whole.groundwork
    whole = replace(task, groundwork=replace(work.whole.groundwork, finds_examples=False))
    scanner = Scanner(replace(work, whole=whole, keeps_data=False), for_a_model(task.options))
    scanner.begin(Store(None, create=True))
    scanner.run()
    outcome = scanner.entries[-1].outcome
    return replace(outcome, case=task.case), replace(scanner.options, depth=outcome.depth, timeout=task.options.timeout)
