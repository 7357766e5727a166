"""Cases that are tried at depth convert for what they tell, and go into no run: probes, and those of mutants."""

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from trtlab.core.case import Case
from trtlab.core.options import Options
from trtlab.core.task import Answer, Task
from trtlab.execution.workers import machine
from trtlab.execution.workers.backends import Arrivals, Backend, Cluster, Local

_TIMEOUT = 30.0  # a mutant may loop for ever
_MANY = 1000

Try = Callable[[Sequence[Task]], list[Answer]]
"""Gives the answers in the order of the tasks."""


@contextmanager
def trials(like: Task, workers: int | None, client: Any) -> Iterator[Try]:
    """`like` is one of the tasks, which tells the workers that they need."""
    options = replace(like.options, depth="convert", baseline=False, timing_budget=Options.timing_budget)
    backend: Backend = Local(options, workers, _MANY, like.framework) if client is None else Cluster(options, client)
    options = machine.settle(options, backend.environments[0], dict.fromkeys(machine.DEMANDS, ()))
    options = replace(options, timeout=min(options.timeout, _TIMEOUT))
    arrivals: Arrivals = queue.SimpleQueue()
    cancelled = threading.Event()

    def try_all(tasks: Sequence[Task]) -> list[Answer]:
        # A case is known again by its identity as an object.
        sent = [replace(task, case=replace(task.case), options=options) for task in tasks]
        answers: dict[Case, Answer] = {}
        if sent:
            submit(sent)
        while len(answers) < len(sent):
            task, answer = arrivals.get()
            if isinstance(answer, BaseException):
                raise answer
            answers[task.case] = answer
        return [answers[task.case] for task in sent]

    with backend.open(arrivals, cancelled) as submit:
        try:
            yield try_all
        finally:
            cancelled.set()
