"""The tasks that wait for a worker, and how many of them go to it at once."""

import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from trtlab.core.outcome import Outcome
from trtlab.core.task import Answers, Task

SCREENED_BATCH = 256  # a worker tells its place in a batch by one byte
_QUICK_BATCH = 8


class Waiting:
    """Tasks keep their numbers, so that one that is handed back is not left to the end. Any thread may call it."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._lock, self._numbers = threading.Lock(), itertools.count()
        self._tasks: deque[tuple[int, Task]] = deque()
        self._under_way = 0

    def add(self, tasks: Iterable[Task]) -> None:
        with self._lock:
            self._tasks.extend((next(self._numbers), task) for task in tasks)

    def take(self) -> list[tuple[int, Task]]:
        with self._lock:
            batch = [self._tasks.popleft() for _ in range(self._batch_size())]
            self._under_way += len(batch)
            return batch

    def hand_back(self, batch: list[tuple[int, Task]], answers: Answers) -> int:
        """Returns how many of the batch wait again."""
        rest = unanswered([task for _, task in batch], answers)
        numbered = [(batch[position][0], task) for position, task in rest.items()]
        with self._lock:
            self._under_way -= len(batch)
            if numbered:
                self._tasks = deque(heapq.merge(numbered, self._tasks, key=itemgetter(0)))
        return len(numbered)

    def _first(self, count: int) -> Iterator[Task]:
        return (task for _, task in itertools.islice(self._tasks, count))

    def _batch_size(self) -> int:
        """Converting takes less time than a call to a worker, so such tasks go in batches, as screened ones must."""
        if not self._tasks:
            return 0
        if self._tasks[0][1].screening:
            return self._screened_batch_size()
        share = min(_QUICK_BATCH, len(self._tasks) // self._slots + 1)
        return len(list(itertools.takewhile(_is_quick, self._first(share)))) or 1

    def _screened_batch_size(self) -> int:
        """A worker's share of all that is left. It ends where an op does, since each worker must learn an op anew."""
        most = min(SCREENED_BATCH, math.ceil((len(self._tasks) + self._under_way) / self._slots))
        ops = [task.case.op for task in itertools.takewhile(_is_screened, self._first(most + 1))]
        if len(ops) <= most:
            return len(ops)
        return max((end for end in range(1, most + 1) if ops[end] != ops[end - 1]), default=most)


def _is_quick(task: Task) -> bool:
    return task.options.depth == "convert" and not task.framework


def _is_screened(task: Task) -> bool:
    return bool(task.screening)


def unanswered(tasks: Sequence[Task], answers: Answers) -> dict[int, Task]:
    """The tasks that are left, by position. If the batch shared no engine in its time, they go one by one."""
    has_paid = any(isinstance(answer, Outcome) and answer.is_screened for answer in answers.values())
    rest = {}
    for position, task in enumerate(tasks):
        if answers.get(position) is None:
            stays_screened = has_paid and position not in answers
            rest[position] = task if stays_screened else replace(task, screening="")
    return rest
