"""The steps of a trial. Each runs its commands, and then tells what their files hold."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from trtlab.api.calls import load
from trtlab.api.gpu_trial.journal import Journal
from trtlab.api.saved import glance
from trtlab.core.status import SILENT_FAULTS, Status
from trtlab.core.values import counted
from trtlab.store.table import Table

REPEATS_WITHIN = 0.05
_ATLAS_SAMPLE = 16
# Pinned so that each latency grid is small enough to be timed whole, twice.
_TIMED = {"conv2d": ["out_channels=64", "strides=[1,1]"], "MatMul": ["other_inputs=constant"]}
_COMPANIONS = {"--inputs": ".npz", "--against": ".against.onnx"}


@dataclass(frozen=True)
class Trial:
    journal: Journal
    depth: str
    edition: str
    models: Sequence[Path]
    ops: Sequence[str]
    sample: int | None

    def command(self, name: str, *arguments: str, depth: str | None = None) -> bool:
        return self.journal.run(name, [*arguments, "--edition", self.edition, "--depth", depth or self.depth])

    def table(self, name: str) -> Table | None:
        """None if the run has no result yet."""
        saved = glance(self.journal.folder / f"{name}.trtlab")
        return load(saved.path).table if saved and saved.cases else None


def selftest(trial: Trial) -> Iterator[str]:
    trial.journal.run("selftest", ["selftest", "--edition", trial.edition, "-o", "selftest.json"])
    file = trial.journal.folder / "selftest.json"
    checks = json.loads(file.read_text())["checks"] if file.exists() else {}
    counts = Counter(check["status"] for check in checks.values())
    yield ", ".join(f"{count} {status}" for status, count in counts.items()) or "no check has ended"
    yield from (f"{name} failed: {check['detail']}" for name, check in checks.items() if check["status"] == "failed")


def latencies(trial: Trial) -> Iterator[str]:
    sampling = ["--sample", str(trial.sample)] if trial.sample else []
    for op, pinned in _TIMED.items():
        settings = [word for setting in pinned for word in ("--set", setting)]
        names = [f"{op}-latency", f"{op}-latency-again"]
        for name in names:
            trial.command(name, "scan", op, "--latency", *settings, *sampling, "-o", f"{name}.trtlab")
        first, second = map(trial.table, names)
        if first:
            yield f"{op}: {first.summary}; {repeatability(first, second)}"


def _latencies(table: Table) -> dict[bytes, float]:
    return {case.identity: case.timing.median_ms for case in table.outcomes if case.timing and case.timing.median_ms}


def repeatability(first: Table, second: Table | None) -> str:
    before, after = (_latencies(first), _latencies(second) if second else {})
    both = before.keys() & after.keys()
    if not both:
        return "no case was timed twice"
    near = sum(abs(after[case] - before[case]) <= REPEATS_WITHIN * before[case] for case in both)
    return f"{near} of {len(both)} latencies repeat within {REPEATS_WITHIN * 100:g} %"


def atlas(trial: Trial) -> Iterator[str]:
    trial.command("atlas", "atlas", *trial.ops, "--sample", str(trial.sample or _ATLAS_SAMPLE), "-o", "atlas.trtlab")
    if (table := trial.table("atlas")) is None:
        return
    dynamic = sum(bool(case.config.get("dynamic")) for case in table.outcomes)
    yield f"{table.summary}; {dynamic:,} with dynamic sizes"
    compared = [case for case in table.outcomes if case.layers_status in (Status.PASSED, *SILENT_FAULTS)]
    differing = [case for case in compared if (case.status == Status.PASSED) != (case.layers_status == Status.PASSED)]
    if not compared:
        return
    yield f"engine and layers differ in {len(differing):,} of {counted(len(compared), 'case')}"
    for (op, layers, engine), count in Counter(
        (case.op, case.layers_status, case.status) for case in differing
    ).items():
        yield f"{op}: {counted(count, 'case')}, layers {layers}, engine {engine}"


def audits(trial: Trial) -> Iterator[str]:
    """Each model, and an fp16 copy of each that passes."""
    for number, model in enumerate(trial.models, 1):
        name, given = f"model-{number}-{model.stem}", _companions(model)
        line, has_passed = _audited(trial, name, [str(model), *given])
        yield f"{model.name}: {line}"
        copy = f"{name}-fp16.onnx"
        fixing = ["fix", str(model), *given, "--precision", "fp16", "-o", copy]
        if has_passed and trial.command(f"{name}-fix", *fixing, depth="build"):
            line, _ = _audited(trial, f"{name}-fp16", [copy, "--against", str(model), *given])
            yield f"{model.name} in fp16: {line}"


def _companions(model: Path) -> list[str]:
    files = {flag: model.with_suffix(suffix) for flag, suffix in _COMPANIONS.items()}
    return [word for flag, file in files.items() if file.exists() for word in (flag, str(file))]


def _audited(trial: Trial, name: str, arguments: list[str]) -> tuple[str, bool]:
    """Words on the verdicts of the layers and of the engine, and whether the layers pass."""
    words, has_passed = [], False
    for depth in dict.fromkeys(["build", trial.depth]):
        run = f"{name}-{depth}"
        is_judged = trial.command(run, "audit", *arguments, "-o", f"{run}.trtlab", depth=depth)
        audit = load(trial.journal.folder / f"{run}.trtlab").audit if is_judged else None
        if audit is None:
            words.append(f"no verdict at depth {depth}")
            continue
        error = f" with an error of {max(audit.errors.values()):.2g}" if audit.errors else ""
        words.append(f"{audit.status} at depth {depth}{error}")
        has_passed = has_passed or audit.status == "passed"
    return ", ".join(words), has_passed
