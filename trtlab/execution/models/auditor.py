"""Driving an audit: a model's distinct nodes, and then the model itself."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from trtlab.core.case import Case
from trtlab.core.facts import find
from trtlab.core.findings import finding_of
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.status import Status
from trtlab.core.task import Answer, Task, Unchanged
from trtlab.execution.judging import run_task
from trtlab.execution.models.doubtful_nodes import as_built_with_its_model, gets_to_the_build
from trtlab.execution.scans.scanner import Scanner
from trtlab.execution.scans.work import ModelCases, Work
from trtlab.execution.workers.backends import Submit
from trtlab.execution.workers.watching import Watch
from trtlab.store.rows import Entry


def scanner_for(
    work: Work, options: Options, workers: int | None, client: Any, screen: bool, watch: Watch | None
) -> Scanner:
    if isinstance(work, ModelCases) and work.whole:
        return Auditor(work, options, workers, client, screen, watch)
    return Scanner(work, options, workers, client, screen, watch)


class Auditor(Scanner):
    """A scan whose last case is a whole model. The outcomes of the nodes help to locate its faults.

    At depth build, a node that was built as a part of the model is not built again, and counts as screened.
    """

    def __init__(
        self,
        work: ModelCases,
        options: Options,
        workers: int | None = None,
        client: Any = None,
        screen: bool = False,
        watch: Watch | None = None,
    ) -> None:
        assert work.whole and work.whole.groundwork
        self._is_judged = work.whole.groundwork.outcome is not None  # and so are its nodes
        super().__init__(work, options, 1 if self._is_judged else workers, client, screen, watch)
        self._whole = replace(work.whole, options=self.options)
        self._outcomes: dict[Case, Outcome] = {}  # of the nodes
        self._unwritten: dict[Case, Task] = {}  # the nodes that have only been converted
        self.entries: list[Entry] = []  # all that it has written; the model's own is last

    def take_over(self, entries: Sequence[Entry]) -> None:
        """In place of `run`: write the results of a finished audit of the same work, which went to another file."""
        for case in self._work.cases():
            self._earlier.resumed(self._work.code.task(case, self.options), self._deepest, is_screened=False)
        self._store.add(self._scan.id, entries)
        self._earlier.retire_replaced()
        self._store.finish_scan(self._scan.id)

    def _judge_cases(self, submit: Submit, preview: bool) -> None:
        shares_the_build = self.options.depth == "build" and not self._whole.framework
        tasks = [self._work.code.task(case, self.options) for case in self._work.cases()]
        tasks = [self._earlier.resumed(task, self._deepest, shares_the_build or self._is_judged) for task in tasks]
        if shares_the_build:
            self._unwritten = {task.case: task for task in tasks if not task.earlier and task.options == self.options}
        converting = replace(self.options, depth="convert")
        self._judge_nodes(
            [replace(task, options=converting) if task.case in self._unwritten else task for task in tasks], submit
        )
        if self.cancelled.is_set():
            return
        outcome = self._judge_whole()
        if shares_the_build:
            outcome = self._with_unbuilt_nodes(outcome, tasks, submit)
        if not self.cancelled.is_set():
            self._uncommitted.append(self._keys.entry(self._whole, outcome))
            self._commit()

    def _judge_nodes(self, tasks: list[Task], submit: Submit) -> None:
        assert self._whole.groundwork
        judged = dict(zip(self._work.cases(), self._whole.groundwork.nodes, strict=False))
        standing: dict[Task, Answer] = {task: judged[task.case] for task in tasks if task.case in judged}
        standing |= {task: Unchanged() for task in tasks if task.earlier and not task.runs_users_code}
        self.done, count = 0, len(tasks)

        def receive(task: Task, answer: Answer) -> None:
            outcome = task.earlier if isinstance(answer, Unchanged) else answer
            assert outcome
            self._outcomes[task.case] = outcome
            if task.case in self._unwritten:
                self.done += 1
            else:
                self._receive_result(task, answer)
            self._watch.tell(f"judging each distinct node: {self.done:,} of {count:,}")

        for task, answer in standing.items():
            receive(task, answer)
        self._pass((task for task in tasks if task not in standing), submit, receive)

    def _judge_whole(self) -> Outcome:
        assert self._whole.groundwork
        groundwork = self._whole.groundwork
        groundwork = replace(groundwork, nodes=[self._outcomes[case] for case in self._work.cases()])
        task = replace(self._whole, groundwork=groundwork)
        outcome = groundwork.outcome or run_task(task, self._watch)
        if not outcome.findings and outcome.is_lost:  # another worker can still gather all else that is known
            outcome = run_task(replace(task, groundwork=replace(groundwork, loss=outcome.verdict)), self._watch)
        if not outcome.findings and outcome.status != Status.PASSED:
            outcome = replace(outcome, findings=(finding_of(outcome.verdict),))
        return outcome

    def _with_unbuilt_nodes(self, model: Outcome, tasks: list[Task], submit: Submit) -> Outcome:
        """Builds each node alone that the model's engine lacks. That may tell where a nameless failure lies."""
        rows = model.figures.nodes
        unbuilt = {row.node for row in rows if not row.is_built}
        outermost = {row.node for row in rows}
        alone = []
        for task in tasks:
            outcome, is_new = self._outcomes[task.case], self._unwritten.pop(task.case, None) is not None
            # Of a node within a branch, only a whole engine tells.
            is_built = bool(rows) and not any(
                node in unbuilt or (unbuilt and node not in outermost) for node in task.case.nodes
            )
            if gets_to_the_build(outcome) and not is_built and (is_new or outcome.is_screened):
                alone.append(replace(task, earlier=None))
            elif is_new:
                self._receive_result(task, as_built_with_its_model(outcome))
        failing = {case for case, outcome in self._outcomes.items() if outcome.is_fault}
        self._judge_nodes(alone, submit)
        self.done = self._work.count
        has_news = any(self._outcomes[task.case].is_fault and task.case not in failing for task in alone)
        is_unplaced = any(
            not found.node and (found.is_fault or find(found.facts, "rest_unbuilt")) for found in model.findings
        )
        return self._judge_whole() if has_news and is_unplaced and not self.cancelled.is_set() else model

    def _commit(self) -> None:
        self.entries += self._uncommitted
        super()._commit()
