"""Judging tasks in a worker, and what becomes of a task whose worker is lost."""

import itertools
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from trtlab.core.endings import WorkerLost
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Stage, Status
from trtlab.core.task import Answer, Answers, Task, first_outcome
from trtlab.core.verdict import Verdict
from trtlab.execution.changed_code import MutantStages, ProbeStages
from trtlab.execution.models.stages import ModelStages
from trtlab.execution.models.whole_first import WholeFirstStages
from trtlab.execution.screening.batch import Batch
from trtlab.execution.stages import Stages
from trtlab.execution.workers import machine
from trtlab.execution.workers.pool import RECYCLE_AFTER_RUNS, Worker
from trtlab.execution.workers.process import WorkerServices
from trtlab.execution.workers.watching import Watch
from trtlab.frontends.user_code.shipping import imports

_BATCH_SECONDS = 0.03
# Up to its build, a screened case goes through just what an ordinary one does.
_AS_ALONE = (Stage.PREPARING, Stage.REFERENCE, Stage.CONVERTING, Stage.BUILDING)
# The scans and ops that have lost a worker while screening. Each further loss would take a batch with it.
_not_screened: set[tuple[str, str]] = set()


def judge_one(task: Task, watch: Watch | None = None) -> tuple[Outcome, Options]:
    """One case on this machine, and the options that repeat it."""
    options, config = task.options, task.case.config
    found = machine.environment(options.edition, options.driver, framework=task.framework)
    options = machine.settle(options, found, {name: [config[name]] for name in machine.DEMANDS})
    outcome = run_task(replace(task, options=options, earlier=None), watch or Watch())
    return replace(outcome, case=task.case), replace(options, depth=outcome.depth)


def run_task(task: Task, watch: Watch) -> Outcome:
    """Takes one task through the stages. It is not screened, and has no earlier result."""
    outcome = run_some([task], watch)[0]
    assert isinstance(outcome, Outcome)
    return outcome


def run_some(tasks: Sequence[Task], watch: Watch) -> Answers:
    """Answers for at least one of the tasks of a scan, by position."""
    pool = machine.pool_of(tasks[0].options, tasks[0].framework)
    while True:
        if answers := pool.use(partial(_judge_in, _still_screened(tasks) if tasks[0].screening else tasks, watch)):
            return answers


def _still_screened(tasks: Sequence[Task]) -> list[Task]:
    """The first tasks that may be, or else the very first as an ordinary one."""
    screened = itertools.takewhile(lambda task: (task.screening, task.case.op) not in _not_screened, tasks)
    return list(screened) or [replace(tasks[0], screening="")]


def _judge_in(tasks: Sequence[Task], watch: Watch, worker: Worker) -> Answers:
    try:
        answers: Answers = worker.call(_judge_some, tasks, tasks[0].options.timeout, watch)
    except WorkerLost as loss:
        answers = _after_a_loss(tasks, loss.verdict, worker)
        worker.stop()
        return answers
    worker.runs += len(answers) if tasks[0].options.depth == "run" else 0
    if any(map(_spoils_the_worker, answers.values())) or worker.runs >= RECYCLE_AFTER_RUNS:
        worker.stop()
    # One object serves all of a worker's results.
    environment = worker.environment
    return {
        position: replace(answer, environment=environment) if isinstance(answer, Outcome) else answer
        for position, answer in answers.items()
    }


def _after_a_loss(tasks: Sequence[Task], verdict: Verdict, worker: Worker) -> Answers:
    """Blames the task that was under way. The others of its batch are simply not answered."""
    position = min(worker.position, len(tasks) - 1)
    if tasks[position].screening:
        _not_screened.add((tasks[position].screening, tasks[position].case.op))
        if verdict.stage not in _AS_ALONE:  # whoever is to blame will show alone
            return {}
    outcome, stack = first_outcome(tasks[position], worker.environment, verdict), worker.stack
    return {position: replace(outcome, evidence={"traceback": stack} if stack else {})}


def _spoils_the_worker(answer: Answer | None) -> bool:
    """A CUDA error, or running out of memory, can do so for good."""
    return isinstance(answer, Outcome) and answer.status in (Status.RUN_FAILED, Status.CRASHED)


def _judge_some(services: WorkerServices, tasks: Sequence[Task]) -> Answers:
    """In a worker: answers for the first tasks of a batch, by position. One at least, and more while they are quick."""
    try:
        return _screen(services, tasks) if tasks[0].screening else _judge_in_turn(services, tasks)
    finally:
        if any(task.runs_users_code for task in tasks):
            imports().note()


def _judge_in_turn(services: WorkerServices, tasks: Sequence[Task]) -> Answers:
    answers: Answers = {}
    deadline = time.monotonic() + _BATCH_SECONDS
    for position, task in enumerate(tasks):
        with services.attending(position):
            answers[position] = _stages_of(task, services).run()
        if time.monotonic() > deadline or _spoils_the_worker(answers[position]):
            break
    return answers


def _stages_of(task: Task, services: WorkerServices) -> Stages:
    if task.case.is_model:
        assert task.groundwork
        stages = ModelStages if task.groundwork.parts else WholeFirstStages
        return stages(task, services.host(), services.tell)
    if task.is_probe:
        return ProbeStages(task, services.host())
    return (MutantStages if task.mutation else Stages)(task, services.host())


def _screen(services: WorkerServices, tasks: Sequence[Task]) -> Answers:
    services.announce_group(0)
    batch = Batch(tasks, services)
    for answer in batch.judge():
        if _spoils_the_worker(answer):
            break
    return batch.finish()
