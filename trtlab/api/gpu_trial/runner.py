"""Sharing out a trial's time among its steps, and writing its summary."""

import time
from collections.abc import Sequence
from pathlib import Path

from trtlab.api.gpu_trial import steps
from trtlab.api.gpu_trial.journal import Journal
from trtlab.core.errors import UsageError
from trtlab.core.files import PathLike, user_path, write_file
from trtlab.core.options import Options, check_count, check_number
from trtlab.core.values import counted
from trtlab.execution.scans.collections import atlas_ops
from trtlab.execution.workers import machine
from trtlab.frontends.registry import get_op

# With each step's weight in the time that is left, so that what one does not use goes to those after it.
_STEPS = {
    "selftest": (steps.selftest, 2),
    "latencies": (steps.latencies, 2),
    "atlas": (steps.atlas, 3),
    "audits": (steps.audits, 3),
}


def _models_in(places: Sequence[PathLike]) -> list[Path]:
    models = []
    for place in map(user_path, places):
        if not place.exists():
            raise UsageError(f"there is no model or folder {place}")
        found = sorted(place.glob("*.onnx")) if place.is_dir() else [place]
        models += [model.absolute() for model in found if not model.name.endswith(".against.onnx")]
    return models


def run_gpu_trial(
    models: Sequence[PathLike],
    output: PathLike,
    minutes: float,
    depth: str,
    edition: str | None,
    ops: Sequence[str],
    sample: int | None,
) -> bool:
    """Prints its summary as it goes. Whether all has run, with no error and no failing self-test."""
    check_number("minutes", minutes)
    end = time.monotonic() + minutes * 60
    if sample is not None:
        check_count("sample", sample)
    ops = [get_op(name).name for name in atlas_ops(ops)] if ops else []
    files, found = _models_in(models), machine.environment(Options(edition=edition).edition)
    if depth == "run" and not found.gpu:
        raise UsageError("this machine has no GPU that TensorRT can use; --depth build rehearses the trial without one")
    lines = [f"{found.title}, {found.gpu or 'no GPU'}, depth {depth}"]
    journal = Journal(user_path(output).absolute(), lines[0])
    trial = steps.Trial(journal, depth, found.edition, files, ops, sample)
    print(lines[0], flush=True)

    def tell(line: str) -> None:
        lines.append(line)
        print(line, flush=True)
        write_file(journal.folder / "summary.txt", "\n".join(lines) + "\n", overwrite=True)

    weights = {name: weight for name, (_, weight) in _STEPS.items() if files or name != "audits"}
    for name in list(weights):
        now = time.monotonic()
        journal.deadline = now + (end - now) * weights[name] / sum(weights.values())
        del weights[name]
        for line in _STEPS[name][0](trial):
            tell(f"{name:11}{line}")
    for name in journal.broken:
        tell(f"{name} ended with an error; see {name}.log")
    if journal.left_out:
        tell(f"The time ran out for {counted(len(journal.left_out), 'command')}. The same trial goes on with them.")
    print(f"Wrote {journal.folder / 'summary.txt'}")
    return not (journal.broken or journal.left_out or journal.statuses["selftest"])
