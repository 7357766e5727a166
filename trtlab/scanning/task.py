"""What a worker is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from trtlab.engine.environment import Environment
from trtlab.ops.case import Case
from trtlab.scanning.options import Options
from trtlab.scanning.outcome import Outcome
from trtlab.scanning.user_code import Parcel

# A worker tells its stage, so that a crash or timeout can name it. The clock stops in the first two.
STAGES = (
    "starting",
    "waiting for the GPU",
    "making the program",
    "running the reference",
    "converting",
    "reading the network",
    "building",
    "evaluating the layers",
    "loading the engine",
    "running the engine",
    "timing",
    "comparing",
)
UNTIMED_STAGES = STAGES[:2]


@dataclass(frozen=True, eq=False)
class Task:
    case: Case
    options: Options  # with depth, edition and driver settled
    converter: Parcel | None = None  # the user's function that the config names
    definition: Parcel | None = None  # of a user's op
    keep_arrays: bool = False
    keep_files: bool = False
    builds: Path | None = None  # where a scan's workers share their builds

    @property
    def code_digest(self) -> str:
        return "".join(parcel.digest for parcel in (self.converter, self.definition) if parcel)


def blank_outcome(task: Task, environment: Environment) -> Outcome:
    """The outcome before any stage has run."""
    case = task.case
    outcome = Outcome(case.op, case.config, task.options.depth or environment.deepest, environment)
    if outcome.depth == "run" and case.config["arch"] not in (None, environment.gpu_arch):
        outcome.depth = "build"
        outcome.notes.append(f"An engine for {case.config['arch']} is not run on this {environment.gpu_arch} GPU.")
    return outcome
