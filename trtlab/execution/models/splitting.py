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
from trtlab.execution.models.auditor import Auditor
from trtlab.execution.models.request import ModelRequest, for_a_model
from trtlab.execution.scans.work import ModelCases
from trtlab.execution.stages import installed_front_end
from trtlab.execution.user_code import UserCode
from trtlab.execution.workers.machine import call_worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.registry import model_front_end_of, owner_of
from trtlab.store.run_file import Store


def model_work(request: ModelRequest, options: Options, watch: Watch, check: Task | None = None) -> ModelCases:
    """`check` is the model's task, where only its own outcome is wanted. Raises UsageError or CancelledError.

    Where a model's nodes are slow to judge alone, it is first judged whole.
    Its worker then judges only the doubtful ones.
    """
    request = with_its_part(request, options, watch)
    code = request.code.renewed()
    case, task = request.case, code.task(request.case, options)
    if check:
        task = replace(task, keep_arrays=check.keep_arrays, keep_files=check.keep_files)
    scope = replace(request.scope, user_ops=code.op_origins([owner_of(case)]))
    if case.is_model and model_front_end_of(case).is_first_judged_whole(case.subject.model or b""):
        outcome, _ = judge_one(replace(task, groundwork=Groundwork(None, finds_examples=not check)), watch)
        if (judged := outcome.attachments.nodes) is not None:
            cases, nodes = [node for node, _ in judged], [own for _, own in judged]
            scope = replace(scope, axes={"op": [case.op, *sorted({node.op for node in cases})]})
            outcome = replace(outcome, attachments=replace(outcome.attachments, nodes=None))
            groundwork = Groundwork(None, nodes, outcome=outcome)
            return ModelCases(scope, cases, replace(task, groundwork=groundwork), code=code)
    parts = _parts_of(task, watch)
    ops = sorted({node.op for node in parts.cases})
    if not case.is_model:
        return ModelCases(replace(scope, axes={"op": ops}, notes=tuple(parts.notes)), parts.cases, code=code)
    scope = replace(scope, axes={"op": list(dict.fromkeys([case.op, *ops]))})
    return ModelCases(
        scope,
        parts.cases,
        replace(task, groundwork=Groundwork(replace(parts, cases=[]), finds_examples=not check)),
        code=code,
    )


def with_its_part(request: ModelRequest, options: Options, watch: Watch) -> ModelRequest:
    """Where a request names a part of its model, that for the part alone. Raises UsageError or CancelledError."""
    if "part" not in request.case.config:
        return request
    task = request.code.task(request.case, options)
    try:
        return replace(request, case=call_worker(_cut_part, task, options, watch, task.framework))
    except (InvalidCase, WorkerLost) as error:
        raise UsageError(f"{task.case.op}: {error}") from None


def _cut_part(services: WorkerServices, task: Task) -> Case:
    services.enter(Stage.PREPARING)
    config = dict(task.case.config)
    ends = config.pop("part")
    return installed_front_end(task).part_of(
        replace(task.case, config=config), ends["start"], ends["end"], services.tell
    )


def _parts_of(task: Task, watch: Watch) -> ModelParts:
    try:
        return call_worker(_split, task, task.options, watch, task.framework)
    except (InvalidCase, WorkerLost) as error:
        raise UsageError(f"{task.case.op}: {error}") from None


def _split(services: WorkerServices, task: Task) -> ModelParts:
    case = task.case
    services.enter(Stage.PREPARING)
    services.tell("reading the model")
    try:
        model = installed_front_end(task).open(case.subject.model or b"", case.config, services.tell)
    except InvalidCase:
        if case.is_model:  # its own case will say why
            return ModelParts()
        raise
    return model.split(case, services.host().tensorrt)


def judge_alone(task: Task, code: UserCode) -> tuple[Outcome, Options]:
    """One case on this machine, and the options that repeat it. A whole model's verdict rests on those of its nodes."""
    if not task.case.is_model:
        return judge_one(task)
    work = model_work(ModelRequest(task.case, code=code), for_a_model(task.options), Watch(), task)
    assert work.whole
    whole = replace(task, groundwork=work.whole.groundwork)
    scanner = Auditor(replace(work, whole=whole, keeps_data=False), for_a_model(task.options))
    scanner.begin(Store(None, create=True))
    scanner.run()
    outcome = scanner.entries[-1].outcome
    return replace(outcome, case=task.case), replace(scanner.options, depth=outcome.depth, timeout=task.options.timeout)
