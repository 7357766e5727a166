"""Which of a scan's tasks may share their engines."""

import time
import uuid
from collections.abc import Iterator
from dataclasses import replace

from trtlab.core.errors import UsageError
from trtlab.core.options import Options
from trtlab.core.task import Task

_MAX_CASE_BYTES = 2**20  # a batch is sent whole, and a large case's build is mostly its own cost
_GATHER_SECONDS = 0.25
_LEAST_PER_SLOT = 8


def check_screen(screen: object, options: Options) -> None:
    if not isinstance(screen, bool):
        raise UsageError(f"screen must be True or False, not {screen!r}")
    if screen and options.depth == "run":
        raise UsageError("screen is for depth build: an engine that is run must be one case's own")


def gather(tasks: Iterator[Task], slots: int) -> list[Task]:
    """Tasks to submit at once. More make fuller groups, but drawing a sample is slow, and workers may be waiting."""
    gathered, deadline = [], time.monotonic() + _GATHER_SECONDS
    for task in tasks:
        gathered.append(task)
        if len(gathered) >= _LEAST_PER_SLOT * slots and time.monotonic() > deadline:
            break
    return gathered


class Screen:
    """Picks the tasks of one scan that may share an engine, and marks them as a group."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex

    def takes(self, task: Task) -> bool:
        """Classic TensorRT's time goes into trying each layer's kernels, and Torch-TensorRT makes its own network."""
        if task.options.depth != "build" or task.options.edition != "rtx" or task.framework:
            return False
        return task.case.data_bytes <= _MAX_CASE_BYTES

    def marked(self, task: Task) -> Task:
        return replace(task, screening=self._name) if self.takes(task) else task
