"""What a worker is asked to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trtlab.core.case import Case
from trtlab.core.environment import Environment
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.verdict import Verdict


class Shipped(Protocol):
    """Some of the user's code, on its way to a worker."""

    def open(self) -> Any: ...


@dataclass(frozen=True, eq=False)
class Task:
    case: Case
    options: Options  # with depth, edition and driver settled
    converter: Shipped | None = None  # the user's function that the config names
    user_op: Shipped | None = None
    framework: str = ""  # set for a PyTorch case, whose worker has that loaded; changes with Torch-TensorRT's files
    keep_arrays: bool = False
    keep_files: bool = False
    builds: Path | None = None  # where a scan's workers share their builds
    earlier: Outcome | None = None  # still holds if users' code gives the same network and reference outputs
    screening: str = ""  # names the scan, where the case may share its engine with others of it

    @property
    def runs_users_code(self) -> bool:
        return bool(self.converter or self.user_op)


@dataclass(frozen=True)
class Unchanged:
    """A worker's answer where the task's `earlier` result holds."""


Answer = Outcome | Unchanged
Answers = dict[int, Answer | None]
"""By position in a batch. None asks for a screened task to be sent again by itself."""


def first_outcome(task: Task, environment: Environment, verdict: Verdict) -> Outcome:
    """The outcome of a task before anything is measured."""
    depth, arch = task.options.depth or environment.deepest, task.case.settings.arch
    if depth == "run" and arch not in (None, environment.gpu_arch):
        note = f"An engine for {arch} is not run on this {environment.gpu_arch} GPU."
        return Outcome(task.case, "build", environment, verdict, (note,))
    return Outcome(task.case, depth, environment, verdict)
