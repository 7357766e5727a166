"""What a worker is asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from trtlab.core.case import Case
from trtlab.core.environment import Environment
from trtlab.core.facts import fact
from trtlab.core.model import ModelParts
from trtlab.core.options import Options
from trtlab.core.outcome import Outcome
from trtlab.core.reach import Mutation, Reach
from trtlab.core.verdict import Verdict


class Shipped(Protocol):
    """Some of the user's code, on its way to a worker."""

    @property
    def texts(self) -> dict[str, str | None]:
        """By file, the source of the code that travels as it is in memory."""

    def open(self) -> Any: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True, eq=False)
class Groundwork:
    """What is known of a whole model before its own case is judged."""

    parts: ModelParts | None  # None for a model that is judged before its nodes, and so surveys itself
    nodes: Sequence[Outcome] = ()  # of each distinct node, judged alone
    finds_examples: bool = False  # cut out a subgraph for each fault that no single node shows
    loss: Verdict | None = None  # set on a second try, after the whole model has cost a worker
    outcome: Outcome | None = None  # the whole model's, where that was judged first, and `nodes` by its worker


@dataclass(frozen=True, eq=False)
class Task:
    """One case, with all that a worker needs to judge it."""

    case: Case
    options: Options  # with depth, edition and driver settled
    front_end: str  # by name
    converter: Shipped | None = None  # the user's function that the config names
    user_op: Shipped | None = None
    framework: str = ""  # set where the case needs workers of its front end's own; changes with that framework's files
    keep_arrays: bool = False
    keep_files: bool = False
    builds: Path | None = None  # where a scan's workers share their builds
    earlier: Outcome | None = None  # still holds if users' code gives the same network and reference outputs
    screening: str = ""  # names the scan, where the case may share its engine with others of it
    groundwork: Groundwork | None = None  # for a whole model
    mutation: Mutation | None = None  # to make in the converter, for this case alone
    is_probe: bool = False  # also report what the converter's comparisons were given

    @property
    def runs_users_code(self) -> bool:
        return bool(self.converter or self.user_op)


@dataclass(frozen=True)
class Unchanged:
    """A worker's answer where the task's `earlier` result holds. The code that gave it may have been edited."""

    reach: Reach | None = None


Answer = Outcome | Unchanged
Answers = dict[int, Answer | None]
"""By position in a batch. None asks for a screened task to be sent again by itself."""


def first_outcome(task: Task, environment: Environment, verdict: Verdict) -> Outcome:
    """The outcome of a task before anything is measured."""
    depth, arch = task.options.depth or environment.deepest, task.case.settings.arch
    if depth == "run" and arch not in (None, environment.gpu_arch):
        note = fact("other_arch", arch=arch, gpu_arch=environment.gpu_arch)
        return Outcome(task.case, "build", environment, verdict, (note,))
    return Outcome(task.case, depth, environment, verdict)
