"""How tasks reach the workers: none waits for a slow sample, and none loses its place."""

import time

import trtlab
from trtlab.core.options import Options
from trtlab.core.task import Task, Unchanged
from trtlab.execution.scans.request import make_request
from trtlab.execution.screening.choosing import gather
from trtlab.execution.workers.batching import Waiting, unanswered


def screened(count):
    cases = make_request("scale", {"bias": range(count)}, {}).cases()
    return [Task(case, Options(depth="build"), "paddle", screening="scan") for case in cases]


def cases_of(batch):
    return [task.case for _, task in batch]


def test_workers_start_before_a_slow_sample_is_drawn():
    def slowly(tasks):
        for task in tasks:
            time.sleep(0.04)
            yield task

    tasks = screened(20)
    drawn = slowly(tasks)
    first = gather(drawn, slots=1)
    assert 1 < len(first) < len(tasks)
    assert [*first, *drawn] == tasks


def test_a_worker_leaves_a_share_for_one_that_is_nearly_done():
    waiting, tasks = Waiting(slots=2), screened(100)
    waiting.add(tasks[:8])
    first, _ = waiting.take(), waiting.take()
    waiting.add(tasks[8:])
    waiting.hand_back(first, dict.fromkeys(range(len(first)), Unchanged()))
    assert len(waiting.take()) == 48


def test_tasks_that_are_handed_back_keep_their_order():
    waiting, tasks = Waiting(slots=2), screened(8)
    waiting.add(tasks)
    first, second = waiting.take(), waiting.take()
    assert [waiting.hand_back(batch, {0: Unchanged()}) for batch in (first, second)] == [3, 3]
    rest = [case for batch in iter(waiting.take, []) for case in cases_of(batch)]
    assert rest == cases_of(first[1:] + second[1:])


def test_a_costly_task_comes_again_by_itself():
    run = trtlab.scan("scale", {"bias": range(8)}, screen=True, workers=1)
    shared = next(outcome for outcome in run.table.outcomes if outcome.is_screened)
    rest = unanswered(screened(3), {0: shared, 1: None})
    assert {position: task.screening for position, task in rest.items()} == {1: "", 2: "scan"}
